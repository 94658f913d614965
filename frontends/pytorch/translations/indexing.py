"""Lookups and scatters, with indices that repeat or that count from the end."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from irconv.graph.build import Builder
from irconv.graph.dims import FAR
from irconv.graph.expr import Ops

from .table import Operand, Sizes, aten, cast, is_float, known_rank, output_sizes, size, translates

Indices = Sequence[Operand | None]

_INDEX = ir.DataType.INT64
_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


@translates(aten.scatter_reduce.two)
def scatter_reduce(
    b: Builder,
    x: ir.Value,
    axis: int,
    index: ir.Value,
    source: ir.Value,
    reduction: str,
    includes_self: bool,
) -> ir.Value:
    if is_scalar := known_rank(x) == 0:
        x, index, source = (b.Reshape(operand, [1]) for operand in (x, index, source))
    shape = b.Shape(index)
    source = b.Slice(source, [0] * known_rank(x), shape)  # it may be the larger

    def scatter(into: ir.Value, updates: Operand, how: str | None = None) -> ir.Value:
        spread = b.Expand(cast(b, updates, x.dtype), shape)
        return b.ScatterElements(into, index, spread, axis=axis, reduction=how)

    # Any of the updates starts a maximum as well as the lowest number does.
    start = {"sum": 0, "mean": 0, "prod": 1}.get(reduction, source)
    y = scatter(x if includes_self else scatter(x, start), source, _REDUCTIONS[reduction])
    if reduction == "mean":
        ones = b.Expand(b.constant(1, x.dtype), b.Shape(x))
        counts = scatter(ones if includes_self else scatter(ones, 0), 1, "add")
        y = b.Div(y if is_float(y) else b.Sub(y, b.Mod(y, counts)), counts)
    return b.Squeeze(y, [0]) if is_scalar else y


@translates(aten.index_add.default, script_only=True)
def index_add(
    b: Builder, x: ir.Value, axis: int, index: ir.Value, source: ir.Value, alpha: Operand
) -> ir.Value:
    shape = [-1 if other == axis % known_rank(x) else 1 for other in range(known_rank(x))]
    places = b.Expand(b.Reshape(index, shape), b.Shape(source))
    updates = source if alpha == 1 else b.Mul(source, cast(b, alpha, x.dtype))
    return b.ScatterElements(x, places, updates, axis=axis, reduction="add")


def _needs_care(indices: Any) -> bool:
    """The newer exporter takes masks and int32 for what they are only where they stand alone."""
    return isinstance(indices, list) and any(
        isinstance(index, ir.Value) and index.dtype != _INDEX for index in indices
    )


def _is_our_put(x: object, indices: object, _values: object, accumulates: bool) -> bool:
    if isinstance(x, ir.Value):
        return _needs_care(indices)
    skips_axes = isinstance(indices, list) and any(index is None for index in indices)
    return accumulates or skips_axes or _has_partial_mask(x, indices)


@translates(aten.index_put.default, when=_is_our_put)
def index_put(
    b: Builder, x: ir.Value, indices: Indices, values: Operand, accumulates: bool
) -> ir.Value:
    values, count = cast(b, values, x.dtype), known_rank(x)
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    first, mask = next(iter(given.items()))
    if len(given) == 1 and isinstance(mask, ir.Value) and mask.dtype == ir.DataType.BOOL:
        trailing = count - first - known_rank(mask)
        if known_rank(values) <= trailing:  # each place gets the same, so they need no counting
            mask = Ops(b)(mask).along(first, count).value
            return b.Where(mask, b.Add(x, values) if accumulates else values, x)
    columns = _columns(b, indices)
    rows, order = _rows(b, columns.values()), _indexed_first(columns, count)
    front = _transposed(b, x, order)
    shape = b.Concat(b.Shape(rows, end=-1), b.Shape(front, start=len(columns)), axis=0)
    result_order = _result_order(columns, known_rank(rows) - 1, count)
    if result_order != sorted(result_order):
        spread = b.Expand(values, b.Gather(shape, result_order))
        values = _transposed(b, spread, np.argsort(result_order).tolist())
    elif (surplus := known_rank(values) - len(result_order)) > 0:
        values = b.Squeeze(values, list(range(surplus)))
    y = b.ScatterND(front, rows, b.Expand(values, shape), reduction="add" if accumulates else None)
    return _transposed(b, y, np.argsort(order).tolist())


def _has_several_indices(_x: object, indices: object) -> bool:
    return isinstance(indices, list) and sum(index is not None for index in indices) > 1


def _has_partial_mask(x: Any, indices: Any) -> bool:
    """TorchScript's exporter is right about a mask that covers all axes."""
    given = indices if isinstance(indices, list) else []
    masks = [i for i in given if isinstance(i, torch.Value) and i.type().scalarType() == "Bool"]
    if not masks or not isinstance(x, torch.Value):
        return False
    types: list[Any] = [value.type() for value in (x, *masks)]
    ranks = {kind.dim() for kind in types}
    return len(given) > 1 or (None not in ranks and len(ranks) > 1)


