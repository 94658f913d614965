"""Functions that rearrange, join, split and fill tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..builder import END, LayerBuilder, Type, Value, data_type, listed, rank_of, shape_of, size_of
from ..table import UnknownError, op


def _shape(b: LayerBuilder, shape: Any) -> Value:
    return b.tensor(shape if isinstance(shape, Value) else listed(shape), Type.INT64)


@op("Reshape")
def reshape(b: LayerBuilder, x: Any, newshape: Any) -> Value:
    if not isinstance(newshape, Value) and any(size is None for size in listed(newshape)):
        raise UnknownError("a size is None")
    return b.Reshape(b.tensor(x), _shape(b, newshape))


@op("Ravel")
def ravel(b: LayerBuilder, x: Value) -> Value:
    return b.Reshape(x, [-1])


@op("Size")
def size(b: LayerBuilder, x: Value) -> Value:
    return b.Cast(b.Size(x), to=Type.INT32)


@op("ExpandDims")
def expand_dims(b: LayerBuilder, x: Value, axis: Any) -> Value:
    return b.Unsqueeze(x, listed(axis))


@op("Squeeze")
def squeeze(b: LayerBuilder, x: Value, axis: Any = None) -> Value:
    if axis is None:
        return b.Squeeze(x, [a for a, size in enumerate(shape_of(x)) if size == 1] or None)
    return b.Squeeze(x, listed(axis))


@op("Transpose")
def transpose(b: LayerBuilder, x: Value, axes: Sequence[int] | None = None) -> Value:
    count = rank_of(x)
    return b.permuted(x, range(count)[::-1] if axes is None else [a % count for a in listed(axes)])


@op("Swapaxes")
def swapaxes(b: LayerBuilder, x: Value, axis1: int, axis2: int) -> Value:
    perm = list(range(rank_of(x)))
    perm[axis1], perm[axis2] = perm[axis2], perm[axis1]
    return b.permuted(x, perm)


@op("Moveaxis")
def moveaxis(b: LayerBuilder, x: Value, source: Any, destination: Any) -> Value:
    numbered = np.empty(range(rank_of(x)))  # each axis is as long as its number
    return b.permuted(x, np.moveaxis(numbered, source, destination).shape)


@op("Flip")
def flip(b: LayerBuilder, x: Value, axis: Any = None) -> Value:
    return b.flipped(x, range(rank_of(x)) if axis is None else listed(axis))


@op("Roll")
def roll(b: LayerBuilder, x: Value, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return b.Reshape(roll(b, b.Reshape(x, [-1]), shift, 0), b.Shape(x))
    for each, steps in zip(listed(axis), listed(shift, len(listed(axis))), strict=True):
        if cut := -steps % size_of(x, each):
            x = b.Concat(
                b.Slice(x, [cut], [END], [each]), b.Slice(x, [0], [cut], [each]), axis=each
            )
    return x


@op("Concatenate")
def concatenate(b: LayerBuilder, xs: Sequence[Any], axis: int = 0) -> Value:
    return b.Concat(*b.promoted(*listed(xs)), axis=axis)


@op("Stack")
def stack(b: LayerBuilder, x: Sequence[Any], axis: int = 0) -> Value:
    return b.Concat(*(b.Unsqueeze(part, [axis]) for part in b.promoted(*listed(x))), axis=axis)


@op("Split")
def split(b: LayerBuilder, x: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    if isinstance(count := indices_or_sections, int):
        return list(b.node("Split", x, outputs=count, num_outputs=count, axis=axis).outputs)
    cuts = itertools.pairwise([0, *listed(indices_or_sections), END])
    return [b.Slice(x, [start], [end], [axis]) for start, end in cuts]


@op("Unstack", ignores="num")
def unstack(b: LayerBuilder, x: Value, *, axis: int = 0) -> list[Value]:
    return [b.Gather(x, index, axis=axis) for index in range(size_of(x, axis))]


@op("Tile")
def tile(b: LayerBuilder, x: Value, repeats: Any) -> Value:
    counts = _shape(b, repeats)
    if (missing := size_of(counts, 0) - rank_of(x)) > 0:
        x = b.Unsqueeze(x, list(range(missing)))
    return b.Tile(x, b.sizes([1] * -missing, counts))


@op("Repeat")
def repeat(b: LayerBuilder, x: Value, repeats: Any, axis: int | None = None) -> Value:
    x, axis = (b.Reshape(x, [-1]), 0) if axis is None else (x, axis % rank_of(x))
    if not isinstance(repeats, int):
        if isinstance(repeats, Value):
            raise UnknownError("its counts are computed")
        return b.Gather(x, np.repeat(np.arange(size_of(x, axis)), repeats), axis=axis)
    counts = [repeats if each == axis + 1 else 1 for each in range(rank_of(x) + 1)]
    shape = b.sizes(
        b.Shape(x, end=axis), b.Mul(b.size(x, axis), repeats), b.Shape(x, start=axis + 1)
    )
    return b.Reshape(b.Tile(b.Unsqueeze(x, [axis + 1]), counts), shape)


@op("BroadcastTo")
def broadcast_to(b: LayerBuilder, x: Any, shape: Any) -> Value:
    return b.Expand(b.tensor(x), _shape(b, shape))


@op("Pad")
def pad(
    b: LayerBuilder,
    x: Value,
    constant_values: Any = None,
    *,
    pad_width: Any,
    mode: str = "constant",
) -> Value:
    margins = np.broadcast_to(pad_width, (rank_of(x), 2))
    if (mode := mode.lower()) == "symmetric":
        for axis in np.flatnonzero(margins.any(1)).tolist():
            places = np.pad(np.arange(size_of(x, axis)), margins[axis], "symmetric")
            x = b.Gather(x, places, axis=axis)
        return x
    value = b.tensor(constant_values, x.dtype) if constant_values else None
    return b.Pad(x, margins.T.ravel().tolist(), value, mode=mode)


@op("FullLike")
def full_like(b: LayerBuilder, x: Value, fill_value: Any, dtype: str | None = None) -> Value:
    return b.Expand(b.tensor(fill_value, data_type(dtype) if dtype else x.dtype), b.Shape(x))


@op("OnesLike ZerosLike")
def ones_or_zeros(b: LayerBuilder, x: Value, dtype: str | None = None, *, kind: str) -> Value:
    return full_like(b, x, int(kind == "OnesLike"), dtype)


@op("Tril Triu")
def triangle(b: LayerBuilder, x: Value, k: int = 0, *, kind: str) -> Value:
    return b.Trilu(x, b.tensor(k, Type.INT64), upper=int(kind == "Triu"))


@op("DepthToSpace SpaceToDepth")
def blocks(
    b: LayerBuilder, x: Value, block_size: int, data_format: str = "channels_last", *, kind: str
) -> Value:
    if data_format not in ("channels_last", "NHWC"):
        raise UnknownError("it is channels-first")
    y = b.node(kind, b.channels_first(x, None), blocksize=block_size).outputs[0]
    return b.restored(y, None)
