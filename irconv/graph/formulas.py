"""Functions that ONNX has no operator for, each element accurate relative to its own size.

Operands are values of one type. Three things shape the formulas:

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

from irconv.graph.build import Builder

Formula = Callable[..., ir.Value]

_ERFC_CENTRE, _ERFC_LAST_NORMAL, _ERFC_ZERO = 3.0, 26.5, 28.0


def _at_least_float32(formula: Formula) -> Formula:
    """Compute 16-bit floats in float32, so that they are rounded once."""

    @functools.wraps(formula)
    def widened(b: Builder, *operands: ir.Value) -> ir.Value:
        dtype = operands[0].dtype
        if dtype not in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16):
            return formula(b, *operands)
        return b.Cast(formula(b, *(b.Cast(x, to=ir.DataType.FLOAT) for x in operands)), to=dtype)

    return widened


@_at_least_float32
def log1p(b: Builder, x: ir.Value) -> ir.Value:
    """Near zero it is 2 * atanh(x / (2 + x)), as a series."""
    is_large = b.Greater(b.Abs(x), 1 / 8)
    small = b.Where(is_large, 0, x)
    ratio = b.Div(small, b.Add(b.Mul(small, 0.5), 1))
    terms = [1 / (4**n * (2 * n + 1)) for n in range(7 if _is_double(x) else 3)]
    series = b.Mul(ratio, _polynomial(b, b.Mul(ratio, ratio), terms))
    return b.Where(is_large, b.Log(b.Add(x, 1)), series)


@_at_least_float32
def expm1(b: Builder, x: ir.Value) -> ir.Value:
    is_large = b.Greater(b.Abs(x), 1 / 8)
    small = b.Where(is_large, 0, x)
    terms = [1 / math.factorial(n + 1) for n in range(10 if _is_double(x) else 5)]
    return b.Where(is_large, b.Sub(b.Exp(x), 1), b.Mul(small, _polynomial(b, small, terms)))


@_at_least_float32
def erfc(b: Builder, x: ir.Value) -> ir.Value:
    """No pass finds a GELU in this, so a frontend looks for that before it calls this."""
    is_negative = b.Less(x, 0)
    size = b.Where(is_negative, b.Neg(x), x)  # Abs would have no gradient at zero
    size = b.Where(b.Greater(size, _ERFC_ZERO), _ERFC_ZERO, size)
    shifted = b.Add(size, _ERFC_CENTRE)
    position = b.Div(b.Sub(size, _ERFC_CENTRE), shifted)
    scaled = _polynomial(b, position, _erfc_coefficients(20 if _is_double(x) else 9))
    tail = b.Mul(b.Exp(b.Neg(b.Mul(size, size))), b.Div(scaled, shifted))
    return b.Where(is_negative, b.Sub(2, tail), tail)


@functools.cache
def _erfc_coefficients(degree: int) -> list[float]:
    """(x + c) * exp(x * x) * erfc(x) is smooth and bounded as a function of (x - c) / (x + c)."""

    def scaled(position: float) -> float:
        x = _ERFC_CENTRE * (1 + position) / (1 - position)
        return (x + _ERFC_CENTRE) * math.exp(x * x) * math.erfc(x)

    end = (_ERFC_LAST_NORMAL - _ERFC_CENTRE) / (_ERFC_LAST_NORMAL + _ERFC_CENTRE)
    fitted = Chebyshev.interpolate(np.vectorize(scaled), degree, domain=[-1, end])
    return [float(coefficient) for coefficient in fitted.convert(kind=Polynomial).coef]


@_at_least_float32
def atan2(b: Builder, y: ir.Value, x: ir.Value) -> ir.Value:
    """The angle from the nearer axis, added to that of the axis."""
    is_left, is_below = sign_bit(b, x), sign_bit(b, y)
    half_turn = b.Where(is_below, b.constant(-math.pi, x.dtype), math.pi)
    is_corner = b.And(b.IsInf(x), b.IsInf(y))
    y, x = b.Where(is_corner, b.Sign(y), y), b.Where(is_corner, b.Sign(x), x)
    is_steep = b.Greater(b.Abs(y), b.Abs(x))
    shorter, longer = b.Where(is_steep, x, y), b.Where(is_steep, y, x)
    angle = _atan(b, b.Div(shorter, b.Where(b.Equal(longer, 0), 1, longer)))
    shallow = b.Where(is_left, b.Add(half_turn, angle), angle)
    return b.Where(is_steep, b.Sub(b.Mul(half_turn, 0.5), angle), shallow)


def _atan(b: Builder, slope: ir.Value) -> ir.Value:
    """onnxruntime has it in float32 only; float64 adds the small angle that is then left."""
    if not _is_double(slope):
        return b.Atan(slope)
    rough = b.Cast(b.Atan(b.Cast(slope, to=ir.DataType.FLOAT)), to=ir.DataType.DOUBLE)
    sin, cos = b.Sin(rough), b.Cos(rough)
    return b.Sub(rough, b.Div(b.Sub(sin, b.Mul(slope, cos)), b.Add(cos, b.Mul(slope, sin))))


def sign_bit(b: Builder, x: ir.Value) -> ir.Value:
    """Whether a float is negative, -0.0 included."""
    return b.Less(b.Add(x, b.Reciprocal(x)), 0)


@_at_least_float32
def logaddexp(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    is_first = b.Greater(x, y)
    larger, smaller = b.Where(is_first, x, y), b.Where(is_first, y, x)
    gap = b.Where(b.And(b.Equal(x, y), b.IsInf(x)), 0, b.Sub(smaller, larger))
    return b.Add(larger, log1p(b, b.Exp(gap)) if _is_double(x) else b.Softplus(gap))


def softplus(b: Builder, x: ir.Value) -> ir.Value:
    """onnxruntime's own is exact, but it has none for float64."""
    return logaddexp(b, x, b.constant(0, x.dtype)) if _is_double(x) else b.Softplus(x)


