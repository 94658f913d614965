"""Functions that ONNX has no operator for, each element accurate relative to its own size.

Call one with a builder and operands of one type: `log1p(b, x)`. Three things shape the formulas:

- A compiler may reassociate `(1 + x) - 1`, so none relies on such rounding errors.
- A gradient flows through both branches of a Where, so the branch not taken gets a harmless input.
- onnxruntime's Where keeps the sign of a zero only in its last operand.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir
from numpy.polynomial import Chebyshev, Polynomial

from irconv.graph.build import Builder, Tensor, unwrap
from irconv.graph.expr import DOUBLE, FLOAT, Expr, Ops

Formula = Callable[..., ir.Value]

_ERFC_CENTRE, _ERFC_LAST_NORMAL, _ERFC_ZERO = 3.0, 26.5, 28.0


def _formula(expression: Callable[..., Expr]) -> Formula:
    """Nothing is folded: a frontend may not yet have marked its weights as learned."""

    @functools.wraps(expression)
    def build(b: Builder, *operands: Tensor) -> ir.Value:
        op = Ops(b, folds=False)
        return expression(op, *map(op, operands)).value

    return build


def _formula_in_float32(expression: Callable[..., Expr]) -> Formula:
    """16-bit floats are widened, so that they are rounded once."""

    @functools.wraps(expression)
    def widened(op: Ops, *operands: Expr) -> Expr:
        return expression(op, *(x.widened() for x in operands)).cast(operands[0].dtype)

    return _formula(widened)


@_formula_in_float32
def log1p(op: Ops, x: Expr) -> Expr:
    """Near zero it is 2 * atanh(x / (2 + x)), as a series."""
    is_large = op.Abs(x) > 1 / 8
    small = op.Where(is_large, 0, x)
    ratio = small / (small * 0.5 + 1)
    terms = [1 / (4**n * (2 * n + 1)) for n in range(7 if x.dtype == DOUBLE else 3)]
    return op.Where(is_large, op.Log(x + 1), ratio * polynomial(ratio * ratio, terms))


@_formula_in_float32
def expm1(op: Ops, x: Expr) -> Expr:
    is_large = op.Abs(x) > 1 / 8
    small = op.Where(is_large, 0, x)
    terms = [1 / math.factorial(n + 1) for n in range(10 if x.dtype == DOUBLE else 5)]
    return op.Where(is_large, op.Exp(x) - 1, small * polynomial(small, terms))


@_formula_in_float32
def erfc(op: Ops, x: Expr) -> Expr:
    """No pass finds a GELU in this, so a frontend looks for that before it calls this."""
    is_negative = x < 0
    size = op.Where(is_negative, -x, x)  # Abs would have no gradient at zero
    size = op.Where(size > _ERFC_ZERO, _ERFC_ZERO, size)
    shifted, terms = size + _ERFC_CENTRE, _erfc_coefficients(20 if x.dtype == DOUBLE else 9)
    scaled = polynomial((size - _ERFC_CENTRE) / shifted, terms)
    tail = op.Exp(-(size * size)) * (scaled / shifted)
    return op.Where(is_negative, 2 - tail, tail)


@functools.cache
def _erfc_coefficients(degree: int) -> list[float]:
    """(x + c) * exp(x * x) * erfc(x) is smooth and bounded as a function of (x - c) / (x + c)."""

    def scaled(position: float) -> float:
        x = _ERFC_CENTRE * (1 + position) / (1 - position)
        return (x + _ERFC_CENTRE) * math.exp(x * x) * math.erfc(x)

    end = (_ERFC_LAST_NORMAL - _ERFC_CENTRE) / (_ERFC_LAST_NORMAL + _ERFC_CENTRE)
    fitted = Chebyshev.interpolate(np.vectorize(scaled), degree, domain=[-1, end])
    return [float(coefficient) for coefficient in fitted.convert(kind=Polynomial).coef]


@_formula_in_float32
def atan2(op: Ops, y: Expr, x: Expr) -> Expr:
    """The angle from the nearer axis, added to that of the axis."""
    is_left, is_below = sign_bit(op.builder, x), sign_bit(op.builder, y)
    half_turn = op.Where(is_below, op.const(-math.pi, x.dtype), math.pi)
    is_corner = op.IsInf(x) & op.IsInf(y)
    y, x = op.Where(is_corner, op.Sign(y), y), op.Where(is_corner, op.Sign(x), x)
    is_steep = op.Abs(y) > op.Abs(x)
    shorter, longer = op.Where(is_steep, x, y), op.Where(is_steep, y, x)
    angle = _atan(op, shorter / op.Where(op.Equal(longer, 0), 1, longer))
    return op.Where(is_steep, half_turn * 0.5 - angle, op.Where(is_left, half_turn + angle, angle))


def _atan(op: Ops, slope: Expr) -> Expr:
    """onnxruntime has it in float32 only; float64 adds the small angle that is then left."""
    if slope.dtype != DOUBLE:
        return op.Atan(slope)
    rough = op.Atan(slope.cast(FLOAT)).cast(DOUBLE)
    sin, cos = op.Sin(rough), op.Cos(rough)
    return rough - (sin - slope * cos) / (cos + slope * sin)


@_formula
def sign_bit(op: Ops, x: Expr) -> Expr:
    """Whether a float is negative, -0.0 included."""
    return x + op.Reciprocal(x) < 0


@_formula_in_float32
def logaddexp(op: Ops, x: Expr, y: Expr) -> Expr:
    is_first = x > y
    larger, smaller = op.Where(is_first, x, y), op.Where(is_first, y, x)
    gap = op.Where(op.Equal(x, y) & op.IsInf(x), 0, smaller - larger)
    return larger + (log1p(op.builder, op.Exp(gap)) if x.dtype == DOUBLE else op.Softplus(gap))


def softplus(b: Builder, x: Tensor) -> ir.Value:
    """onnxruntime's own is exact, but it has none for float64."""
    return logaddexp(b, x, b.constant(0, DOUBLE)) if unwrap(x).dtype == DOUBLE else b.Softplus(x)


