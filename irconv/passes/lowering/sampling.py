"""Read an image between its pixels: GridSample and DeformConv. And AffineGrid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irconv.graph.expr import INT64, Expr, Ops, Size, larger, product, total
from irconv.passes.lowering.resize import cubic_weight
from irconv.passes.lowering.rules import NodeOps, rule
from irconv.passes.lowering.windows import taps, window_of

_Taps = tuple[Expr, Expr]
"""The indices along one axis that each point reads, and their weights: (batch, points, taps)."""


def _neighbours(position: Expr, mode: str) -> _Taps:
    op, position = position.op, position.unsqueeze(2)
    if mode == "nearest":
        return op.Round(position).cast(INT64), op.const(np.ones((1, 1, 1)), position.dtype)
    steps = op.const([0, 1] if mode == "linear" else [-1, 0, 1, 2], position.dtype)
    pixels = op.Floor(position) + steps
    distance = op.Abs(pixels - position)
    return pixels.cast(INT64), 1 - distance if mode == "linear" else cubic_weight(distance, -0.75)


def _inside(neighbours: _Taps, size: Size, padding: str, align_corners: int = 0) -> _Taps:
    indices, weights = neighbours
    op = indices.op
    if padding == "reflection":
        period = 2 * (size - align_corners)
        indices = indices % larger(period, 1)
        return op.Min(indices, period - (1 - align_corners) - indices), weights
    clipped = op.Clip(indices, 0, size - 1)
    if padding == "zeros":
        weights = op.Where(op.Equal(clipped, indices), weights, 0)
    return clipped, weights


def _sample(image: Expr, axes: Sequence[_Taps]) -> Expr:
    """(batch, channels, *sizes) read at some points, as (batch, points, channels)."""
    op, (batch, channels, *sizes) = image.op, image.shape
    pixels = image.reshape(batch, channels, product(sizes)).move_axis(1, 2)
    indices, weights = axes[0]
    for size, (more, factors) in zip(sizes[1:], axes[1:], strict=True):
        count = indices.fixed_size(2) * more.fixed_size(2)
        indices = op.Reshape((indices * size).unsqueeze(3) + more.unsqueeze(2), [0, 0, count])
        weights = op.Reshape(weights.unsqueeze(3) * factors.unsqueeze(2), [0, 0, count])
    values = op.GatherND(pixels, indices.unsqueeze(3), batch_dims=1)
    return (values * weights.cast(image.dtype).unsqueeze(3)).sum(2)


@rule("GridSample")
def grid_sample(
    op: Ops, x: Expr, grid: Expr, *, mode: str, padding_mode: str, align_corners: int
) -> Expr | None:
    if not x.dtype.is_floating_point():
        return None
    (batch, channels, *sizes), counts = x.shape, grid.shape[1:-1]
    points = grid.widened().reshape(grid.shape[0], product(counts), len(sizes))
    axes = []
    for index, size in enumerate(sizes):
        unit, length = points.take(len(sizes) - 1 - index, 2) + 1, op.const(size, points.dtype)
        position = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
        axes.append(_inside(_neighbours(position, mode), size, padding_mode, align_corners))
    return _sample(x, axes).move_axis(2, 1).reshape(batch, channels, *counts)


@rule("DeformConv")
def deform_conv(
    op: NodeOps,
    x: Expr,
    w: Expr,
    offset: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    *,
    group: int,
    offset_group: int,
    **_: Any,
) -> Expr:
    """Sample what each tap reads; then the kernel is a 1x1 convolution over those samples."""
    window, sizes, counts = window_of(op), x.shape[2:], offset.shape[2:]
    rank, kernel, area = len(sizes), math.prod(window.kernel), product(counts)
    channels = w.fixed_size(1) * group
    shifts = offset.widened().reshape(-1, kernel, rank, area)
    axes = []
    for index, size in enumerate(sizes):
        regular = taps(op, window, index, counts[index], window.before[index]).transpose(1, 0)
        regular = regular.unsqueeze(*(axis for axis in range(2 * rank) if axis % rank != index))
        regular = op.Expand(regular, [*window.kernel, *counts]).reshape(kernel, area)
        position = (shifts.take(index, 2) + regular.cast(shifts.dtype)).reshape(-1, kernel * area)
        axes.append(_inside(_neighbours(position, "linear"), size, "zeros"))
    samples = _sample(x.reshape(-1, channels // offset_group, *sizes), axes)
    if mask is not None:
        samples = samples * mask.reshape(-1, kernel * area, 1)
    columns = samples.move_axis(2, 1).reshape(-1, channels * kernel, *counts)
    return op.Conv(columns, w.reshape(w.fixed_size(0), -1, *[1] * rank), bias, group=group)


@rule("AffineGrid")
def affine_grid(op: Ops, theta: Expr, size: Expr, *, align_corners: int) -> Expr:
    sizes, wide = size.sizes()[2:], theta.widened()
    rank = len(sizes)
    columns = wide.unsqueeze(*range(1, rank + 1))  # (batch, 1, ..., coordinate, term)
    terms = [columns.take(rank, -1)]
    for index, count in enumerate(sizes):
        pixel, length = op.arange(count, wide.dtype), op.const(count, wide.dtype)
        if align_corners:  # counted from the end, where onnxruntime puts a lone pixel
            unit = 1 - (length - 1 - pixel) * 2 / op.Max(length - 1, 1)
        else:
            unit = (pixel * 2 + 1) / length - 1
        terms.append(columns.take(rank - 1 - index, -1) * unit.along(index + 1, rank + 2))
    return total(terms).cast(theta.dtype)
