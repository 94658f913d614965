"""Operators that move, pick or count elements."""

from __future__ import annotations

import functools
import math

import numpy as np
import onnx_ir as ir

from irconv.graph.allowance import reserve
from irconv.graph.expr import FLOAT, INT64, Expr, Ops, Size, product, total, unrolled
from irconv.graph.read import Array
from irconv.graph.window import Window
from irconv.passes.lowering.padding import pad, spatial
from irconv.passes.lowering.rules import rule


@rule("Flatten")
def flatten(op: Ops, x: Expr, *, axis: int) -> Expr:
    return x.reshape(product(x.shape[:axis]), product(x.shape[axis:]))


@rule("DepthToSpace")
def depth_to_space(op: Ops, x: Expr, *, blocksize: int, mode: str) -> Expr:
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    parts: tuple[Size, ...]
    if mode == "DCR":
        parts, perm = (blocksize, blocksize, channels), (0, 3, 4, 1, 5, 2)
    else:
        parts, perm = (channels, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    y = x.reshape(batch, *parts, height, width).transpose(*perm)
    return y.reshape(batch, channels, height * blocksize, width * blocksize)


@rule("SpaceToDepth")
def space_to_depth(op: Ops, x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    perm = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(*perm).reshape(batch, channels * blocksize**2, rows, columns)


@rule("OneHot")
def one_hot(op: Ops, indices: Expr, depth: Expr, values: Expr, *, axis: int) -> Expr:
    (count,) = depth.cast(INT64).sizes()
    wanted = indices.cast(INT64).unsqueeze(axis)
    classes = op.arange(count).along(axis, wanted.rank)
    is_hot = op.Equal(wanted, classes) | op.Equal(wanted, classes - count)
    return op.Where(is_hot, values.take(1), values.take(0))


@rule("EyeLike")
def eye_like(op: Ops, x: Expr, *, k: int, dtype: int | None = None) -> Expr:
    rows, columns = x.shape
    eye = op.Equal(op.arange(rows).unsqueeze(1) + k, op.arange(columns))
    return eye.cast(x.dtype if dtype is None else ir.DataType(dtype))


@rule("Compress")
def compress(op: Ops, x: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    if axis is None:
        x, axis = x.reshape(-1), 0
    return x.take(op.NonZero(condition.slice(0, 0, x.shape[axis])).squeeze(0), axis)


@rule("Trilu")
def triangle(op: Ops, x: Expr, k: Expr | None = None, *, upper: int) -> Expr:
    offsets = op.arange(x.shape[-1]) - op.arange(x.shape[-2]).unsqueeze(1)
    (diagonal,) = [0] if k is None else k.sizes()
    return op.Where(offsets >= diagonal if upper else offsets <= diagonal, x, 0)


def _flat_indices(x: Expr, indices: Expr, axis: int) -> Expr:
    """Where in the flattened `x` the indices of GatherElements or ScatterElements point."""
    op, sizes, axis = x.op, x.shape, axis % x.rank
    own = indices.cast(INT64)
    places = [op.arange(size).along(index, x.rank) for index, size in enumerate(indices.shape)]
    places[axis] = op.Where(own < 0, own + sizes[axis], own)
    return total(place * product(sizes[index + 1 :]) for index, place in enumerate(places))


@rule("GatherElements")
def gather_elements(op: Ops, x: Expr, indices: Expr, *, axis: int) -> Expr:
    return x.reshape(product(x.shape)).take(_flat_indices(x, indices, axis))


@rule("ScatterElements")
def scatter_elements(
    op: Ops, x: Expr, indices: Expr, updates: Expr, *, axis: int, reduction: str
) -> Expr:
    places = _flat_indices(x, indices, axis).unsqueeze(-1)
    flat = op.ScatterND(x.reshape(product(x.shape)), places, updates, reduction=reduction)
    return flat.reshape(*x.shape)


@rule("GatherND")
def gather_in_batches(op: Ops, x: Expr, indices: Expr, *, batch_dims: int) -> Expr | None:
    if not batch_dims:
        return None
    sizes = [*indices.shape[:-1], 1]
    batches = [op.arange(sizes[axis]).along(axis, indices.rank) for axis in range(batch_dims)]
    return op.GatherND(x, op.concat([*(op.Expand(each, sizes) for each in batches), indices], -1))


@rule("ReverseSequence")
def reverse_sequence(op: Ops, x: Expr, lengths: Expr, *, batch_axis: int, time_axis: int) -> Expr:
    time = op.arange(x.shape[time_axis]).unsqueeze(batch_axis)
    length = lengths.unsqueeze(time_axis)
    source = op.Where(time < length, length - 1 - time, time).along(0, x.rank)
    return op.GatherElements(x, op.Expand(source, [1, 1, *x.shape[2:]]), axis=time_axis)


@rule("TensorScatter")
def tensor_scatter(
    op: Ops, cache: Expr, update: Expr, starts: Expr | None = None, *, axis: int, mode: str
) -> Expr:
    positions = op.arange(update.shape[axis]).along(axis, cache.rank)
    if starts is not None:
        positions = positions + starts.along(0, cache.rank)
    if mode == "circular":
        positions = positions % cache.shape[axis]
    return op.ScatterElements(cache, op.Expand(positions, update.shape), update, axis=axis)


@rule("Col2Im")
def col2im(
    op: Ops,
    x: Expr,
    image_shape: Expr,
    block_shape: Expr,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Expr | None:
    """A transposed convolution, with a kernel that puts each column's elements in their places."""
    if not x.dtype.is_floating_point():
        return None
    window, sizes = Window.of(block_shape.ints(), strides, dilations, pads), image_shape.sizes()
    axes = zip(sizes, window.before, window.after, window.extents, strict=True)
    spans = [size + (before + after - extent) for size, before, after, extent in axes]
    counts = [span // stride + 1 for span, stride in zip(spans, window.strides, strict=True)]
    block = math.prod(window.kernel)
    reserve(op.builder.model, block, block)
    kernel = op.const(np.eye(block).reshape(block, 1, *window.kernel), x.dtype)
    y = op.ConvTranspose(
        x.reshape(-1, block, *counts), kernel, strides=window.strides, dilations=window.dilations
    )
    unread = [span % stride for span, stride in zip(spans, window.strides, strict=True)]
    y = pad(y, spatial([0] * len(sizes), unread))
    y = pad(y, spatial([-n for n in window.before], [-n for n in window.after]))
    return y.reshape(-1, x.shape[1] // block, *sizes)


@rule("TfIdfVectorizer")
def tf_idf(
    op: Ops,
    x: Expr,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int],
    weights: list[float] | None = None,
) -> Expr | None:
    if len(set(ngram_indexes)) < len(ngram_indexes):
        return None
    tokens = x.cast(INT64).unsqueeze(-1)
    counts, columns, seen = [], [], 0
    for length, pool in enumerate(np.split(np.array(pool_int64s), ngram_counts[1:]), 1):
        grams = pool.reshape(-1, length)
        if len(grams) and min_gram_length <= length <= max_gram_length:
            skips = unrolled(1 if length == 1 else max_skip_count + 1)
            counts.append(total(_occurrences(tokens, grams, skip + 1) for skip in skips))
            columns += ngram_indexes[seen : seen + len(grams)]
        seen += len(grams)
    width = max(ngram_indexes) + 1
    if not counts:
        return op.full([*x.shape[:-1], width], 0, FLOAT)
    reserve(op.builder.model, width)
    source = np.full(width, len(columns))  # a column of zeros, for the n-grams left uncounted
    source[columns] = np.arange(len(columns))
    y = pad(op.concat(counts, -1), {x.rank - 1: (0, 1)}).take(source.tolist(), -1)
    y = op.Min(y, 1) if mode == "IDF" else y
    if not weights or mode == "TF":
        return y
    factors = np.zeros(width)
    factors[ngram_indexes] = weights
    return y * op.const(factors, FLOAT)


def _occurrences(tokens: Expr, grams: Array, gap: int) -> Expr:
    op, length = tokens.op, grams.shape[1]
    matches = (
        op.Equal(tokens.slice(-2, i * gap, (i + 1 - length) * gap or None), grams[:, i])
        for i in range(length)
    )
    return functools.reduce(op.And, matches).cast(FLOAT).sum(-2)
