"""The table of rules. A rule is a function whose signature is its operator's schema.

It takes a `NodeOps` to build with, then the inputs, then the attributes by keyword. It returns the
outputs, or None if it has nothing to offer this node. What it builds must be simpler than the
node, or lowering would not end. An operator's rules are tried in the order of their definition.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.expr import Expr, Ops
from irconv.graph.read import attr, is_used
from irconv.graph.standard_inference import find_schema
from irconv.graph.training import set_training, training

Outputs = Expr | Sequence[Expr | None] | None
Rule = Callable[..., Outputs]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, list[Rule]] = {}


class CannotLowerError(Exception):
    """A rule does not cover this form of its operator."""


class _RecordingBuilder(Builder):
    def __init__(self, model: ir.Model, before: ir.Node, added: list[ir.Node]) -> None:
        super().__init__(model, before)
        self._added = added

    def node(self, *operands: Any, **attributes: Any) -> ir.Node:
        self._added.append(node := super().node(*operands, **attributes))
        return node


class NodeOps(Ops):
    """Builds the replacement of one node, in front of it."""

    def __init__(self, model: ir.Model, node: ir.Node) -> None:
        self.added: list[ir.Node] = []
        super().__init__(_RecordingBuilder(model, node, self.added))
        self.node, self.opset = node, model.opset_imports[""]
        self.inputs = [None if value is None else self(value) for value in node.inputs]

    def wants(self, output: int) -> bool:
        return output < len(self.node.outputs) and is_used(self.node.outputs[output])

    def again(self, *operands: Expr | None, **changes: Any) -> list[Expr]:
        """The node once more, with other attributes (None drops one) or fewer `outputs`."""
        options = {"outputs": len(self.node.outputs), **self.node.attributes, **changes}
        new = self.builder.node(self.node.op_type, *operands, **options)
        set_training(new, training(self.node))
        return [*map(self, new.outputs)]


def rule(*op_types: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        for op_type in op_types:
            RULES.setdefault(op_type, []).append(function)
        return function

    return register


def apply(function: Rule, op: NodeOps) -> list[ir.Value | None] | None:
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
