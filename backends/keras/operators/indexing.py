"""Operators that pick or replace elements."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from irconv.codegen.expr import Expr, Name, literal
from irconv.codegen.operands import Integer, Tensor
from irconv.codegen.statements import let, unpack
from irconv.graph.contents import contents
from irconv.graph.dims import Dim, is_static
from irconv.graph.training import training

from ..weights import can_hold
from ..words import (
    MAX_SIZE,
    DataDependent,
    KerasLayer,
    NotFunctional,
    cast,
    clamped,
    helpers,
    op,
    ops,
    run_time,
    sliced,
)

if TYPE_CHECKING:
    from ..writer import KerasWriter


@op("Slice")
def slice_(
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
    *,
    writer: KerasWriter,
) -> Expr:
    firsts, lasts = (list(map(clamped, bounds.integers())) for bounds in (starts, ends))
    chosen = axes.constant_ints() if axes else range(len(firsts))
    strides = list(map(clamped, steps.integers())) if steps else [1] * len(firsts)
    holder = writer.holder_of((contents(ends.value) or [None])[0])
    if holder and x.role and (firsts, strides) == ([0], [1]):  # a table of positions
        positions, axis = helpers.positions_along(*holder), chosen[0] % x.rank
        if (
            x.is_float
            or x.dims[:axis] != (1,)
            or x.constant().tolist() != [[*range(x.fixed_size(1))]]
        ):
            return ops.take(x, positions, axis=axis)
        return cast(ops.expand_dims(positions, 0), ir.DataType.INT32, x.data_type)
    y: Expr = x
    where = {}
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        axis, size = axis % x.rank, x.dims[axis]
        if isinstance(step, int) and step > 0:
            where[axis] = _forwards(size, start, end, step)
        elif isinstance(step, int) and (first := _from_end(size, start)) is not None:
            y = ops.flip(y, axis)
            where[axis] = _forwards(size, first, -1 - end, -step)
        else:
            y = NotFunctional(run_time.take_slice(y, axis, start, end, step))
    return sliced(y, x.rank, where)


def _forwards(size: Dim, start: Integer, end: Integer, step: int) -> slice:
    limit = size if isinstance(size, int) else MAX_SIZE - 1
    is_first = isinstance(start, int) and (start == 0 or start <= -limit)
    is_last = isinstance(end, int) and end >= limit
    return slice(None if is_first else start, None if is_last else end, None if step == 1 else step)


def _from_end(size: Dim, start: Integer) -> int | None:
    """Where a backward slice starts in the flipped axis, if that is known by now."""
    if not isinstance(start, int):
        return None
    if isinstance(size, int):
        return -1 - max(start, -size)
    return -1 - start if start >= -1 else None


@op("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0, node: ir.Node) -> Expr:
    axis %= x.rank
    if axis == 0 and x.rank == 2 and indices.role is None and can_hold(node, x):
        rows: Expr = KerasLayer("Embedding", *x.dims, weights=[x])(indices)
    elif indices.role and indices.rank == 0:
        rows = sliced(x, x.rank, {axis: indices.constant_ints()[0]})
    else:
        rows = ops.take(x, indices, axis=axis)
    if (padding := training(node).padding_index) is None or x.is_frozen:
        return rows
    return helpers.without_padding_gradient(let(rows, "rows"), indices, padding)


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Expr:
    others = [i for i in range(x.rank) if i != axis % x.rank and x.dims[i] != indices.dims[i]]
    cropped = sliced(x, x.rank, {other: slice(indices.axis_size(other)) for other in others})
    return ops.take_along_axis(cropped, indices, axis=axis % x.rank)


@op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Expr:
    indices.fixed_size(-1)
    return _reading_shape(helpers.gather_nd(x, indices, batch_dims=batch_dims or None), x)


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Expr:
    indices.fixed_size(-1)
    return _scatter(x, indices, updates, reduction)


@op("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Expr:
    return _scatter(x, helpers.coordinates(indices, axis % x.rank), updates, reduction)


def _scatter(x: Tensor, coordinates: Expr, updates: Tensor, reduction: str) -> Expr:
    how = None if reduction == "none" else reduction
    dtype = x.data_type
    wide = _countable(dtype) if how else dtype
    y = helpers.scatter_nd(
        cast(x, dtype, wide), coordinates, cast(updates, dtype, wide), reduction=how
    )
    return _reading_shape(cast(y, wide, dtype), x)


def _countable(dtype: ir.DataType) -> ir.DataType:
    """TensorFlow neither adds nor sorts bools."""
    return ir.DataType.INT32 if dtype == ir.DataType.BOOL else dtype


def _reading_shape(call: Expr, x: Tensor) -> Expr:
    """A symbolic tensor tells only its fixed sizes."""
    return call if is_static(x.dims) else NotFunctional(call)


@op("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Expr:
    diagonal = clamped(k.integers()[0]) if k else 0
    return (ops.triu if upper else ops.tril)(x, k=diagonal or None)


@op("NonZero")
def nonzero(x: Tensor) -> Expr:
    places = ops.nonzero(x if x.rank else ops.reshape(x, (1,)))
    return DataDependent(ops.cast(ops.stack(Name("list")(places)), "int64"))


@op("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Expr]:
    along, wide = literal(axis and axis % x.rank), _countable(x.data_type)
    call = DataDependent(
        run_time.unique(cast(x, x.data_type, wide), axis=along, ascending=bool(sorted))
    )
    items, *rest = unpack(call, "items", "first", "inverse", "counts")
    return [cast(items, wide, x.data_type), *rest]


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Expr:
    def number(x: Tensor | None, default: float) -> Any:
        return default if x is None else x if x.number() is None else x.number()

    call = run_time.non_max_suppression(
        boxes,
        scores,
        limit=clamped(limit.integers()[0]) if limit else 0,
        iou_threshold=number(iou_threshold, 0.0),
        score_threshold=number(score_threshold, -math.inf),
        centred=bool(center_point_box) or None,
    )
    return DataDependent(call)
