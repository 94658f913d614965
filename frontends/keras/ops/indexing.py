"""Functions that pick elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irconv.graph.expr import END, Expr

from ..arguments import Count
from ..builder import (
    MAX_TABLE,
    LayerBuilder,
    Type,
    Value,
    at_most,
    axis_of,
    data_type,
    dim_of,
    rank_of,
)
from ..table import UnknownError, op

_SLICE = ("start", "stop", "step")


@op("GetItem")
def get_item(b: LayerBuilder, x: Value, key: Any) -> Value:
    """Numbers, slices, None and `...`; or one tensor of indices."""
    items = list(key) if isinstance(key, list | tuple) else [key]
    items = [slice(*map(i.get, _SLICE)) if _is_slice(i) else i for i in items]
    used = sum(item is not None and item is not ... for item in items)
    place = next((index for index, item in enumerate(items) if item is ...), len(items))
    items[place : place + 1] = [slice(None)] * (rank_of(x) - used)
    picks = [i for i in items if i is not None and not isinstance(i, slice)]
    if len(picks) > 1 and any(rank_of(b.tensor(pick)) for pick in picks):
        raise UnknownError("it has several indices, one of them a tensor")

    on_axes = list(enumerate(item for item in items if item is not None))
    if cuts := [_cut(b, x, item, axis) for axis, item in on_axes if _is_cut(item)]:
        x = b.Slice(x, *(b.tensor(column, Type.INT64) for column in zip(*cuts, strict=True)))
    for axis, item in reversed(on_axes):
        if not isinstance(item, slice):
            if (indices := b.tensor(item)).dtype == Type.BOOL:
                raise UnknownError("it picks by a mask")
            x = b.Gather(x, b.tensor(indices, Type.INT64), axis=axis)
    new_axes, axis = [], 0
    for item in items:
        new_axes += [axis] * (item is None)
        axis += 1 if item is None or isinstance(item, slice) else rank_of(b.tensor(item))
    return b.Unsqueeze(x, new_axes) if new_axes else x


def _is_slice(item: Any) -> bool:
    """As Keras 2 writes one."""
    return isinstance(item, dict) and item.keys() == set(_SLICE)


def _is_cut(item: Any) -> bool:
    return isinstance(item, slice) and any(
        x is not None for x in (item.start, item.stop, item.step)
    )


def _cut(b: LayerBuilder, x: Value, item: slice, axis: int) -> tuple[Any, ...]:
    step = 1 if item.step is None else item.step
    if not isinstance(step, int) or not step:
        raise UnknownError("its step is computed, or 0")
    first, last = (0, END) if step > 0 else (-1, -END)
    start, stop = (
        first if item.start is None else item.start,
        last if item.stop is None else item.stop,
    )
    size = dim_of(x, axis)
    if step < 0 and not (
        isinstance(start, int) and start >= -(size if isinstance(size, int) else 1)
    ):
        # From before the first element, Python takes nothing and ONNX takes that element.
        is_before = b.Less(b.tensor(start, Type.INT64), -b.op(x).shape[axis])
        stop = b.Where(is_before, 0, b.tensor(stop, Type.INT64))
    return start, stop, axis, step


@op("Slice")
def window(b: LayerBuilder, inputs: Value, start_indices: Any, shape: Sequence[int]) -> Value:
    starts = b.tensor(start_indices, Type.INT64)
    return b.Slice(inputs, starts, b.Add(starts, [END // 2 if n == -1 else n for n in shape]))


@op("Take")
def take(b: LayerBuilder, x: Any, indices: Any, axis: int | None = None) -> Value:
    x = b.Reshape(b.tensor(x), [-1]) if axis is None else b.tensor(x)
    return b.Gather(x, b.tensor(indices, Type.INT64), axis=axis or 0)


@op("TakeAlongAxis")
def take_along_axis(b: LayerBuilder, x: Any, indices: Any, axis: int | None = None) -> Value:
    """Unlike GatherElements, it broadcasts along the other axes."""
    x, indices = b.tensor(x), b.tensor(indices, Type.INT64)
    if axis is None:
        return b.Gather(b.Reshape(x, [-1]), indices)
    axis = axis_of(x, axis)
    like_x, like_indices = (
        b.op.vector([*shape[:axis], 1, *shape[axis + 1 :]])
        for shape in (b.op(x).shape, b.op(indices).shape)
    )
    return b.GatherElements(b.Expand(x, like_indices), b.Expand(indices, like_x), axis=axis)


@op("ScatterUpdate")
def scatter_update(
    b: LayerBuilder, inputs: Any, indices: Any, updates: Any, *, reduction: str | None = None
) -> Value:
    x = b.tensor(inputs)
    return b.ScatterND(
        x, b.tensor(indices, Type.INT64), b.tensor(updates, x.dtype), reduction=reduction
    )


@op("OneHot")
def one_hot(
    b: LayerBuilder,
    x: Value,
    num_classes: Count,
    *,
    axis: int | None = -1,
    dtype: str | None = None,
) -> Expr:
    """A negative index gives zeros, where ONNX's OneHot would count from the end."""
    classes = np.arange(at_most(MAX_TABLE, num_classes, "classes"))
    hits = b.op.Equal(b.Unsqueeze(b.tensor(x, Type.INT64), [-1]), classes)
    return hits.cast(data_type(dtype or "float32")).move_axis(-1, -1 if axis is None else axis)
