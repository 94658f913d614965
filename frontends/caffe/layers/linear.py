"""Products and sums, with weights or between bottoms."""

from __future__ import annotations

import functools
import math

import onnx_ir as ir

from irconv.graph.expr import Expr

from ..builder import LayerBuilder
from ..registry import register_layer
from .sizes import axis_of, fixed, require, require_same, reshape, shape_of


@register_layer("InnerProduct", "inner_product_param")
def inner_product(b: LayerBuilder, x: ir.Value) -> ir.Value:
    shape, axis = shape_of(x), axis_of(x, b.param.axis)
    units, features = b.param.num_output, math.prod(fixed(shape[axis:]))
    require(units, "it needs `num_output`.")
    is_transposed = b.param.transpose
    weight = b.weight(0, "weight", [features, units] if is_transposed else [units, features])
    bias = b.weight(1, "bias", [units]) if b.param.bias_term else None
    x = reshape(b, x, [*shape[:axis], features])
    if axis == 1:
        return b.Gemm(x, weight, bias, transB=int(not is_transposed))
    y = b.MatMul(x, weight if is_transposed else b.Transpose(weight, perm=[1, 0]))
    return b.Add(y, bias) if bias else y


@register_layer("Embed", "embed_param")
def embed(b: LayerBuilder, x: ir.Value) -> ir.Value:
    table = b.weight(0, "weight", [b.param.input_dim, b.param.num_output])
    y = b.Gather(table, b.Cast(x, to=ir.DataType.INT64), axis=0)
    return b.Add(y, b.weight(1, "bias", [b.param.num_output])) if b.param.bias_term else y


@register_layer("Scale", "scale_param")
def scale(b: LayerBuilder, x: ir.Value, factor: ir.Value | None = None) -> ir.Value:
    start, stop = _span(b, x, factor)
    gain = _aligned(b, x, factor, stop) if factor else _weight(b, 0, "weight", x, start, stop)
    y = b.Mul(x, gain)
    if not b.param.bias_term:
        return y
    return b.Add(y, _weight(b, 0 if factor else 1, "bias", x, start, stop))


@register_layer("Bias", "bias_param")
def bias(b: LayerBuilder, x: ir.Value, term: ir.Value | None = None) -> ir.Value:
    start, stop = _span(b, x, term)
    return b.Add(x, _aligned(b, x, term, stop) if term else _weight(b, 0, "bias", x, start, stop))


@register_layer("Eltwise", "eltwise_param")
def eltwise(b: LayerBuilder, x: ir.Value, y: ir.Value, *more: ir.Value) -> ir.Value | Expr:
    bottoms = [x, y, *more]
    for other in bottoms[1:]:
        require_same(shape_of(x), shape_of(other))
    coefficients = b.param.coeff or [1] * len(bottoms)
    require(len(coefficients) == len(bottoms), "it takes one `coeff` for each bottom, or none.")
    if b.param.operation == "MAX":
        return functools.reduce(b.Max, bottoms)
    if b.param.operation == "PROD":
        require(not b.param.coeff, "a product takes no `coeff`.")
        return functools.reduce(b.Mul, bottoms)
    total: Expr = b.op(x) * coefficients[0]
    for term, factor in zip(bottoms[1:], coefficients[1:], strict=True):
        total = total - term if factor == -1 else total + b.op(term) * factor
    return total


@register_layer("Axpy")
def axpy(b: LayerBuilder, gate: ir.Value, x: ir.Value, y: ir.Value) -> Expr:
    shape = shape_of(x, 4)
    require_same(shape, shape_of(y))
    per_channel = [*shape[:2], 1, 1]
    require_same(shape_of(gate), per_channel[: max(len(shape_of(gate)), 2)])
    return b.op(_aligned(b, x, gate, len(shape_of(gate)))) * x + y


def _span(b: LayerBuilder, x: ir.Value, operand: ir.Value | None) -> tuple[int, int]:
    """The axes of `x` along which the second operand of Scale or Bias varies."""
    shape = shape_of(x)
    count = len(shape_of(operand)) if operand else b.param.num_axes
    if count == 0:
        return len(shape), len(shape)
    start = axis_of(x, b.param.axis)
    stop = len(shape) if count == -1 else start + count
    if operand:
        require_same(shape[start:stop], shape_of(operand))
    require(start < stop <= len(shape), f"it has no {count} axes from axis {start} on.")
    return start, stop


def _weight(b: LayerBuilder, index: int, name: str, x: ir.Value, start: int, stop: int) -> ir.Value:
    shape = fixed(shape_of(x)[start:stop])
    return b.weight(index, name, shape, shape + [1] * len(shape_of(x)[stop:]))


def _aligned(b: LayerBuilder, x: ir.Value, operand: ir.Value, stop: int) -> ir.Value:
    """ONNX broadcasts from the last axis, so give the operand the axes after its own."""
    return reshape(b, operand, [*shape_of(operand), *[1] * len(shape_of(x)[stop:])])