def log_sigmoid(b: Builder, x: ir.Value) -> ir.Value:
    return b.Neg(softplus(b, b.Neg(x)))


def trunc(b: Builder, x: ir.Value) -> ir.Value:
    return b.Where(b.Greater(x, 0), b.Floor(x), b.Ceil(x)) if _is_float(x) else x


def truncated_divide(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    """The quotient, rounded towards zero."""
    return trunc(b, b.Div(x, y))


def truncated_remainder(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    """With the sign of the dividend. onnxruntime's fmod rounds integers to float64."""
    return b.Mod(x, y, fmod=1) if _is_float(x) else b.Sub(x, b.Mul(b.Div(x, y), y))


def remainder(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    """With the sign of the divisor, as Python's `%`."""
    if not _is_float(x):
        return b.Mod(x, y)
    rest = b.Mod(x, y, fmod=1)
    return b.Where(_signs_differ(b, rest, y), b.Add(rest, y), rest)


@_at_least_float32
def floor_divide(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    """As `//` in Python, NumPy, PyTorch and JAX: 1 // 0.1 is 9. TensorFlow's floor(x / y) is 10."""
    quotient = b.Div(x, y)
    if not _is_float(x):
        is_rounded_up = _signs_differ(b, b.Sub(x, b.Mul(quotient, y)), y)
        return b.Sub(quotient, b.Cast(is_rounded_up, to=x.dtype))
    rest = b.Mod(x, y, fmod=1)
    truncated = b.Round(b.Div(b.Sub(x, rest), y))
    floored = b.Sub(truncated, b.Cast(_signs_differ(b, rest, y), to=x.dtype))
    return b.Where(b.Equal(y, 0), quotient, floored)


def _signs_differ(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    return b.Less(b.Mul(b.Sign(x), b.Sign(y)), 0)


def _polynomial(b: Builder, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
    """Horner's rule. The constant term comes first."""
    *lower, second, highest = coefficients
    total = b.Add(b.Mul(x, highest), second)
    for coefficient in reversed(lower):
        total = b.Add(b.Mul(total, x), coefficient)
    return total


def _is_float(x: ir.Value) -> bool:
    return x.dtype is not None and x.dtype.is_floating_point()


def _is_double(x: ir.Value) -> bool:
    return x.dtype == ir.DataType.DOUBLE
