"""Layers that join several tensors, and what they make of their masks."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..arguments import Ints
from ..builder import LayerBuilder, Type, Value, axis_of, listed, rank_of
from ..table import UnknownError, layer
from .normalisation import unit_length

_OPERATORS = {"Add": "Add", "Average": "Add", "Subtract": "Sub", "Multiply": "Mul"}
_OPERATORS |= {"Maximum": "Max", "Minimum": "Min"}


@layer("Add Average Subtract Multiply Maximum Minimum")
def merge(b: LayerBuilder, inputs: Sequence[Any]) -> Value:
    kind = b.current.kind
    masks = [b.masks.get(x) if isinstance(x, Value) else None for x in inputs]
    if any(masks) and not b.passes_masks_of_lists():
        masks = [None] * len(inputs)
    parts = b.promoted(*inputs)
    count = max(map(rank_of, parts))
    # Unlike numpy, Keras adds the missing axes after the batch.
    parts = [
        b.Unsqueeze(x, list(range(1, 1 + count - rank_of(x)))) if 0 < rank_of(x) < count else x
        for x in parts
    ]
    if any(masks) and b.release[0] > 2 and kind in ("Multiply", "Maximum", "Minimum"):
        y = _merge_unmasked(b, _OPERATORS[kind], parts, masks)
    else:
        y = functools.reduce(getattr(b, _OPERATORS[kind]), parts)
    y = b.Div(y, len(parts)) if kind == "Average" else y
    present = [mask for mask in masks if mask is not None]
    if present and b.release[0] == 2:
        b.masks[y] = functools.reduce(b.And, present)
    elif all(masks):
        b.masks[y] = functools.reduce(b.Or, present)
    return y


def _merge_unmasked(
    b: LayerBuilder, operator: str, parts: Sequence[Value], masks: Sequence[Value | None]
) -> Value:
    """Where all are masked, a product is zero, and an extreme is the first part."""
    shown = [mask and b.Unsqueeze(b.tensor(mask, Type.BOOL), [-1]) for mask in masks]
    if operator == "Mul":
        factors = (b.Where(mask, x, 1) if mask else x for x, mask in zip(parts, shown, strict=True))
        y = functools.reduce(b.Mul, factors)
        return b.Where(functools.reduce(b.Or, shown), y, 0) if all(shown) else y
    y, seen = parts[0], shown[0]
    for part, mask in zip(parts[1:], shown[1:], strict=True):
        x = b.Where(mask, part, y) if mask else part
        y = getattr(b, operator)(b.Where(seen, y, x) if seen else y, x)
        seen = mask and seen and b.Or(mask, seen)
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
