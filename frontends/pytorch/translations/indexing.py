"""Lookups and scatters, with indices that repeat or that count from the end."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import FAR

from .table import Operand, aten, cast, is_float, known_rank, size, translates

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


@translates(aten.index_put.default, script_only=True, when=lambda *args: args[3])
def index_accumulate(
    b: Builder, x: ir.Value, indices: Indices, values: Operand, _accumulate: bool
) -> ir.Value:
    columns = _columns(b, indices)
    rows = _rows(b, columns.values())
    shape = b.Concat(b.Shape(rows, end=-1), b.Shape(x, start=len(columns)), axis=0)
    return b.ScatterND(x, rows, b.Expand(cast(b, values, x.dtype), shape), reduction="add")


def _has_several_indices(_x: object, indices: object) -> bool:
    return isinstance(indices, list) and sum(index is not None for index in indices) > 1


@translates(aten.index.Tensor, script_only=True, when=_has_several_indices)
def index_several(b: Builder, x: ir.Value, indices: Indices) -> ir.Value:
    """The exporter adds them up to one flat index, which is wrong for negative ones."""
    columns = _columns(b, indices)
    rows, first = _rows(b, columns.values()), min(columns)
    if max(columns) >= len(columns):
        others = [axis for axis in range(known_rank(x)) if axis not in columns]
        x = b.Transpose(x, perm=[*columns, *others])
    y = b.GatherND(x, rows)
    if first == 0 or max(columns) - first >= len(columns):
        return y
    # The indices stand side by side, so their axes take their place.
    count = known_rank(rows) - 1
    leading = range(count, count + first)
    return b.Transpose(y, perm=[*leading, *range(count), *range(count + first, known_rank(y))])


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


@translates(aten.embedding_bag.padding_idx, script_only=True)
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
    _padding_index: None,
) -> ir.Value:
    """An empty bag gives zeros, which a loop over the bags' means or maxima does not."""
    rows = b.Gather(table, indices)
    rows = rows if factors is None else b.Mul(rows, b.Unsqueeze(factors, [1]))
    starts = b.Slice(offsets, [0], [-1]) if has_last_offset else offsets
    slots = b.Expand(b.constant(0, _INDEX), b.Add(b.Shape(indices), 1))
    marks = b.ScatterElements(slots, starts, b.Expand([1], b.Shape(starts)), reduction="add")
    bags = b.Sub(b.CumSum(b.Slice(marks, [0], [-1]), 0), 1)
    shape = b.Concat(b.Shape(starts), b.Shape(table, start=1), axis=0)
    empty = b.Expand(b.constant(0, table.dtype), shape)
    places = b.Expand(b.Unsqueeze(bags, [1]), b.Shape(rows))
    return scatter_reduce(b, empty, 0, places, rows, ("sum", "mean", "amax")[mode], False)