def log_sigmoid(b: Builder, x: Tensor) -> ir.Value:
    return b.Neg(softplus(b, b.Neg(x)))


@_formula
def trunc(op: Ops, x: Expr) -> Expr:
    return op.Where(x > 0, op.Floor(x), op.Ceil(x)) if x.dtype.is_floating_point() else x


def truncated_divide(b: Builder, x: Tensor, y: Tensor) -> ir.Value:
    """The quotient, rounded towards zero."""
    return trunc(b, b.Div(x, y))


@_formula
def truncated_remainder(op: Ops, x: Expr, y: Expr) -> Expr:
    """With the sign of the dividend. onnxruntime's fmod rounds integers to float64."""
    return op.Mod(x, y, fmod=1) if x.dtype.is_floating_point() else x - x // y * y


@_formula
def remainder(op: Ops, x: Expr, y: Expr) -> Expr:
    """With the sign of the divisor, as Python's `%`."""
    if not x.dtype.is_floating_point():
        return x % y
    rest = op.Mod(x, y, fmod=1)
    return op.Where(_signs_differ(op, rest, y), rest + y, rest)


@_formula_in_float32
def floor_divide(op: Ops, x: Expr, y: Expr) -> Expr:
    """As `//` in Python, NumPy, PyTorch and JAX: 1 // 0.1 is 9. TensorFlow's floor(x / y) is 10."""
    quotient = x / y
    if not x.dtype.is_floating_point():
        return quotient - _signs_differ(op, x - quotient * y, y).cast(x.dtype)
    rest = op.Mod(x, y, fmod=1)
    floored = op.Round((x - rest) / y) - _signs_differ(op, rest, y).cast(x.dtype)
    return op.Where(op.Equal(y, 0), quotient, floored)


def _signs_differ(op: Ops, x: Expr, y: Expr) -> Expr:
    return op.Sign(x) * op.Sign(y) < 0


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule. The constant term comes first."""
    *lower, second, highest = coefficients
    return functools.reduce(lambda y, c: y * x + c, reversed(lower), x * highest + second)
