"""The table of rules. A rule is a function whose signature is its operator's schema.

It takes a `NodeOps` to build with, then the inputs, then the attributes by keyword. An input or an
attribute that the signature lacks makes the node unsupported, so nothing is ignored.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.expr import Expr
from irconv.graph.read import attr
from irconv.passes.lowering.rules import NodeOps, Rule

MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
_Rule = TypeVar("_Rule", bound=Rule)


class Operator(NamedTuple):
    rule: Rule
    fixed: dict[str, object]
    """Further attributes, each with the one value that it may have. None allows any."""

    def apply(self, op: NodeOps) -> list[ir.Value | None]:
        given = {name: attr(op.node, name) for name in op.node.attributes}
        for name, allowed in self.fixed.items():
            if (value := given.pop(name, allowed)) != allowed and allowed is not None:
                raise UnsupportedError(f"{name}={value} is not supported")
        inputs = list(op.inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        try:
            call = inspect.signature(self.rule).bind(op, *inputs, **given)
        except TypeError as error:
            raise UnsupportedError(f"this form is not supported: {error}") from None
        outputs = self.rule(*call.args, **call.kwargs)
        listed = [outputs] if outputs is None or isinstance(outputs, Expr) else outputs
        results = [None if x is None else x.value for x in listed]
        for index in range(len(op.node.outputs)):
            if op.wants(index) and not any(results[index : index + 1]):
                raise UnsupportedError(f"its output {index + 1} is not supported")
        return results


OPERATORS: dict[tuple[str, str], Operator] = {}


def operator(domain: str, *op_types: str, **fixed: object) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        OPERATORS.update({(domain, op_type): Operator(rule, fixed) for op_type in op_types})
        return rule

    return register


def plus(x: Expr, bias: Expr | None) -> Expr:
    return x if bias is None else x + bias
