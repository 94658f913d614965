"""Activations that are spelled out in arithmetic."""

from __future__ import annotations

import math
from typing import Any

import onnx_ir as ir

from irconv.graph import functions
from irconv.graph.build import Builder
from irconv.graph.dims import dims
from irconv.graph.patterns import Pattern, match, op
from irconv.graph.read import attr, is_op


def _half_x_times(gate: Pattern) -> Pattern:
    return [
        op.Mul(op.Mul("x", gate), 0.5),
        op.Mul(op.Mul("x", 0.5), gate),
        op.Mul(op.Mul(gate, 0.5), "x"),
        op.Div(op.Mul("x", gate), 2),
    ]


_ERF = op.Erf([op.Div("x", math.sqrt(2)), op.Mul("x", math.sqrt(0.5))])
_CUBE = [op.Pow("x", 3), op.Mul(op.Mul("x", "x"), "x")]
_TANH = op.Tanh(op.Mul(op.Add("x", op.Mul(_CUBE, 0.044715)), math.sqrt(2 / math.pi)))
_RELU6 = op.Clip(op.Add("x", 3), 0, 6)
_HARD_SWISH: Pattern = [
    op.Div(op.Mul("x", _RELU6), 6),
    op.Mul(op.Mul("x", _RELU6), 1 / 6),
    op.Mul("x", [op.Div(_RELU6, 6), op.Mul(_RELU6, 1 / 6)]),
]
_FORMS: list[tuple[Pattern, str, dict[str, Any]]] = [
    (_half_x_times(op.Add(_ERF, 1)), "Gelu", {}),
    (_half_x_times(op.Add(_TANH, 1)), "Gelu", {"approximate": "tanh"}),
    (op.Mul("x", op.Tanh(op.Softplus("x"))), "Mish", {}),
    (_HARD_SWISH, "HardSwish", {}),
]


def activation(b: Builder, node: ir.Node) -> ir.Value | None:
    output = node.outputs[0]
    if not is_op(node, "Mul", "Div") or not (output.dtype and output.dtype.is_floating_point()):
        return None
    for pattern, op_type, attributes in _FORMS:
        if (found := match(node, pattern)) and dims(found["x"]) != ():
            return b.node(op_type, found["x"], **attributes).outputs[0]
    if found := match(node, op.Mul("x", op.HardSigmoid("x", name="gate"))):
        gate = found.node("gate")
        if (
            math.isclose(attr(gate, "alpha", 0.2), 1 / 6, rel_tol=1e-6)
            and attr(gate, "beta", 0.5) == 0.5
        ):
            return b.HardSwish(found["x"])
    return None


def silu(b: Builder, node: ir.Node) -> ir.Value | None:
    found = match(node, op.Mul("x", op.Sigmoid("x")))
    return b.SiLU(found["x"], domain=functions.LAYERS) if found else None
