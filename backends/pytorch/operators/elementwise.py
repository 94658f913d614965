"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.codegen.arguments import unless
from irconv.codegen.expr import Expr, binary
from irconv.codegen.operands import Layer, Tensor, Weight
from irconv.codegen.statements import combine
from irconv.graph.dims import product
from irconv.graph.read import producer, sole_reader
from irconv.graph.tensors import derived

from ..words import F, are_learned, dtype_of, fixed_dtype, nn, op, torch

_FUNCTIONS = {
    **{
        name: getattr(torch, name.lower())
        for name in (
            *("Abs", "Ceil", "Erf", "Exp", "Expm1", "Floor", "IsNaN", "Log", "Log1p", "Reciprocal"),
            *("Round", "Sigmoid", "Sqrt", "Cos", "Sin", "Tan", "Cosh", "Sinh", "Tanh"),
            *("Acos", "Asin", "Atan", "Acosh", "Asinh", "Atanh", "Sign"),
        )
    },
    **{
        name: getattr(F, name.lower())
        for name in ("HardSwish", "Mish", "SiLU", "Softplus", "Softsign")
    },
}
_SYMBOLS = {"Add": "+", "Sub": "-", "Mul": "*", "Equal": "=="}
_SYMBOLS |= {"Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}
_SYMBOLS |= {"And": "&", "Or": "|", "Xor": "^"}
_SYMBOLS |= {"BitwiseAnd": "&", "BitwiseOr": "|", "BitwiseXor": "^"}


def number_or_tensor(x: Tensor, beside: Tensor) -> Any:
    """A one-element constant as a plain number, where that leaves the result's shape as it is."""
    has_rank = x.value.shape is not None and beside.value.shape is not None
    fits = x.value.shape == () or (has_rank and x.rank <= beside.rank)
    number = x.number() if fits else None
    return x if number is None else number


def _pair(a: Tensor, b: Tensor) -> tuple[Any, Any]:
    second = number_or_tensor(b, a)
    return (number_or_tensor(a, b), b) if second is b else (a, second)


@op(*_FUNCTIONS)
def function(x: Tensor, *, node: ir.Node) -> Expr:
    result: Expr = _FUNCTIONS[node.op_type](x)
    return result.to(x.dtype) if node.op_type == "Erf" and not x.is_float else result


@op("Relu")
def relu(x: Tensor, *, node: ir.Node) -> Expr:
    """It overwrites a sum that nothing else reads. A layer's result it keeps, for hooks to see."""
    addition = producer(x.value, "Add") if sole_reader(x.value) else None
    may_overwrite = x.is_float and addition is not None and addition.graph is node.graph
    return F.relu(x, inplace=may_overwrite or None)


@op(*_SYMBOLS)
def infix(a: Tensor, b: Tensor, *, node: ir.Node) -> Expr:
    left, right = _pair(a, b)
    return binary(left, _SYMBOLS[node.op_type], right)


@op("Identity")
def identity(x: Tensor) -> Expr:
    return x


@op("Neg")
def negative(x: Tensor) -> Expr:
    return -x


@op("Not", "BitwiseNot")
def invert(x: Tensor) -> Expr:
    return ~x


@op("Div")
def divide(a: Tensor, b: Tensor) -> Expr:
    if not a.is_float:
        return torch.div(a, number_or_tensor(b, a), rounding_mode="trunc")
    left, right = _pair(a, b)
    return binary(left, "/", right)


@op("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Expr:
    divisor = number_or_tensor(b, a)
    return torch.fmod(a, divisor) if fmod else a % divisor


@op("Pow")
def power(x: Tensor, exponent: Tensor) -> Expr:
    y = number_or_tensor(exponent, x)
    if x.is_float:
        return x.pow(y.to(x.dtype) if y is exponent and y.data_type != x.data_type else y)
    if exponent.is_float or exponent.role is None or (exponent.constant() < 0).any():
        return x.double().pow(y).to(x.dtype)
    return x.pow(y) if exponent.data_type == x.data_type else x.pow(y).to(x.dtype)


@op("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Expr:
    return binary(x, "<<" if direction == "LEFT" else ">>", number_or_tensor(count, x))


@op("Sum", "Mean")
def total(*terms: Tensor, node: ir.Node) -> Expr:
    result = combine(operator.add, terms[0], terms[1:])
    return result / len(terms) if node.op_type == "Mean" else result


@op("Min", "Max")
def extreme(first: Tensor, *others: Tensor, node: ir.Node) -> Expr:
    def pick(result: Expr, other: Tensor) -> Expr:
        if (bound := number_or_tensor(other, first)) is not other:
            return result.clamp(max=bound) if node.op_type == "Min" else result.clamp(min=bound)
        return (torch.minimum if node.op_type == "Min" else torch.maximum)(result, other)

    return combine(pick, first, others)


@op("Clip")
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Expr:
    lower, upper = (bound and number_or_tensor(bound, x) for bound in (low, high))
    if x.is_float and (lower, upper) == (0, 6):
        return F.relu6(x)
    if isinstance(lower, Tensor) != isinstance(upper, Tensor):  # torch takes two of a kind
        lower, upper = low, high
    return x if low is None and high is None else x.clamp(min=lower, max=upper)


_LOWEST = torch.finfo(torch.float32).min
"""What attention masks add."""


@op("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Expr:
    """Two numbers give the default type. In any other, one stays a tensor, to settle it."""
    first, second = (number_or_tensor(x, condition) for x in (a, b))
    if first is not a and second is not b and a.data_type == ir.DataType.FLOAT:
        first, second = (_LOWEST if x == np.finfo("f").min else x for x in (first, second))
        return torch.where(condition, first, second).to(dtype_of(a))
    return torch.where(condition, first, second if first is a else b)


@op("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    if detect_negative and detect_positive:
        return torch.isinf(x)
    if detect_negative or detect_positive:
        return torch.isneginf(x) if detect_negative else torch.isposinf(x)
    return torch.zeros_like(x, dtype=torch.bool)


@op("Cast")
def cast(x: Tensor, *, to: int, out: Tensor, saturate: int = 1, round_mode: str = "up") -> Expr:
    """`saturate` and `round_mode` concern only the 8-bit floats, which are refused by type."""
    return x.to(dtype_of(out))


@op("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Expr:
    return x.view(fixed_dtype(ir.DataType(to)))


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Expr:
    return F.leaky_relu(x, alpha)


@op("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Expr:
    return F.elu(x, alpha=unless(alpha, 1))


@op("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Expr:
    return F.celu(x, alpha=unless(alpha, 1))


@op("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Expr:
    return F.selu(x) if (alpha, gamma) == (1.6732632, 1.050701) else gamma * F.elu(x, alpha)


@op("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Expr:
    return F.gelu(x, approximate=unless(approximate, "none"))


@op("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Expr:
    return F.silu(x) if alpha == 1 else x * torch.sigmoid(alpha * x)


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    if (alpha, beta) == (0.16666667, 0.5):
        return F.hardsigmoid(x)
    return (alpha * x + beta).clamp(0, 1)


@op("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Expr:
    return F.threshold(x, alpha, 0.0)


@op("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Expr:
    count, aligned = product(slope.dims), (1,) * (x.rank - slope.rank) + slope.dims
    is_layer = count == 1 or (x.rank > 1 and aligned[1] == count)
    if is_layer and isinstance(count, int) and are_learned(slope) and sole_reader(slope.value):
        flat = derived(lambda slopes: slopes.reshape(-1), slope.value, shape=[count])
        return Layer(nn.PReLU(count), weight=Weight(slope.value, flat))(x)
    return torch.where(x < 0, x * number_or_tensor(slope, x), x)