def _is_our_lookup(x: object, indices: Any) -> bool:
    if isinstance(x, ir.Value):
        return len(indices) > 1 and _needs_care(indices)
    return _has_several_indices(x, indices) or _has_partial_mask(x, indices)


@translates(aten.index.Tensor, when=_is_our_lookup)
def index_several(b: Builder, x: ir.Value, indices: Indices) -> ir.Value:
    """TorchScript's exporter adds them up to one flat index, which is wrong for negative ones."""
    columns, count = _columns(b, indices), known_rank(x)
    if len(columns) == 1:
        [(axis, column)] = columns.items()
        return b.Gather(x, column, axis=axis)
    rows = _rows(b, columns.values())
    y = b.GatherND(_transposed(b, x, _indexed_first(columns, count)), rows)
    return _transposed(b, y, _result_order(columns, known_rank(rows) - 1, count))


def _indexed_first(indexed: Collection[int], rank: int) -> list[int]:
    return [*indexed, *(axis for axis in range(rank) if axis not in indexed)]


def _result_order(indexed: Collection[int], index_rank: int, rank: int) -> list[int]:
    """GatherND puts the indices' axes first. If they stand side by side, they keep their place."""
    first = min(indexed) if max(indexed) - min(indexed) < len(indexed) else 0
    others = range(index_rank, index_rank + rank - len(indexed))
    return [*others[:first], *range(index_rank), *others[first:]]


def _transposed(b: Builder, x: ir.Value, perm: list[int]) -> ir.Value:
    return x if perm == sorted(perm) else b.Transpose(x, perm=perm)


@translates(aten.masked_scatter.default)
def masked_scatter(b: Builder, x: ir.Value, mask: ir.Value, source: ir.Value) -> ir.Value:
    """A running count finds each place's element, so no size depends on the mask."""
    mask = b.Expand(mask, b.Shape(x))
    counts = b.CumSum(b.Reshape(b.Cast(mask, to=_INDEX), [-1]), 0)
    elements = b.Concat(b.constant([0], x.dtype), b.Reshape(source, [-1]), axis=0)
    return b.Where(mask, b.Reshape(b.Gather(elements, counts), b.Shape(mask), allowzero=1), x)


@translates(aten.masked_select.default)
def masked_select(b: Builder, x: ir.Value, mask: ir.Value) -> ir.Value:
    elements, flags = (b.Reshape(b.Expand(v, b.Shape(w)), [-1]) for v, w in ((x, mask), (mask, x)))
    return b.Gather(elements, b.Gather(b.NonZero(flags), 0))


