"""Pools and MaxUnpool."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from irconv.graph.expr import FLOAT, Expr, Ops, product, total, unrolled
from irconv.graph.window import Window
from irconv.passes.lowering.padding import Margins, pad
from irconv.passes.lowering.rules import NodeOps, Outputs, rule
from irconv.passes.lowering.windows import (
    UNPADDED,
    as_pads,
    declared_margins,
    fits_pool,
    flat_taps,
    is_padded,
    reached_margins,
    taps,
    window_of,
)

_PLAIN: dict[str, Any] = {**UNPADDED, "ceil_mode": None}


@rule("MaxPool")
def pool_as_floats(op: NodeOps, x: Expr, **_: Any) -> Outputs:
    if x.dtype.is_floating_point():
        return None
    y, *indices = op.again(x.cast(FLOAT))  # exact: the integers have 8 bits
    return [y.cast(x.dtype), *indices]


@rule("MaxPool")
def max_pool_indices(op: NodeOps, x: Expr, *, storage_order: int, **_: Any) -> Outputs:
    if len(op.node.outputs) == 1:
        return None
    (y,) = op.again(x, outputs=1, storage_order=None)
    if not op.wants(1):
        return y
    window, margins = window_of(op), declared_margins(op, x)
    (batch, channels, *sizes), counts = x.shape, y.shape[2:]
    positions = []
    for index, (size, dilation) in enumerate(zip(sizes, window.dilations, strict=True)):
        position = taps(op, window, index, counts[index], margins[index + 2][0])
        # A tap in the padding repeats the nearest one in the image, so the first maximum stays.
        first, last = position % dilation, size - 1 - (size - 1 - position) % dilation
        positions.append(op.Min(op.Max(position, first), last))

    rows = [product(sizes[index + 1 :]) for index in range(len(sizes))]
    columns = [product(sizes[:index]) for index in range(len(sizes))]
    area, count, kernel = product(sizes), product(counts), math.prod(window.kernel)
    read = flat_taps(positions, rows).reshape(count, kernel)
    best = op.ArgMax(x.reshape(batch, channels, area).take(read, 2), axis=3, keepdims=0)
    named = flat_taps(positions, columns) if storage_order else read
    indices = named.reshape(-1).take(best + op.arange(count) * kernel)
    planes = (op.arange(batch * channels) * area).reshape(batch, channels, 1)
    return [y, (indices + planes).reshape(batch, channels, *counts)]


@rule("AveragePool")
def counted_padding(op: NodeOps, x: Expr, *, count_include_pad: int, **_: Any) -> Outputs:
    """Padding counts towards the divisor, but what `ceil_mode` adds beyond it does not."""
    if not count_include_pad:
        return None
    declared, reached = declared_margins(op, x), reached_margins(op, x)
    beyond = [0] * len(declared) * 2
    if (pads := as_pads(declared)) and (reach := as_pads(reached)):
        beyond = [far - near for far, near in zip(reach, pads, strict=True)]
    x = pad(x, declared)
    if not fits_pool(window_of(op), beyond):
        return _mean_of_pixels(op, x, {axis: (0, beyond[axis - x.rank]) for axis in declared})
    changes = {"pads": beyond if any(beyond) else None, "count_include_pad": None}
    return op.again(x, **_PLAIN | changes)


@rule("MaxPool", "AveragePool")
def round_down(op: NodeOps, x: Expr, *, ceil_mode: int, **_: Any) -> Outputs:
    pads = as_pads(reached_margins(op, x))
    if not ceil_mode or pads is None or not fits_pool(window_of(op), pads):
        return None
    return op.again(x, **_PLAIN | {"pads": pads})


@rule("MaxPool")
def pad_with_lowest(op: NodeOps, x: Expr, **_: Any) -> Outputs:
    margins = reached_margins(op, x)
    return op.again(pad(x, margins, -np.inf), **_PLAIN) if is_padded(margins) else None


@rule("AveragePool")
def uncounted_padding(op: NodeOps, x: Expr, **_: Any) -> Outputs:
    margins = reached_margins(op, x)
    return _mean_of_pixels(op, x, margins) if is_padded(margins) else None


def _mean_of_pixels(op: NodeOps, x: Expr, margins: Margins) -> Expr:
    """The mean with zeros for padding, over the share of each window that is no padding."""
    ones = op.full([1, 1, *x.shape[2:]], 1, x.dtype)
    mean, share = (
        op.again(pad(image, margins), count_include_pad=None, **_PLAIN)[0] for image in (x, ones)
    )
    return mean / share


@rule("MaxPool", "AveragePool")
def combined_slices(op: NodeOps, x: Expr, **_: Any) -> Outputs:
    """A dilated or 3-D pool without padding, an axis at a time: a strided slice for each tap."""
    window = window_of(op)
    if max(window.dilations) == 1 and x.rank < 5:
        return None
    for axis, (kernel, stride, dilation) in enumerate(
        zip(window.kernel, window.strides, window.dilations, strict=True), 2
    ):
        ends = [(tap + 1 - kernel) * dilation or None for tap in unrolled(kernel)]
        parts = [x.slice(axis, tap * dilation, end, stride) for tap, end in enumerate(ends)]
        x = functools.reduce(op.Max, parts) if op.node.op_type == "MaxPool" else total(parts)
    return x if op.node.op_type == "MaxPool" else x / math.prod(window.kernel)


@rule("LpPool")
def lp_pool(op: NodeOps, x: Expr, *, p: int, **_: Any) -> Expr:
    window = window_of(op)
    mean = op.AveragePool(
        pad(_power(x, p), reached_margins(op, x)),
        kernel_shape=window.kernel,
        strides=window.strides,
        dilations=window.dilations,
    )
    return (mean * math.prod(window.kernel)) ** (1 / p)


@rule("GlobalLpPool")
def global_lp_pool(op: Ops, x: Expr, *, p: int) -> Expr:
    return _power(x, p).sum(*range(2, x.rank), keepdims=True) ** (1 / p)


def _power(x: Expr, p: int) -> Expr:
    return (x.op.Abs(x) if p % 2 else x) ** p


@rule("GlobalAveragePool")
def global_average_pool(op: Ops, x: Expr) -> Expr:
    return op.ReduceMean(x, range(2, x.rank))


@rule("GlobalMaxPool")
def global_max_pool(op: Ops, x: Expr) -> Expr:
    return op.ReduceMax(x, range(2, x.rank))


@rule("MaxUnpool")
def max_unpool(
    op: Ops,
    x: Expr,
    indices: Expr,
    output_shape: Expr | None = None,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
) -> Expr:
    window = Window.of(kernel_shape, strides, pads=pads)
    axes = zip(x.shape[2:], window.strides, window.kernel, window.before, window.after, strict=True)
    sizes = [(size - 1) * stride + (kernel - a - b) for size, stride, kernel, a, b in axes]
    shape = [*x.shape[:2], *(sizes if output_shape is None else output_shape.sizes()[2:])]
    zeros = op.full([product(shape)], 0, x.dtype)
    return op.ScatterElements(zeros, indices.reshape(-1), x.reshape(-1)).reshape(*shape)
