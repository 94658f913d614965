"""The table of rules. A rule is a function whose signature is its operator's schema.

It takes an `Ops` to build with, then the inputs, then the attributes by keyword. It returns the
outputs, or None if it has nothing to offer this node. What it builds must be simpler than the
node, or lowering would not end. An operator's rules are tried in the order of their definition.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from irconv.graph.expr import Expr, Ops
from irconv.graph.read import attr
from irconv.graph.standard_inference import find_schema

Outputs = Expr | Sequence[Expr | None] | None
Rule = Callable[..., Outputs]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, list[Rule]] = {}


def rule(*op_types: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        for op_type in op_types:
            RULES.setdefault(op_type, []).append(function)
        return function

    return register


def apply(function: Rule, op: Ops) -> list[ir.Value | None] | None:
    """Run a rule on `op.node`. It does not apply if it would have to ignore an attribute."""
    signature = inspect.signature(function)
    defaults = schema_defaults(op.node.op_type, op.opset)
    given = {name: attr(op.node, name) for name in op.node.attributes}
    attributes = {
        name: value
        for name, value in (defaults | given).items()
        if name in signature.parameters or value != defaults.get(name)
    }
    try:
        call = signature.bind(op, *op.inputs, **attributes)
    except TypeError:
        return None
    outputs = function(*call.args, **call.kwargs)
    if outputs is None:
        return None
    results = [outputs] if isinstance(outputs, Expr) else outputs
    return [None if result is None else result.value for result in results]


@functools.cache
def schema_defaults(op_type: str, opset: int) -> dict[str, Any]:
    protos = [a.default_value for a in find_schema(op_type, opset).attributes.values()]
    attributes = [ir.serde.deserialize_attribute(proto) for proto in protos if proto.name]
    return {a.name: list(a.value) if isinstance(a.value, tuple) else a.value for a in attributes}
