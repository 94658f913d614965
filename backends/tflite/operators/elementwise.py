"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from irconv.codegen.operands import Refusal
from irconv.graph.dataflow import data_inputs, upstream
from irconv.graph.expr import FLOAT, INT32, INT64
from irconv.graph.read import array, is_op

from ..graph import Shape, Tensor
from ..words import is_index, larger, op, smaller, where

_NAMES = {
    **{name: name.upper() for name in ("Add", "Sub", "Mul", "Neg", "Equal", "Less", "Greater")},
    **{name: name.upper() for name in ("Exp", "Log", "Sin", "Cos", "Sqrt", "Tanh")},
    **{name: name.upper() for name in ("Ceil", "Floor", "Round")},
    **{name: f"LOGICAL_{name.upper()}" for name in ("And", "Or", "Not")},
    "Xor": "NOT_EQUAL",
    "LessOrEqual": "LESS_EQUAL",
    "GreaterOrEqual": "GREATER_EQUAL",
    "BitwiseXor": "BITWISE_XOR",
    "HardSwish": "HARD_SWISH",
    "Where": "SELECT_V2",
}
_CLIPS = {(0, math.inf): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}
_MOST_FACTORS = 4
_HUGE, _SATURATED = 1e20, 128
_QUOTIENT_ROUNDS = 4
"""Each round of a division in float32 settles over 20 bits of the quotient."""


@op(*_NAMES)
def same_meaning(*operands: Tensor, node: ir.Node) -> Tensor:
    return operands[0].b.elementwise(_NAMES[node.op_type], *operands)


@op("Sigmoid")
def sigmoid(x: Tensor, *, node: ir.Node) -> Tensor:
    """With AVX-512, XNNPACK gives NaN from 1e27 on, as for a logit masked by the lowest float."""
    if _holds_huge_constant(node):
        x = smaller(larger(x, -_SATURATED), _SATURATED)
    return x.b.elementwise("LOGISTIC", x)


def _holds_huge_constant(node: ir.Node) -> bool:
    def passed_on(step: ir.Node) -> Iterator[ir.Value]:
        mixes = is_op(step, "Conv", "ConvTranspose", "Gemm", "MatMul", "Softmax", "Tanh")
        return iter(()) if mixes else data_inputs(step)

    steps = upstream(node.outputs, inputs=passed_on).nodes
    constants = (array(value) for step in steps for value in passed_on(step))
    return any(
        x is not None and x.dtype == np.float32 and (abs(x) > _HUGE).any() for x in constants
    )


@op("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@op("Dropout")
def dropout(
    x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None, *, seed: int = 0
) -> list[Tensor]:
    if training is not None and training.number() != 0:
        raise Refusal("TFLite does not train")
    return [x]


@op("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    return x.cast(ir.DataType(to))


@op("BitCast")
def bit_cast(x: Tensor, *, to: int, out: Shape | None) -> Tensor:
    return x.b.emit("BITCAST", x, shape=out, dtype=ir.DataType(to))


@op("Max", "Min")
def extreme(*operands: Tensor, node: ir.Node) -> Tensor:
    return functools.reduce(larger if node.op_type == "Max" else smaller, operands)


@op("Clip")
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    bounds = low.number() if low else -math.inf, high.number() if high else math.inf
    if x.is_float and (name := _CLIPS.get(bounds)):  # type: ignore[arg-type]
        return x.b.elementwise(name, x)
    if low is not None:
        x = relu(x) if bounds[0] == 0 else larger(x, low)
    return x if high is None else smaller(x, high)


@op("Relu")
def relu(x: Tensor) -> Tensor:
    return x.b.elementwise("RELU", x) if x.is_float else larger(x, 0)


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return x.b.elementwise("LEAKY_RELU", x, alpha=alpha)


@op("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return x.b.elementwise("PRELU", x, slope)


@op("Elu")
def elu(x: Tensor) -> Tensor:
    return x.b.elementwise("ELU", x)


@op("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return x.b.elementwise("GELU", x, approximate=approximate == "tanh")


@op("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return x.b.elementwise("NOT_EQUAL", x, x)


@op("Abs")
def absolute(x: Tensor) -> Tensor:
    if x.dtype.name.startswith("UINT"):
        return x
    return larger(x, 0 - x) if x.dtype == INT64 else x.b.elementwise("ABS", x)


@op("Sign")
def sign(x: Tensor) -> Tensor:
    return x.b.elementwise("SIGN", x) if x.is_float else _sign_of_integer(x)


def _sign_of_integer(x: Tensor) -> Tensor:
    return smaller(x if x.dtype.name.startswith("UINT") else larger(x, -1), 1)


@op("Div")
def divide(x: Tensor, y: Tensor) -> Tensor:
    b = x.b
    if x.is_float or x.dtype.bitwidth < 32 or x.dtype == INT32:
        return b.elementwise("DIV", x, y)
    if is_index(x) and is_index(y):
        return b.elementwise("DIV", x.cast(INT32), y.cast(INT32)).cast(x.dtype)
    # No kernel divides int64. What is left of an exact multiple is divided again and again.
    dividend, divisor = x.cast(INT64), y.cast(INT64)
    rest, quotient = dividend - remainder(dividend, divisor, fmod=1), b.constant(0, INT64)
    for _ in range(_QUOTIENT_ROUNDS):
        estimate = b.elementwise("DIV", rest.cast(FLOAT), divisor.cast(FLOAT))
        step = b.elementwise("ROUND", estimate).cast(INT64)
        rest, quotient = rest - step * divisor, quotient + step
    return quotient.cast(x.dtype)


@op("Mod")
def remainder(x: Tensor, y: Tensor, *, fmod: int = 0) -> Tensor:
    b = x.b
    if not fmod:
        return b.elementwise("FLOOR_MOD", x, y)
    rest = b.elementwise("FLOOR_MOD", absolute(x), absolute(y))
    return where(b.elementwise("LESS", x, 0), b.elementwise("NEG", rest), rest)


@op("Pow")
def power(x: Tensor, exponent: Tensor) -> Tensor:
    count = exponent.number() if exponent.rank <= len(x.shape or ()) else None
    if count is not None and count in range(1, _MOST_FACTORS + 1):
        return functools.reduce(lambda y, factor: y * factor, [x] * int(count))
    if not x.is_float:
        raise Refusal("TFLite has no power of integers")
    return x.b.elementwise("POW", x, exponent.cast(x.dtype))


@op("BitwiseNot")
def bitwise_not(x: Tensor) -> Tensor:
    return (-1 if x.dtype.is_signed() else int(x.dtype.max)) - x


@op("BitShift")
def shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    if direction != "RIGHT" or y.constant().min(initial=0) < 0:
        raise Refusal("TFLite shifts only to the right")
    return x.b.elementwise("RIGHT_SHIFT", x, y)
