"""Functions that rearrange, join, split and fill tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from irconv.graph.expr import END, Expr

from ..arguments import Count, Ints, Margin, Margins
from ..builder import (
    MAX_RESULTS,
    MAX_TABLE,
    LayerBuilder,
    Type,
    Value,
    at_most,
    axes_of,
    axis_of,
    data_type,
    listed,
    rank_of,
    shape_of,
    size_of,
)
from ..table import UnknownError, op

_Sizes = Value | int | Sequence[Value | int]


def _shape(b: LayerBuilder, shape: _Sizes) -> Value:
    return b.tensor(shape if isinstance(shape, Value) else listed(shape), Type.INT64)


@op("Reshape")
def reshape(b: LayerBuilder, x: Any, newshape: _Sizes) -> Value:
    return b.Reshape(b.tensor(x), _shape(b, newshape))


@op("Ravel")
def ravel(b: LayerBuilder, x: Value) -> Value:
    return b.Reshape(x, [-1])


@op("Size")
def size(b: LayerBuilder, x: Value) -> Value:
    return b.Cast(b.Size(x), to=Type.INT32)


@op("ExpandDims")
def expand_dims(b: LayerBuilder, x: Value, axis: Ints) -> Value:
    return b.Unsqueeze(x, listed(axis))


@op("Squeeze")
def squeeze(b: LayerBuilder, x: Value, axis: Ints | None = None) -> Value:
    if axis is None:
        return b.Squeeze(x, [a for a, size in enumerate(shape_of(x)) if size == 1] or None)
    return b.Squeeze(x, listed(axis))


@op("Transpose")
def transpose(b: LayerBuilder, x: Value, axes: Sequence[int] | None = None) -> Expr:
    perm = range(rank_of(x))[::-1] if axes is None else axes_of(x, listed(axes, rank_of(x)))
    return b.op(x).transpose(*perm)


@op("Swapaxes")
def swapaxes(b: LayerBuilder, x: Value, axis1: int, axis2: int) -> Expr:
    perm, first, second = list(range(rank_of(x))), axis_of(x, axis1), axis_of(x, axis2)
    perm[first], perm[second] = second, first
    return b.op(x).transpose(*perm)


@op("Moveaxis")
def moveaxis(b: LayerBuilder, x: Value, source: Ints, destination: Ints) -> Expr:
    sources = axes_of(x, source)
    destinations = listed(axes_of(x, destination), len(sources))
    perm = [axis for axis in range(rank_of(x)) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        perm.insert(place, axis)
    return b.op(x).transpose(*perm)


@op("Flip")
def flip(b: LayerBuilder, x: Value, axis: Ints | None = None) -> Expr:
    return b.op(x).flip(*(range(rank_of(x)) if axis is None else listed(axis)))


@op("Roll")
def roll(b: LayerBuilder, x: Value, shift: Ints, axis: Ints | None = None) -> Value:
    if axis is None:
        return b.Reshape(roll(b, b.Reshape(x, [-1]), shift, 0), b.Shape(x))
    for each, steps in zip(listed(axis), listed(shift, len(listed(axis))), strict=True):
        if cut := -steps % (size_of(x, each) or 1):
            x = b.Concat(b.op(x).slice(each, cut), b.op(x).slice(each, 0, cut), axis=each)
    return x


@op("Concatenate")
def concatenate(b: LayerBuilder, xs: Sequence[Any], axis: int = 0) -> Value:
    return b.Concat(*b.promoted(*listed(xs)), axis=axis)


@op("Stack")
def stack(b: LayerBuilder, x: Sequence[Any], axis: int = 0) -> Expr:
    return b.op.stack([*map(b.op, b.promoted(*listed(x)))], axis)


@op("Split")
def split(
    b: LayerBuilder, x: Value, indices_or_sections: Count | Sequence[int], axis: int = 0
) -> list[Value]:
    if isinstance(count := indices_or_sections, int):
        at_most(MAX_RESULTS, count, "results")
        return list(b.node("Split", x, outputs=count, num_outputs=count, axis=axis).outputs)
    cuts = itertools.pairwise([0, *listed(indices_or_sections), END])
    return [b.Slice(x, [start], [end], [axis]) for start, end in cuts]


@op("Unstack", ignores="num")
def unstack(b: LayerBuilder, x: Value, *, axis: int = 0) -> list[Value]:
    count = at_most(MAX_RESULTS, size_of(x, axis), "results")
    return [b.Gather(x, index, axis=axis) for index in range(count)]


@op("Tile")
def tile(b: LayerBuilder, x: Any, repeats: _Sizes) -> Value:
    x, counts = b.tensor(x), _shape(b, repeats)
    if (missing := size_of(counts, 0) - rank_of(x)) > 0:
        x = b.Unsqueeze(x, list(range(missing)))
    return b.Tile(x, b.op.Concat([1] * -missing, counts, axis=0) if missing < 0 else counts)


@op("Repeat")
def repeat(
    b: LayerBuilder, x: Value, repeats: Margin | Sequence[Margin], axis: int | None = None
) -> Value:
    x, axis = (b.Reshape(x, [-1]), 0) if axis is None else (x, axis_of(x, axis))
    if not isinstance(repeats, int) and len(repeats) == 1:
        [repeats] = repeats
    if not isinstance(repeats, int):
        at_most(MAX_TABLE, sum(listed(repeats, size_of(x, axis))), "elements")
        return b.Gather(x, np.repeat(np.arange(len(repeats)), repeats), axis=axis)
    counts = [repeats if each == axis + 1 else 1 for each in range(rank_of(x) + 1)]
    sizes = [size * repeats if each == axis else size for each, size in enumerate(b.op(x).shape)]
    return b.Reshape(b.Tile(b.Unsqueeze(x, [axis + 1]), counts), b.op.vector(sizes))


@op("BroadcastTo")
def broadcast_to(b: LayerBuilder, x: Any, shape: _Sizes) -> Value:
    return b.Expand(b.tensor(x), _shape(b, shape))


@op("Pad")
def pad(
    b: LayerBuilder,
    x: Value,
    constant_values: Any = None,
    *,
    pad_width: Margins,
    mode: str = "constant",
) -> Value:
    try:
        margins = np.broadcast_to(np.array(pad_width, np.int64), (rank_of(x), 2))
    except ValueError:
        raise UnknownError("its margins do not suit the axes of its input") from None
    if (mode := mode.lower()) not in ("constant", "reflect", "symmetric", "edge", "wrap"):
        raise UnknownError(f"irconv does not know the mode {mode}")
    if mode == "symmetric":
        for axis in np.flatnonzero(margins.any(1)).tolist():
            at_most(MAX_TABLE, size_of(x, axis) + int(margins[axis].sum()), "elements")
            places = np.pad(np.arange(size_of(x, axis)), margins[axis], "symmetric")
            x = b.Gather(x, places, axis=axis)
        return x
    is_zero = constant_values is None or (np.isscalar(constant_values) and constant_values == 0)
    value = None if is_zero else b.tensor(constant_values, x.dtype)
    return b.Pad(x, margins.T.ravel().tolist(), value, mode=mode)


@op("FullLike")
def full_like(b: LayerBuilder, x: Value, fill_value: Any, dtype: str | None = None) -> Value:
    return b.Expand(b.tensor(fill_value, data_type(dtype) if dtype else x.dtype), b.Shape(x))


@op("OnesLike ZerosLike")
def ones_or_zeros(b: LayerBuilder, x: Value, dtype: str | None = None, *, kind: str) -> Value:
    return full_like(b, x, int(kind == "OnesLike"), dtype)


@op("Tril Triu")
def triangle(b: LayerBuilder, x: Value, k: Value | int = 0, *, kind: str) -> Value:
    return b.Trilu(x, b.tensor(k, Type.INT64), upper=int(kind == "Triu"))


@op("DepthToSpace SpaceToDepth")
def blocks(
    b: LayerBuilder, x: Value, block_size: Count, data_format: str = "channels_last", *, kind: str
) -> Value:
    if data_format not in ("channels_last", "NHWC"):
        raise UnknownError("it is channels-first")
    y = b.node(kind, b.channels_first(x, None), blocksize=block_size).outputs[0]
    return b.restored(y, None)