@translates(aten.unfold_backward.default)
def overlap_add(b: Builder, x: ir.Value, sizes: Sizes, axis: int, width: int, hop: int) -> ir.Value:
    """Each frame is cut into hops. Read in rows that are one shorter, the nth hops lie n later."""
    op = Ops(b)
    frames, axis = op(x), axis % (known_rank(x) - 1)
    frames, hops = frames.move_axis(axis, -2), -(-width // hop)
    *batch, count, _ = frames.shape
    padded = op.Pad(frames, [0, 0, hops, hops * hop - width], None, [-2, -1])
    pieces = padded.reshape(-1, count + hops, hops, hop).transpose(0, 2, 1, 3)
    length = (count + hops - 1) * hop
    skewed = pieces.reshape(-1, (count + hops) * hops * hop).slice(1, 0, length * hops)
    y = op.Pad(skewed.reshape(-1, hops, length).sum(1), [0, 0, 0, hop])
    wanted = output_sizes(op, sizes)[axis]
    return y.slice(1, 0, wanted).reshape(*batch, wanted).move_axis(-1, axis).value


def _columns(b: Builder, indices: Indices) -> dict[int, ir.Value]:
    """The integer indices, by axis. A mask gives one for each of its axes."""
    columns: list[ir.Value | None] = []
    for given in indices:
        if isinstance(given, ir.Value) and given.dtype == ir.DataType.BOOL:
            places = b.NonZero(given)
            columns += [b.Gather(places, axis) for axis in range(known_rank(given))]
        else:
            columns.append(None if given is None else cast(b, given, _INDEX))
    return {axis: column for axis, column in enumerate(columns) if column is not None}


def _rows(b: Builder, columns: Collection[ir.Value]) -> ir.Value:
    """The indices, broadcast and stacked along a last axis."""
    zeros = b.Mul(functools.reduce(b.Add, columns), 0)
    return b.Concat(*(b.Unsqueeze(b.Add(column, zeros), [-1]) for column in columns), axis=-1)


@translates(aten.diagonal.default)
def diagonal(b: Builder, x: ir.Value, offset: Operand, first: int, second: int) -> ir.Value:
    """The exporters multiply by an identity matrix, which spreads infinities as NaN."""
    count = known_rank(x)
    first, second = first % count, second % count
    others = [axis for axis in range(count) if axis not in (first, second)]
    height, width, offset = size(b, x, first), size(b, x, second), cast(b, offset, _INDEX)
    rows = b.Range(b.Max(b.Neg(offset), 0), b.Min(height, b.Sub(width, offset)), 1)
    flat = b.Reshape(b.Transpose(x, perm=[*others, first, second]), [*[0] * len(others), -1])
    return b.Gather(flat, b.Add(b.Mul(rows, b.Add(width, 1)), offset), axis=-1)


@translates(aten.narrow.default, when=lambda *args: not isinstance(args[2], int) or args[2] < 0)
def narrow(b: Builder, x: ir.Value, axis: int, start: Operand, length: Operand) -> ir.Value:
    """From a negative start the piece may reach the end, which is not index 0."""
    first, count = (b.Reshape(cast(b, number, _INDEX), [1]) for number in (start, length))
    first = b.Where(b.Less(first, 0), b.Add(first, size(b, x, axis)), first)
    return b.Slice(x, first, b.Add(first, count), [axis])


@translates(aten.roll.default, script_only=True)
def roll(b: Builder, x: ir.Value, shifts: Sequence[Operand], axes: Sequence[int]) -> ir.Value:
    """A shift may be longer than the axis."""
    for shift, axis in zip(shifts, axes, strict=True):
        cut = b.Reshape(b.Mod(b.Neg(cast(b, shift, _INDEX)), b.Max(size(b, x, axis), 1)), [1])
        x = b.Concat(b.Slice(x, cut, [FAR], [axis]), b.Slice(x, [0], cut, [axis]), axis=axis)
    return x


@translates(aten.embedding_bag.padding_idx, aten.embedding_bag.default)
def embedding_bag(
    b: Builder,
    table: ir.Value,
    indices: ir.Value,
    offsets: ir.Value,
    _scales_gradients: bool,
    mode: int,
    _is_sparse: bool,
    factors: ir.Value | None,
    has_last_offset: bool,
    padding_index: int | None = None,
) -> ir.Value:
    """An empty bag gives zeros, which a loop over the bags' means or maxima does not."""
    rows = b.Gather(table, indices)
    rows = rows if factors is None else b.Mul(rows, b.Unsqueeze(factors, [1]))
    offsets = cast(b, offsets, _INDEX)
    starts = b.Slice(offsets, [0], [-1]) if has_last_offset else offsets
    slots = b.Expand(b.constant(0, _INDEX), b.Add(b.Shape(indices), 1))
    marks = b.ScatterElements(slots, starts, b.Expand([1], b.Shape(starts)), reduction="add")
    bags = b.Sub(b.CumSum(b.Slice(marks, [0], [-1]), 0), 1)
    if padding_index is not None:  # those go to a spare bag
        is_padding = b.Equal(cast(b, indices, _INDEX), b.Mod(padding_index, size(b, table, 0)))
        bags = b.Where(is_padding, size(b, starts, 0), bags)
    shape = b.Concat(b.Add(b.Shape(starts), 1), b.Shape(table, start=1), axis=0)
    empty = b.Expand(b.constant(0, table.dtype), shape)
    places = b.Expand(b.Unsqueeze(bags, [1]), b.Shape(rows))
    y = scatter_reduce(b, empty, 0, places, rows, ("sum", "mean", "amax")[mode], False)
    return b.Slice(y, [0], [-1])
