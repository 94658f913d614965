"""The zeros that exporters build for a recurrent layer's default state."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.metadata import is_filler
from irconv.graph.moves import MOVES
from irconv.graph.read import attr, is_op, producer, upstream_of

_STATES = (5, 6)


def zero_state(b: Builder, node: ir.Node) -> Sequence[ir.Value] | None:
    if not is_op(node, "LSTM", "GRU", "RNN"):
        return None
    inputs = [None if i in _STATES and _is_zero(v) else v for i, v in enumerate(node.inputs)]
    return None if inputs == list(node.inputs) else b.like(node, *inputs).outputs


def _is_zero(value: ir.Value | None) -> bool:
    value = value and upstream_of(value, *MOVES - {"Concat"}, "Expand")
    if node := producer(value, "ConstantOfShape"):
        return "value" not in node.attributes or not attr(node, "value").numpy().any()
    return is_filler(value, 0)
