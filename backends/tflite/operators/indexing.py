"""Operators that pick or replace elements by their indices."""

from __future__ import annotations

import numpy as np

from irconv.codegen.operands import Refusal
from irconv.graph.expr import BOOL, INT32, INT64

from .. import words
from ..graph import Shape, Tensor
from ..words import Size, arange, concat, count_of, op, reshape_to, size_of, sizes_of, take, vector

_SEGMENTS = {"mul": "PROD", "max": "MAX", "min": "MIN"}


def _from_the_start(indices: Tensor, sizes: Tensor) -> Tensor:
    """ONNX counts a negative index from the end. One out of range must stay so."""
    b, sizes = indices.b, sizes.cast(indices.dtype)
    if indices.stored is not None and sizes.stored is not None:
        given = indices.constant()
        return b.constant(np.where(given < 0, given + sizes.constant(), given), INT32)
    return words.where(b.elementwise("LESS", indices, 0), indices + sizes, indices)


def _may_be_negative(indices: Tensor) -> bool:
    return indices.stored is None or bool((indices.constant() < 0).any())


@op("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    if _may_be_negative(indices):
        size = size_of(x, axis) if x.shape is not None else words.element(words.shape_of(x), axis)
        indices = _from_the_start(indices, words.scalar(x.b, size))
    return take(x, indices if indices.stored is None else indices.cast(INT32), axis)


def _coordinates(x: Tensor, indices: Tensor) -> tuple[Tensor, list[Size]]:
    """The indices, and the sizes of the axes that they address."""
    if not isinstance(depth := indices.dims[-1], int):
        raise Refusal("the last axis of the indices has no fixed size")
    sizes = sizes_of(x)[:depth]
    if _may_be_negative(indices):
        indices = _from_the_start(indices, vector(x.b, sizes))
    return indices, sizes


@op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, out: Shape | None) -> Tensor:
    return x.b.emit("GATHER_ND", x, _coordinates(x, indices)[0], shape=out)


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    """TFLite's only adds. For the rest, the updates join the rows of `x` in segments."""
    b, sizes = x.b, sizes_of(x)
    indices, addressed = _coordinates(x, indices)
    depth, changes = len(addressed), count_of(sizes_of(indices)[:-1])
    count, width = count_of(addressed), count_of(sizes[depth:])
    strides = vector(b, [count_of(addressed[axis + 1 :]) for axis in range(depth)])
    steps = reshape_to(indices.cast(INT32), [changes, depth]) * strides
    rows = b.emit("SUM", steps, [1], shape=words.as_shape([changes]))
    table, updates = reshape_to(x, [count, width]), reshape_to(updates, [changes, width])
    if reduction == "add":
        places = words.unsqueeze(rows, 1)
        sums = b.emit("SCATTER_ND", places, updates, vector(b, [count, width]), shape=table.shape)
        return reshape_to(table + sums, sizes)
    both, segments = concat([table, updates], 0), concat([arange(b, count), rows], 0)

    def reduced(name: str, values: Tensor) -> Tensor:
        shape = [*table.dims[:1], *values.dims[1:]]
        return b.emit(
            f"UNSORTED_SEGMENT_{name}", values, segments, words.scalar(b, count), shape=shape
        )

    last = reduced("MAX", arange(b, count + changes))
    if reduction == "none":
        return reshape_to(take(both, last), sizes)
    is_unchanged = words.unsqueeze(b.elementwise("LESS", last, count), 1)  # an infinity stays so
    return reshape_to(words.where(is_unchanged, table, reduced(_SEGMENTS[reduction], both)), sizes)


@op("NonZero")
def non_zero(x: Tensor) -> Tensor:
    x = x if x.rank else words.reshape(x, [1])
    places = x.b.emit("WHERE", x.cast(BOOL), shape=[None, x.rank], dtype=INT64)
    return words.transpose(places, (1, 0))
