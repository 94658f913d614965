"""Pools over regions of interest.

Where the number of samples in a bin depends on the regions, a Loop visits one sample of every bin
at a time, which takes little more memory than the result.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from irconv.graph.expr import BOOL, INT64, Expr, Ops, Size
from irconv.passes.lowering.rules import rule


class _Pixels:
    """Reads (region, row, column, channel) from the image that each region lies in."""

    def __init__(self, x: Expr, images: Expr) -> None:
        _, self.channels, height, self.width = x.shape
        self.table = x.move_axis(1, 3).reshape(-1, self.channels)
        self.first = (images.cast(INT64) * (height * self.width)).along(0, 3)

    def at(self, rows: Expr, columns: Expr) -> Expr:
        return self.table.take(self.first + (rows * self.width).unsqueeze(2) + columns.unsqueeze(1))


def _over_samples(
    counts: Sequence[Expr], start: Expr, step: Callable[[Expr, Expr, Expr], Expr]
) -> Expr:
    """Fold `step(so_far, row, column)` over as many rows and columns as the largest bin has."""
    op = start.op
    at_least_one = (op.concat([n.cast(INT64).reshape(-1), op.vector([1])], 0) for n in counts)
    rows, columns = (op.ReduceMax(n, keepdims=0) for n in at_least_one)
    body = op.subgraph(
        lambda index, going, so_far: [going, step(so_far, index // columns, index % columns)],
        ("sample", (), INT64),
        ("going", (), BOOL),
        ("so_far", start.dims, start.dtype),
    )
    return op.Loop(rows * columns, op.const(True, BOOL), start, body=body)


@dataclass(frozen=True)
class _Bins:
    """RoiAlign's bins along one axis. Tensors are (region, bin, sample) or broadcast to it."""

    starts: Expr
    length: Expr
    samples: Expr
    count: int
    size: Expr

    def corners(self, numbers: Expr) -> list[tuple[Expr, Expr]]:
        """The pixel before and after each of these samples, with weights: (region, sample)."""
        op, per_bin = self.starts.op, numbers.fixed_size(0) if numbers.rank else 1
        position = self.starts + (numbers + 0.5) * self.length / op.Max(self.samples, 1)
        position = position.reshape(-1, self.count * per_bin)
        is_near = ((position >= -1) & (position <= self.size)).cast(position.dtype)
        position = op.Clip(position, 0, self.size - 1)
        low = op.Floor(position)
        high, share = op.Min(low + 1, self.size - 1), position - low
        return [(low.cast(INT64), (1 - share) * is_near), (high.cast(INT64), share * is_near)]


@rule("RoiAlign")
def roi_align(
    op: Ops,
    x: Expr,
    rois: Expr,
    images: Expr,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Expr:
    """The maximum is taken over each corner's weighted pixel, as the standard's tests have it."""
    is_centred = coordinate_transformation_mode == "half_pixel"
    boxes = (rois.widened() * spatial_scale - (0.5 if is_centred else 0)).along(0, 4)
    pixels, dtype, axes = _Pixels(x.widened(), images), boxes.dtype, []
    for column, count, size in (1, output_height, x.shape[2]), (0, output_width, x.shape[3]):
        start = boxes.take(column, 1)
        extent = boxes.take(column + 2, 1) - start
        length = (extent if is_centred else op.Max(extent, 1)) / count
        samples = op.const(sampling_ratio, dtype) if sampling_ratio > 0 else op.Ceil(length)
        starts = start + op.arange(count, dtype).unsqueeze(1) * length
        axes.append(_Bins(starts, length, samples, count, op.const(size, dtype)))
    rows, columns = axes
    combine = op.Add if mode == "avg" else op.Max

    def read(row: Expr, column: Expr) -> Expr:
        terms = (
            pixels.at(i, j) * (a.unsqueeze(2) * b.unsqueeze(1)).unsqueeze(3)
            for (i, a), (j, b) in itertools.product(rows.corners(row), columns.corners(column))
        )
        return functools.reduce(combine, terms)

    if sampling_ratio > 0:
        numbers = op.arange(sampling_ratio, dtype)
        shape = (output_height, sampling_ratio, output_width, sampling_ratio, pixels.channels)
        values = read(numbers, numbers).reshape(-1, *shape)
        y = values.mean(2, 4) if mode == "avg" else op.ReduceMax(values, [2, 4], keepdims=0)
        return y.move_axis(3, 1).cast(x.dtype)

    def step(so_far: Expr, row: Expr, column: Expr) -> Expr:
        row, column = row.cast(dtype), column.cast(dtype)
        is_sample = (row < rows.samples) & (column < columns.samples)
        return op.Where(is_sample.unsqueeze(3), combine(so_far, read(row, column)), so_far)

    sizes = [rois.shape[0], output_height, output_width, pixels.channels]
    empty = op.full(sizes, 0 if mode == "avg" else -np.inf, dtype)
    y = _over_samples([rows.samples, columns.samples], empty, step)
    taken = (op.Max(rows.samples, 0) * op.Max(columns.samples, 0)).unsqueeze(3)
    y = y / op.Max(taken, 1) if mode == "avg" else op.Where(taken > 0, y, 0)
    return y.move_axis(3, 1).cast(x.dtype)


@rule("MaxRoiPool")
def max_roi_pool(
    op: Ops, x: Expr, rois: Expr, *, pooled_shape: list[int], spatial_scale: float
) -> Expr:
    scaled = rois.widened().slice(1, 1) * spatial_scale
    x1, y1, x2, y2 = (op.Sign(scaled) * op.Floor(op.Abs(scaled) + 0.5)).split(4, 1)
    top, bottom = _bin_edges(y1, y2, pooled_shape[0], x.shape[2])
    left, right = _bin_edges(x1, x2, pooled_shape[1], x.shape[3])
    last_row, last_column = op.Max(bottom - 1, 0), op.Max(right - 1, 0)
    pixels = _Pixels(x, rois.take(0, 1))

    def step(so_far: Expr, row: Expr, column: Expr) -> Expr:
        rows, columns = op.Min(top + row, last_row), op.Min(left + column, last_column)
        return op.Max(so_far, pixels.at(rows, columns))

    lowest = op.full([rois.shape[0], *pooled_shape, pixels.channels], -np.inf, x.dtype)
    y = _over_samples([bottom - top, right - left], lowest, step)
    has_pixels = (bottom > top).unsqueeze(2, 3) & (right > left).unsqueeze(1, 3)
    return op.Where(has_pixels, y, 0).move_axis(3, 1)


def _bin_edges(first: Expr, last: Expr, count: int, size: Size) -> tuple[Expr, Expr]:
    op = first.op
    length, bins = op.Max(last - first + 1, 1) / count, op.arange(count, first.dtype)
    start, end = op.Floor(bins * length) + first, op.Ceil((bins + 1) * length) + first
    return op.Clip(start.cast(INT64), 0, size), op.Clip(end.cast(INT64), 0, size)
