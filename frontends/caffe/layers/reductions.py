"""Layers that sum an axis up, or pick from it."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.expr import FLOAT, Expr

from ..builder import LayerBuilder
from ..registry import register_layer
from .sizes import axis_of, is_batch, merged, not_fixed, require, reshape, shape_of

_REDUCTIONS = {
    "SUM": "ReduceSum",
    "ASUM": "ReduceL1",
    "SUMSQ": "ReduceSumSquare",
    "MEAN": "ReduceMean",
}


@register_layer("Reduction", "reduction_param")
def reduction(b: LayerBuilder, x: ir.Value) -> Expr:
    axes = list(range(axis_of(x, b.param.axis), len(shape_of(x))))
    return b.op.emit(_REDUCTIONS[b.param.operation], x, axes, keepdims=0)[0] * float(b.param.coeff)


@register_layer("ArgMax", "argmax_param")
def argmax(b: LayerBuilder, x: ir.Value) -> ir.Value:
    shape, count, with_values = shape_of(x, at_least=1), b.param.top_k, b.param.out_max_val
    if b.param.has("axis"):
        pick = _largest if with_values else _positions
        return pick(b, x, axis_of(x, b.param.axis), count)
    x = reshape(b, x, [shape[0], merged(shape[1:])])
    y = _positions(b, x, 1, count)
    if with_values:
        y = b.Concat(y, _largest(b, x, 1, count), axis=1)
    return reshape(b, y, [shape[0], 1 + with_values, count, *[1] * len(shape[3:])])


def _largest(b: LayerBuilder, x: ir.Value, axis: int, count: int) -> ir.Value:
    return _top(b, x, axis, count)[0]


def _positions(b: LayerBuilder, x: ir.Value, axis: int, count: int) -> ir.Value:
    """Of equal elements Caffe puts the last first, and TopK the first."""
    if count == 1:
        return b.Cast(b.ArgMax(x, axis=axis, select_last_index=1), to=FLOAT)
    places = _top(b, b.op(x).flip(axis).value, axis, count)[1]
    return b.Cast(b.Sub(b.op(x).shape[axis] - 1, places), to=FLOAT)


def _top(b: LayerBuilder, x: ir.Value, axis: int, count: int) -> list[ir.Value]:
    size = shape_of(x)[axis]
    if is_batch(size):
        raise not_fixed([size])
    require(count and (isinstance(size, str) or count <= size), f"`top_k` is {count} of {size}.")
    return list(b.node("TopK", x, [count], outputs=2, axis=axis).outputs)
