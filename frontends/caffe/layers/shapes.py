"""Layers that only move elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError
from irconv.graph.allowance import reserve
from irconv.graph.dims import Dim, anonymous, is_static, product, quotient, set_dims

from ..builder import LayerBuilder
from ..registry import register_layer
from .sizes import (
    axis_of,
    fixed,
    is_batch,
    merged,
    not_fixed,
    require,
    require_same,
    reshape,
    shape_of,
    shown,
)


@register_layer("Split")
def split(b: LayerBuilder, x: ir.Value) -> list[ir.Value]:
    return [x] * len(b.source.tops)


@register_layer("Silence")
def silence(b: LayerBuilder, *bottoms: ir.Value) -> list[ir.Value]:
    return []


@register_layer("Flatten", "flatten_param")
def flatten(b: LayerBuilder, x: ir.Value) -> ir.Value:
    shape, start, stop = shape_of(x), axis_of(x, b.param.axis), axis_of(x, b.param.end_axis) + 1
    require(start <= stop, "`end_axis` comes before `axis`.")
    return reshape(b, x, [*shape[:start], merged(shape[start:stop]), *shape[stop:]])


@register_layer("Reshape", "reshape_param")
def reshape_layer(b: LayerBuilder, x: ir.Value) -> ir.Value:
    shape, wanted = shape_of(x), b.param.shape.dim
    start = b.param.axis if b.param.axis >= 0 else len(shape) + b.param.axis + 1
    stop = len(shape) if b.param.num_axes == -1 else start + b.param.num_axes
    complaint = f"it cannot reshape {shown(shape)} with {wanted} from axis {start} on."
    require(0 <= start <= stop <= len(shape) and 0 not in wanted[len(shape) - start :], complaint)
    require(wanted.count(-1) <= 1 and min(wanted, default=0) >= -1, complaint)
    if start == 0 < stop and wanted and wanted[0] > 0 and is_batch(shape[0]):
        raise not_fixed(shape[:1])  # `dim: 1 dim: -1` would run a batch's images into one
    middle: list[Dim] = [size or shape[start + axis] for axis, size in enumerate(wanted)]
    sizes = [*shape[:start], *middle, *shape[stop:]]
    if -1 in sizes:
        rest = quotient(product(shape), product(size for size in sizes if size != -1))
        require(rest or not all(isinstance(n, int) or is_batch(n) for n in shape), complaint)
        sizes[sizes.index(-1)] = rest or anonymous()
    elif product(sizes) != product(shape):
        raise InputError(complaint) if is_static(shape) else not_fixed(shape)
    return reshape(b, x, sizes)


@register_layer("Concat", "concat_param")
def concat(b: LayerBuilder, x: ir.Value, *more: ir.Value) -> ir.Value:
    axis = axis_of(x, b.param.concat_dim if b.param.has("concat_dim") else b.param.axis)
    shapes = [shape_of(value, len(shape_of(x))) for value in (x, *more)]
    for shape in shapes[1:]:
        require_same(_without(shapes[0], axis), _without(shape, axis))
    sizes = [shape[axis] for shape in shapes]
    y = b.Concat(x, *more, axis=axis) if more else x
    if any(map(is_batch, sizes)):
        if len(set(sizes)) > 1:
            raise not_fixed(sizes)
        set_dims(y, [*shapes[0][:axis], product([len(sizes), sizes[0]]), *shapes[0][axis + 1 :]])
    return y


@register_layer("Slice", "slice_param")
def slice_layer(b: LayerBuilder, x: ir.Value) -> Sequence[ir.Value]:
    axis = axis_of(x, b.param.slice_dim if b.param.has("slice_dim") else b.param.axis)
    count, points = len(b.source.tops), b.param.slice_point
    if count == 1 and not points:
        return [x]
    [size] = fixed([shape_of(x)[axis]])
    if not points:
        require(count and size % count == 0, f"an axis of {size} has no {count} equal parts.")
        points = range(size // count, size, size // count)
    sizes = [stop - start for start, stop in itertools.pairwise([0, *points, size])]
    require(min(sizes) > 0, f"its `slice_point` values must rise, and stay under {size}.")
    return b.node("Split", x, sizes, outputs=len(sizes), axis=axis).outputs


@register_layer("Crop", "crop_param")
def crop(b: LayerBuilder, x: ir.Value, like: ir.Value) -> ir.Value:
    shape, first = shape_of(x), axis_of(x, b.param.axis)
    wanted, count = shape_of(like, len(shape)), len(shape) - first
    offsets = b.param.offset or [0]
    require(len(offsets) in (1, count), f"it has {len(offsets)} offsets for {count} axes.")
    starts = dict(enumerate(offsets * count if len(offsets) == 1 else offsets, first))
    starts = {axis: start for axis, start in starts.items() if start or shape[axis] != wanted[axis]}
    for axis, start in starts.items():
        if is_static(pair := [shape[axis], wanted[axis]]) or any(map(is_batch, pair)):
            available, needed = fixed(pair)
            require(
                start + needed <= available, f"{shown(wanted)} at {offsets} leaves {shown(shape)}."
            )
    if not starts:
        return x
    sizes = b.op(like).shape
    ends = b.op.vector(sizes[axis] + start for axis, start in starts.items())
    return b.Slice(x, [*starts.values()], ends, list(starts))


@register_layer("Tile", "tile_param")
def tile(b: LayerBuilder, x: ir.Value) -> ir.Value:
    require(b.param.tiles > 0, "it needs a positive `tiles`.")
    repeats = [1] * len(shape_of(x))
    repeats[axis_of(x, b.param.axis)] = b.param.tiles
    return b.Tile(x, repeats)


@register_layer("Permute", "permute_param")
def permute(b: LayerBuilder, x: ir.Value) -> ir.Value:
    axes = list(range(len(shape_of(x, at_least=1))))
    order = b.param.order + [axis for axis in axes if axis not in b.param.order]
    require(sorted(order) == axes, f"{b.param.order} is no order of {len(axes)} axes.")
    return b.Transpose(x, perm=order)


@register_layer("ShuffleChannel", "shuffle_channel_param")
def shuffle_channel(b: LayerBuilder, x: ir.Value) -> ir.Value:
    [channels], group = fixed(shape_of(x, at_least=2)[1:2]), b.param.group
    require(group and channels % group == 0, f"{channels} channels make no {group} equal groups.")
    reserve(b.model, channels)
    return b.Gather(x, np.arange(channels).reshape(group, -1).T.ravel(), axis=1)


@register_layer("BatchReindex")
def batch_reindex(b: LayerBuilder, x: ir.Value, indices: ir.Value) -> ir.Value:
    shape_of(indices, 1)
    return b.Gather(x, b.Cast(indices, to=ir.DataType.INT64), axis=0)


@register_layer("Filter")
def filter_layer(b: LayerBuilder, x: ir.Value, *more: ir.Value) -> list[ir.Value]:
    require(more, "it needs a last bottom that says which items to keep.")
    bottoms, selector = [x, *more[:-1]], more[-1]
    items, *rest = shape_of(selector, at_least=1)
    require(merged(rest) == 1, "its last bottom must hold one number for each item.")
    for value in bottoms:
        require_same(shape_of(value)[:1], [items])
    is_kept = b.Not(b.Equal(reshape(b, selector, [items]), 0))
    kept = b.Reshape(b.NonZero(is_kept), [-1])
    return [b.Gather(value, kept, axis=0) for value in bottoms]


def _without(shape: Sequence[Dim], axis: int) -> list[Dim]:
    return [*shape[:axis], *shape[axis + 1 :]]
