"""Layers that join several tensors, and what they make of their masks."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..arguments import Ints
from ..builder import LayerBuilder, Value, axis_of, listed, rank_of
from ..table import UnknownError, layer
from .normalisation import unit_length

_OPERATORS = {"Add": "Add", "Average": "Add", "Subtract": "Sub", "Multiply": "Mul"}
_OPERATORS |= {"Maximum": "Max", "Minimum": "Min"}


@layer("Add Average Subtract Multiply Maximum Minimum")
def merge(b: LayerBuilder, inputs: Sequence[Any]) -> Value:
    kind = b.current.kind
    masks = [b.masks.get(x) if isinstance(x, Value) else None for x in inputs]
    if any(masks) and not b.passes_masks_of_lists():
        masks = [None]
    if any(masks) and b.release[0] > 2 and kind in ("Multiply", "Maximum", "Minimum"):
        raise UnknownError("it leaves out masked steps")
    parts = b.promoted(*inputs)
    count = max(map(rank_of, parts))
    # Unlike numpy, Keras adds the missing axes after the batch.
    parts = [
        b.Unsqueeze(x, list(range(1, 1 + count - rank_of(x)))) if 0 < rank_of(x) < count else x
        for x in parts
    ]
    y = functools.reduce(getattr(b, _OPERATORS[kind]), parts)
    y = b.Div(y, len(parts)) if kind == "Average" else y
    present = [mask for mask in masks if mask is not None]
    if present and b.release[0] == 2:
        b.masks[y] = functools.reduce(b.And, present)
    elif all(masks):
        b.masks[y] = functools.reduce(b.Or, present)
    return y


@layer("Concatenate")
def concatenate(b: LayerBuilder, inputs: Sequence[Any], *, axis: int = -1) -> Value:
    parts = b.promoted(*inputs)
    y, masks = b.Concat(*parts, axis=axis), [b.masks.get(x) for x in parts]
    present = [mask for mask in masks if mask is not None]
    if not present or not b.passes_masks_of_lists():
        return y
    if axis_of(y, axis) != rank_of(y) - 1 or any(rank_of(m) != rank_of(y) - 1 for m in present):
        raise UnknownError("it joins masks along their own axes")
    if b.release[0] == 2:
        b.masks[y] = functools.reduce(b.And, present)
    else:  # a part without a mask counts at every step
        b.masks[y] = functools.reduce(
            b.Or, present if all(masks) else [present[0], b.Not(present[0])]
        )
    return y


@layer("Dot")
def dot(b: LayerBuilder, inputs: Sequence[Value], *, axes: Ints, normalize: bool = False) -> Value:
    (x, y), (first, second) = listed(inputs, 2), listed(axes, 2)
    if max(rank_of(x), rank_of(y)) > 3:
        raise UnknownError("its inputs have more than three axes")
    if normalize:
        least = 1e-12 if b.release[0] == 2 else 1e-14
        x, y = unit_length(b, x, first, least), unit_length(b, y, second, least)
    rows = b.op(x).move_axis(first, 2) if rank_of(x) == 3 else b.Unsqueeze(x, [1])
    columns = b.op(y).move_axis(second, 1) if rank_of(y) == 3 else b.Unsqueeze(y, [2])
    product = b.MatMul(rows, columns)
    return product if rank_of(x) == rank_of(y) == 3 else b.Flatten(product)
