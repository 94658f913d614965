"""Pools whose windows differ in size, and averages with a divisor of their own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.expr import INT64, Expr, Ops, Size

from .table import Sizes, aten, output_sizes, translates

_RANKS = (1, 2, 3)


def _is_local(_x: object, sizes: Sizes) -> bool:
    return not isinstance(sizes, list) or any(size != 1 for size in sizes)


def _adaptive_average(b: Builder, x: ir.Value, sizes: Sizes) -> ir.Value:
    image = Ops(b)(x)
    op, news = image.op, output_sizes(image.op, sizes)
    if (pooled := _regular_pool("AveragePool", image, news)) is not None:
        return pooled.value
    y = image.widened()
    for axis, new in enumerate(news, image.rank - len(news)):
        if new != image.dims[axis]:
            places, last = _windows(op, image.shape[axis], new)
            is_inside = (places <= last).along(axis, y.rank + 1)
            total = op.Where(is_inside, y.take(op.Min(places, last), axis), 0).sum(axis)
            y = total / (last + 1 - places.take(0)).cast(y.dtype).along(axis, y.rank)
    return y.cast(image.dtype).value


@translates(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def adaptive_average(b: Builder, x: ir.Value, sizes: Sizes) -> ir.Value:
    return _adaptive_average(b, x, sizes)


@translates(
    *(getattr(aten, f"adaptive_avg_pool{rank}d").default for rank in _RANKS),
    script_only=True,
    when=_is_local,
)
def scripted_adaptive_average(b: Builder, x: ir.Value, sizes: Sizes) -> ir.Value:
    return _adaptive_average(b, x, sizes)


@translates(*(getattr(aten, f"adaptive_max_pool{rank}d").default for rank in _RANKS), results=2)
def adaptive_max(b: Builder, x: ir.Value, sizes: Sizes) -> Sequence[ir.Value]:
    """The maxima and their places. Taking the last axis first finds the first of equal ones."""
    y = image = Ops(b)(x)
    op, news = image.op, output_sizes(image.op, sizes)
    first = image.rank - len(news)
    found: Expr | None = None
    stride: Size = 1
    for axis in reversed(range(first, image.rank)):
        places = op.Min(*_windows(op, image.shape[axis], news[axis - first]))
        windows = y.take(places, axis)
        steps = (places * stride).along(axis, windows.rank)
        steps = (
            op.Expand(steps, op.Shape(windows))
            if found is None
            else (steps + found.take(places, axis))
        )
        found = op.GatherElements(steps, op.ArgMax(windows, axis=axis), axis=axis).squeeze(axis)
        y, stride = op.ReduceMax(windows, [axis], keepdims=0), stride * image.shape[axis]
    assert found is not None
    if all(new == 1 for new in news):
        y = op.ReduceMax(image, range(first, image.rank))
    elif (pooled := _regular_pool("MaxPool", image, news)) is not None:
        y = pooled
    return y.value, found.value


def _windows(op: Ops, old: Size, new: Size) -> tuple[Expr, Expr]:
    """For each window a column of places, as long as the widest needs; and its last place."""
    steps = op.arange(new)
    first, last = steps * old // new, ((steps + 1) * old - 1) // new
    if first.known is not None and last.known is not None:
        width: Size = int((last.known - first.known).max()) + 1
    else:
        width = op.ReduceMax(last - first, keepdims=0) + 1
    return op.arange(width).unsqueeze(1) + first, last


def _regular_pool(op_type: str, x: Expr, news: Sequence[Size]) -> Expr | None:
    """An ordinary pool, if the windows are of one size and evenly spaced."""
    kernel, strides = [], []
    for old, new in zip(x.dims[-len(news) :], news, strict=True):
        if not isinstance(old, int) or not isinstance(new, int):
            return None
        places, last = _windows(x.op, old, new)
        if places.known is None:
            return None
        steps = {*np.diff(places.known[0]).tolist()} or {old}
        if len(steps) > 1 or 0 in steps or (places.known[-1] != last.known).any():
            return None
        kernel.append(len(places.known))
        strides.append(steps.pop())
    return _pool(op_type, x, kernel, strides=strides)


def _pool(op_type: str, x: Expr, kernel: Sequence[int], **attributes: Any) -> Expr:
    lacking = range(len(kernel) + 2 - x.rank)  # the batch
    [y] = x.op.emit(op_type, x.unsqueeze(*lacking), kernel_shape=kernel, **attributes)
    return y.squeeze(*lacking)


@translates(aten.avg_pool2d.default, when=lambda *args: args[6] is not None)
def avg_pool2d(b: Builder, x: ir.Value, *arguments: Any) -> ir.Value:
    return _pool_with_divisor(Ops(b)(x), 2, *arguments).value


@translates(aten.avg_pool3d.default, when=lambda *args: args[6] is not None)
def avg_pool3d(b: Builder, x: ir.Value, *arguments: Any) -> ir.Value:
    return _pool_with_divisor(Ops(b)(x), 3, *arguments).value


def _pool_with_divisor(
    x: Expr,
    axes: int,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    ceil_mode: bool,
    _includes_pads: bool,
    divisor: int,
) -> Expr:
    """The exporters ignore `divisor_override`."""
    kernel, strides, pads = (
        np.broadcast_to(numbers, axes).tolist() for numbers in (kernel, strides or kernel, pads)
    )
    if ceil_mode:  # zeros fill the last window, which must start within the image
        extra: list[Size] = [0] * (2 * x.rank - axes)
        for size, width, stride, pad in zip(x.shape[-axes:], kernel, strides, pads, strict=True):
            reach = x.op.const(size + 2 * pad - width, INT64)
            start = x.op.Min(reach + (stride - 1), size + pad - 1) // stride * stride
            extra += x.op.Max(start - reach, 0).sizes()
        x = x.op.Pad(x, extra)
    mean = _pool(
        "AveragePool", x, kernel, strides=strides, pads=[*pads, *pads], count_include_pad=1
    )
    return mean * (math.prod(kernel) / divisor)
