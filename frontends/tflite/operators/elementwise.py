"""Arithmetic, comparisons, activations and changes of type."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError
from irconv.graph import formulas
from irconv.graph.expr import FLOAT, INT32, INT64, Expr, Ops, total
from irconv.graph.read import Array

from ...tensorflow.operators.elementwise import are_sizes, select, select_rows
from ..file import Operator
from ..scope import Held, Scope
from ..table import Complex, Weight, operator, structural
from ..weights import Stored

_SAME_NAME = "Abs Ceil Cos Elu Exp Floor Log Neg Relu Round Sign Sin Sqrt Tanh"
_UNARY = {name.upper(): name for name in _SAME_NAME.split()}
_UNARY |= {"HARD_SWISH": "HardSwish", "LOGICAL_NOT": "Not", "LOGISTIC": "Sigmoid"}
_UNARY |= {"LOG_SOFTMAX": "LogSoftmax"}
_BINARY = {"EQUAL": "Equal", "GREATER": "Greater", "GREATER_EQUAL": "GreaterOrEqual"}
_BINARY |= {"LESS": "Less", "LESS_EQUAL": "LessOrEqual", "LOGICAL_AND": "And", "LOGICAL_OR": "Or"}
_BINARY |= {"MAXIMUM": "Max", "MINIMUM": "Min", "POW": "Pow", "BITWISE_XOR": "BitwiseXor"}


def _unary(op_type: str) -> Callable[[Ops, Expr], Expr]:
    return lambda op, x: op.emit(op_type, x)[0]


def _binary(op_type: str) -> Callable[[Ops, Expr, Expr], Expr]:
    return lambda op, x, y: op.emit(op_type, x, y)[0]


for _name, _op_type in _UNARY.items():
    operator(_name)(_unary(_op_type))
for _name, _op_type in _BINARY.items():
    operator(_name)(_binary(_op_type))
for _name, _weight in {"ADD": "bias", "SUB": "bias", "MUL": "weight", "DIV": "weight"}.items():
    _either = dict.fromkeys((0, 1), Weight(_weight, is_certain=False))
    operator(_name, weights=_either)(_binary(_name.title()))

operator("ADD_N")(lambda op, *terms: total(terms))
operator("ATAN2")(lambda op, y, x: op(formulas.atan2(op.builder, y, x)))
operator("FLOOR_MOD")(lambda op, x, y: op(formulas.remainder(op.builder, x, y)))
operator("NOT_EQUAL")(lambda op, x, y: op.Not(op.Equal(x, y)))
operator("RELU6")(lambda op, x: op.Clip(x, 0, 6))
operator("RELU_0_TO_1")(lambda op, x: op.Clip(x, 0, 1))
operator("RELU_N1_TO_1")(lambda op, x: op.Clip(x, -1, 1))
operator("RSQRT")(lambda op, x: op.Reciprocal(op.Sqrt(x)))
operator("SELECT")(select_rows)
operator("SELECT_V2")(select)
operator("SQUARE")(lambda op, x: x * x)
operator("REAL")(lambda op, z: z.real)
operator("IMAG")(lambda op, z: z.imaginary)


@operator("COMPLEX_ABS")
def magnitude(op: Ops, z: Complex) -> Expr:
    return op.Sqrt(z.real * z.real + z.imaginary * z.imaginary)


@operator("SQUARED_DIFFERENCE")
def squared_difference(op: Ops, x: Expr, y: Expr) -> Expr:
    difference = x - y
    return difference * difference


@operator("FLOOR_DIV")
def floor_divide(op: Ops, x: Expr, y: Expr) -> Expr:
    if are_sizes(x) and are_sizes(y):  # shape inference can follow a plain Div
        return x // y
    return op(formulas.floor_divide(op.builder, x, y))


@operator("RIGHT_SHIFT")
def right_shift(op: Ops, x: Expr, count: Expr) -> Expr:
    powers = op.const(1 << np.arange(min(x.dtype.bitwidth, 32)), INT64)
    divisor = powers.take(op.Clip(count.cast(INT64), 0, powers.fixed_size(0) - 1))
    return op(formulas.floor_divide(op.builder, x.cast(INT64), divisor))


@operator("LEAKY_RELU")
def leaky_relu(op: Ops, x: Expr, *, alpha: float = 0) -> Expr:
    return op.LeakyRelu(x, alpha=alpha)


@operator("PRELU", weights={1: Weight("weight")})
def prelu(op: Ops, x: Expr, slope: Expr) -> Expr:
    return op.PRelu(x, slope)


@operator("GELU")
def gelu(op: Ops, x: Expr, *, approximate: bool = False) -> Expr:
    return op.Gelu(x, approximate="tanh" if approximate else None)


@operator("SOFTMAX")
def softmax(op: Ops, x: Expr, *, beta: float = 0) -> Expr:
    return op.Softmax(x * beta, axis=-1)


@operator("BUCKETIZE")
def bucketise(op: Ops, x: Expr, *, boundaries: Array) -> Expr:
    x = x if x.dtype.is_floating_point() else x.cast(FLOAT)
    return (x.unsqueeze(-1) >= op.const(boundaries, x.dtype)).cast(INT32).sum(-1)


@operator("FAKE_QUANT")
def fake_quantise(op: Ops, x: Expr, *, min: float, max: float, num_bits: int) -> Expr:
    """The range is moved so that zero is a level."""
    if not 2 <= num_bits <= 16 or not 1e-30 < max - min < 1e30:
        raise InputError("its range is empty")
    top = 2**num_bits - 1
    step = float(np.float32(max - min) / np.float32(top))
    low: float = -math.floor(np.clip(-min / step, 0, top) + 0.5) * step
    levels: Expr = op.Floor((op.Clip(x, low, low + top * step) - low) / step + 0.5)
    return levels * step + low


@operator("RANDOM_UNIFORM")
def random_uniform(op: Ops, shape: Expr) -> Expr:
    return op.RandomUniformLike(op.full(shape.sizes(), 0, FLOAT))


@operator("RANDOM_STANDARD_NORMAL")
def random_normal(op: Ops, shape: Expr) -> Expr:
    return op.RandomNormalLike(op.full(shape.sizes(), 0, FLOAT))


operator("QUANTIZE")(lambda op, x: x)


@structural("DEQUANTIZE")
def dequantise(scope: Scope, node: Operator) -> list[Held]:
    (tensor,) = node.inputs
    if isinstance(held := scope.get(tensor), Stored):
        return [dataclasses.replace(held, is_widened=True)]
    assert tensor
    return [scope.real(tensor, scope.value(held).value).cast(FLOAT).value]


@structural("DENSIFY")
def densify(scope: Scope, node: Operator) -> list[Held]:
    """A stored tensor is made dense as it is read."""
    return [scope.get(tensor) for tensor in node.inputs]


@structural("CAST")
def cast(scope: Scope, node: Operator) -> list[Held]:
    """It takes a quantised tensor's integers as they are, and a complex one's real part."""
    (held,), dtype = map(scope.get, node.inputs), node.outputs[0].dtype
    x = held.real if isinstance(held, Complex) else scope.value(held)
    if dtype != ir.DataType.COMPLEX64:
        return [x.cast(dtype).value]
    return [held if isinstance(held, Complex) else Complex(x.cast(FLOAT), x.cast(FLOAT) * 0)]
