"""Functions of each element, which the exporters write as in a textbook: log(1 + x)."""

from __future__ import annotations

import math
import operator

import onnx_ir as ir

from irconv.graph import formulas
from irconv.graph.build import Builder
from irconv.graph.read import array, is_op, upstream_of

from .table import Operand, aten, cast, is_float, promoted, translates

_SOFTPLUS_IS_LINEAR = 17  # from here on, in float32


@translates(aten.log1p.default)
def log1p(b: Builder, x: Operand) -> ir.Value:
    return formulas.log1p(b, *promoted(b, x, floating=True))


@translates(aten.expm1.default, aten.special_expm1.default)
def expm1(b: Builder, x: Operand) -> ir.Value:
    return formulas.expm1(b, *promoted(b, x, floating=True))


@translates(aten.erfc.default, aten.special_erfc.default)
def erfc(b: Builder, x: Operand) -> ir.Value:
    return formulas.erfc(b, *promoted(b, x, floating=True))


@translates(aten.special_erfcx.default)
def erfcx(b: Builder, x: ir.Value) -> ir.Value:
    """exp(x * x) * erfc(x), or where those factors leave the range, its continued fraction."""
    [x] = promoted(b, x, floating=True)
    wide = x if x.dtype == ir.DataType.DOUBLE else cast(b, x, ir.DataType.FLOAT)
    is_large = b.Greater(wide, 8)
    small, large = b.Where(is_large, 0, wide), b.Where(is_large, wide, 8)
    fraction = large
    for term in range(12 if x.dtype == ir.DataType.DOUBLE else 4, 0, -1):
        fraction = b.Add(large, b.Div(term / 2, fraction))
    product = b.Mul(b.Exp(b.Mul(small, small)), formulas.erfc(b, small))
    return cast(b, b.Where(is_large, b.Div(1 / math.sqrt(math.pi), fraction), product), x.dtype)


@translates(aten.atan2.default)
def atan2(b: Builder, y: Operand, x: Operand) -> ir.Value:
    return formulas.atan2(b, *promoted(b, y, x, floating=True))


