"""Operators that change no value, and act only in training."""

from __future__ import annotations

from typing import Any

from irconv.graph.expr import Expr
from irconv.graph.read import is_op
from irconv.graph.training import Training, marked
from irconv.passes.lowering.rules import NodeOps

from .. import runtime
from .table import translates

_MARK = "irconv:"


@translates("StopGradient")
def stop_gradient(op: NodeOps, x: Expr) -> Expr:
    """That on the mean of a variance changes no gradient, and would hide the norm around it."""
    readers = op.node.outputs[0].consumers()
    is_idle = all(is_op(reader, "Sub") and "moments" in (reader.name or "") for reader in readers)
    return x if is_idle else op(marked(op.builder.Identity(x), stops_gradient=True))


def mark(x: Any, facts: Training) -> Any:
    """A tensor with these marks, on an operator that gives its input back and holds a text."""
    raw = runtime.load("tensorflow").raw_ops
    return raw.PreventGradient(input=x, message=_MARK + facts.to_json())


@translates("PreventGradient")
def marked_identity(op: NodeOps, x: Expr, *, message: str = "") -> Expr:
    if not message.startswith(_MARK):
        return x
    facts = Training.from_json(message.removeprefix(_MARK))
    return op(marked(op.builder.Identity(x), **vars(facts)))


def has_custom_gradient(operation: Any) -> bool:
    """That of `tf.nn.silu` only saves memory."""
    if "CustomGradient" not in str(operation.node_def.attr.get("_gradient_op_type", "")):
        return False
    return all(x.op.type != "Sigmoid" for x in operation.inputs[0].op.inputs)