@translates(aten.logaddexp.default)
def logaddexp(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    return formulas.logaddexp(b, *promoted(b, x, y))


@translates(aten.logaddexp2.default)
def logaddexp2(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    natural = (b.Mul(operand, math.log(2)) for operand in promoted(b, x, y))
    return b.Div(formulas.logaddexp(b, *natural), math.log(2))


@translates(aten.log_sigmoid.default)
def log_sigmoid(b: Builder, x: ir.Value) -> ir.Value:
    return formulas.log_sigmoid(b, x)


@translates(aten.softplus.default)
def softplus(b: Builder, x: ir.Value, beta: Operand, threshold: Operand) -> ir.Value:
    scaled = x if beta == 1 else b.Mul(x, cast(b, beta, x.dtype))
    y = formulas.softplus(b, scaled)
    y = y if beta == 1 else b.Div(y, cast(b, beta, x.dtype))
    is_high = not isinstance(threshold, ir.Value) and threshold >= _SOFTPLUS_IS_LINEAR
    if is_high and beta == 1 and x.dtype != ir.DataType.DOUBLE:
        return y
    return b.Where(b.Greater(scaled, cast(b, threshold, x.dtype)), x, y)


@translates(aten.binary_cross_entropy_with_logits.default, script_only=True)
def binary_cross_entropy_with_logits(
    b: Builder,
    x: ir.Value,
    target: ir.Value,
    weight: ir.Value | None,
    positive_weight: ir.Value | None,
    reduction: int,
) -> ir.Value:
    positive = target if positive_weight is None else b.Mul(target, positive_weight)
    loss = b.Add(
        b.Mul(positive, formulas.softplus(b, b.Neg(x))),
        b.Mul(b.Sub(1, target), formulas.softplus(b, x)),
    )
    loss = loss if weight is None else b.Mul(loss, weight)
    if not reduction:
        return loss
    return (b.ReduceMean if reduction == 1 else b.ReduceSum)(loss, keepdims=0)


@translates(aten._neg_view.default)
def negated_view(b: Builder, x: ir.Value) -> ir.Value:
    """The imaginary part of a conjugate."""
    return b.Neg(x)


@translates(aten.signbit.default)
def signbit(b: Builder, x: ir.Value) -> ir.Value:
    return formulas.sign_bit(b, *promoted(b, x, floating=True))


@translates(aten.isinf.default)
def isinf(b: Builder, x: ir.Value) -> ir.Value:
    """The exporter narrows float64 first."""
    return b.Equal(b.Abs(*promoted(b, x, floating=True)), math.inf)


@translates(aten.isposinf.default)
def isposinf(b: Builder, x: ir.Value) -> ir.Value:
    return b.Equal(*promoted(b, x, math.inf))


@translates(aten.isneginf.default)
def isneginf(b: Builder, x: ir.Value) -> ir.Value:
    return b.Equal(*promoted(b, x, -math.inf))


@translates(aten.clamp.default)
def clamp(b: Builder, x: Operand, low: Operand | None, high: Operand | None) -> ir.Value:
    """A Clip that lacks a bound takes the largest finite number for it, and so ends infinities."""
    x, *_ = promoted(b, x, *(bound for bound in (low, high) if bound is not None))
    lower, upper = (None if bound is None else cast(b, bound, x.dtype) for bound in (low, high))
    are_numbers = not any(isinstance(bound, ir.Value) for bound in (low, high))
    if are_numbers and ((lower and upper) or not is_float(x)):
        return b.Clip(x, lower, upper)
    x = b.Max(x, lower) if lower else x
    return b.Min(x, upper) if upper else x


@translates(aten.clamp_min.default, aten.clamp_min.Tensor)
def clamp_min(b: Builder, x: Operand, low: Operand) -> ir.Value:
    return clamp(b, x, low, None)


@translates(aten.clamp_max.default, aten.clamp_max.Tensor)
def clamp_max(b: Builder, x: Operand, high: Operand) -> ir.Value:
    return clamp(b, x, None, high)


@translates(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def remainder(b: Builder, x: Operand, y: Operand) -> ir.Value:
    return formulas.remainder(b, *promoted(b, x, y))


@translates(aten.fmod.Tensor, aten.fmod.Scalar)
def fmod(b: Builder, x: Operand, y: Operand) -> ir.Value:
    return formulas.truncated_remainder(b, *promoted(b, x, y))


@translates(aten.floor_divide.default, aten.floordiv.int, operator.floordiv)
def floor_divide(b: Builder, x: Operand, y: Operand) -> ir.Value:
    """Integers stay within the operators that shape arithmetic is followed through."""
    x, y = promoted(b, x, y)
    if is_float(x):
        return formulas.floor_divide(b, x, y)
    return b.Div(x if _is_size(x) and _is_size(y) else b.Sub(x, b.Mod(x, y)), y)


def _is_size(value: ir.Value) -> bool:
    """Whether it is made of sizes and positive numbers, in ways that give nothing negative."""
    value = upstream_of(
        value, "Cast", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"
    )
    if (node := value.producer()) is None:
        elements = array(value)
        return elements is not None and bool((elements >= 0).all())
    if is_op(node, "Add", "Mul", "Div"):
        return all(operand is not None and _is_size(operand) for operand in node.inputs)
    return is_op(node, "Shape", "Size")


@translates(aten.div.Tensor_mode, aten.div.Scalar_mode)
def div(b: Builder, x: Operand, y: Operand, rounding_mode: str | None) -> ir.Value:
    if rounding_mode == "floor":
        return floor_divide(b, x, y)
    if rounding_mode == "trunc":
        return formulas.truncated_divide(b, *promoted(b, x, y))
    return b.Div(*promoted(b, x, y, floating=True))


@translates(aten.__rshift__.Tensor, aten.bitwise_right_shift.Tensor, script_only=True)
def right_shift(b: Builder, x: Operand, count: Operand) -> ir.Value:
    x, count = promoted(b, x, count)
    wide = cast(b, x, ir.DataType.INT64)
    power = b.Pow(b.constant(2, wide.dtype), b.Min(cast(b, count, wide.dtype), 62))
    return cast(b, floor_divide(b, wide, power), x.dtype)
