"""Operators that collect values in rows: scatters, segment reductions and counts.

All become ScatterElements. onnxruntime's ScatterND updates repeated indices from several threads
at once, and loses some of the updates.
"""

from __future__ import annotations

import math
from typing import Any

import onnx_ir as ir

from irconv.graph.expr import BOOL, INT32, INT64, Expr, Ops, Size, product, total
from irconv.passes.lowering.rules import NodeOps

from .elementwise import select
from .indexing import IGNORE, is_inside
from .table import result_type, translates

_REDUCTIONS = {"Add": "add", "Sub": "add", "Max": "max", "Min": "min", "Update": None}


def _scatter_rows(op: Ops, x: Expr, rows: Expr, updates: Expr, reduction: str | None) -> Expr:
    """`rows` may have any shape, which that of `updates` begins with."""
    if x.dtype == BOOL:
        return _scatter_rows(op, x.cast(INT32), rows, updates.cast(INT32), reduction).cast(BOOL)
    if rows.rank != 1:
        count = product(rows.shape)
        rows, updates = rows.reshape(count), updates.reshape(count, *updates.shape[rows.rank :])
    if x.rank > 1:
        rows = op.Expand(rows.along(0, x.rank), updates.shape)
    y = op.ScatterElements(x.widened(), rows, updates.widened(), axis=0, reduction=reduction)
    return y.cast(x.dtype)


def _collect(op: Ops, data: Expr, ids: Expr, count: Size, reduction: str, start: float) -> Expr:
    """Reduce `data` into `count` rows. Ids out of range go to one more row, which is dropped."""
    ids = ids.cast(INT64)
    rows = op.Where((ids >= 0) & (ids < count), ids, count)
    empty = op.full([count + 1, *data.shape[ids.rank :]], start, data.dtype)
    return _scatter_rows(op, empty, rows, data, reduction).slice(0, 0, -1)


def _scatter(
    op: Ops, x: Expr, indices: Expr, updates: Expr, reduction: str | None, policy: str
) -> Expr:
    indices = indices.cast(INT64)
    if indices.rank == 1 and updates.rank == x.rank:  # TensorFlow reads it as one column
        indices = indices.unsqueeze(1)
    if reduction is None and policy != IGNORE:  # TensorFlow leaves open which repeat is kept
        return op.ScatterND(x, indices, updates)
    depth, sizes = indices.fixed_size(-1), x.shape
    rows = total(indices.take(axis, -1) * product(sizes[axis + 1 : depth]) for axis in range(depth))
    count = product(sizes[:depth])
    table = x.reshape(count, *sizes[depth:]) if depth > 1 else x
    if policy == IGNORE:
        rows = op.Where(is_inside(op, indices, x), rows, count)
        table = op.concat([table, op.full([1, *sizes[depth:]], 0, x.dtype)], 0)
    y = _scatter_rows(op, table, rows, updates, reduction)
    y = y.slice(0, 0, -1) if policy == IGNORE else y
    return y.reshape(*sizes) if depth > 1 else y


@translates("ScatterNd")
def scatter_nd(
    op: Ops, indices: Expr, updates: Expr, shape: Expr, *, bad_indices_policy: str = ""
) -> Expr:
    zeros = op.full(shape.sizes(), 0, updates.dtype)
    return _scatter(op, zeros, indices, updates, "add", bad_indices_policy)


@translates(*(f"TensorScatter{kind}" for kind in _REDUCTIONS))
def tensor_scatter(
    op: NodeOps, x: Expr, indices: Expr, updates: Expr, *, bad_indices_policy: str = ""
) -> Expr:
    kind = op.node.op_type.removeprefix("TensorScatter")
    updates = -updates if kind == "Sub" else updates
    return _scatter(op, x, indices, updates, _REDUCTIONS[kind], bad_indices_policy)


@translates(*(f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Max", "Min")))
def unsorted_segments(op: NodeOps, data: Expr, ids: Expr, count: Expr) -> Expr:
    """The maximum of an empty segment is the least finite number."""
    kind = op.node.op_type.removeprefix("UnsortedSegment")
    return reduce_segments(op, kind, data, ids, count.sizes()[0], is_finite=True)


@translates(*(f"Segment{kind}" for kind in ("Sum", "Prod", "Max", "Min", "Mean")))
def sorted_segments(op: NodeOps, data: Expr, ids: Expr) -> Expr:
    """The maximum of an empty segment is zero."""
    kind, count = op.node.op_type.removeprefix("Segment"), count_of(op, ids)
    y = reduce_segments(op, kind, data, ids, count)
    if kind not in ("Max", "Min"):
        return y
    return select(op, (_lengths(op, ids, count) > 0).along(0, y.rank), y, op.const(0, y.dtype))


@translates(*(f"SparseSegment{kind}" for kind in ("Sum", "Mean", "SqrtN")))
@translates(*(f"SparseSegment{kind}WithNumSegments" for kind in ("Sum", "Mean", "SqrtN")))
def sparse_segments(
    op: NodeOps, table: Expr, indices: Expr, ids: Expr, count: Expr | None = None
) -> Expr:
    kind = op.node.op_type.removeprefix("SparseSegment").removesuffix("WithNumSegments")
    rows = count_of(op, ids) if count is None else count.sizes()[0]
    return reduce_segments(op, kind, table.take(indices), ids, rows)


def reduce_segments(
    op: Ops, kind: str, data: Expr, ids: Expr, count: Size, *, is_finite: bool = False
) -> Expr:
    if kind in ("Max", "Min"):
        least, most = _bounds(data.dtype, is_finite=is_finite)
        return _collect(op, data, ids, count, kind.lower(), least if kind == "Max" else most)
    if kind == "Prod":
        return _collect(op, data, ids, count, "mul", 1)
    sums = _collect(op, data, ids, count, "add", 0)
    if kind == "Sum":
        return sums
    lengths = op.Max(_lengths(op, ids, count), 1).cast(data.dtype).along(0, sums.rank)
    return sums / (lengths if kind == "Mean" else op.Sqrt(lengths))


def _bounds(dtype: ir.DataType, *, is_finite: bool) -> tuple[Any, Any]:
    return (dtype.min, dtype.max) if is_finite or dtype.is_integer() else (-math.inf, math.inf)


def count_of(op: Ops, ids: Expr) -> Size:
    """One more than the largest id, or zero if there is none."""
    if ids.known is not None:
        return max(ids.ints(), default=-1) + 1
    return op.ReduceMax(op.concat([ids.cast(INT64) + 1, op.vector([0])], 0), keepdims=0)


def _lengths(op: Ops, ids: Expr, count: Size) -> Expr:
    return _collect(op, op.full(ids.shape, 1, INT32), ids, count, "add", 0)


@translates("Bincount", "DenseBincount")
def bincount(op: NodeOps, ids: Expr, size: Expr, weights: Expr, *, binary_output: int = 0) -> Expr:
    """Empty weights are all one. DenseBincount counts each row of a matrix apart."""
    ids, count, dtype = ids.cast(INT64), size.sizes()[0], result_type(op)
    if binary_output or 0 in weights.dims:
        weights = op.full(ids.shape, 1, dtype)
    reduction = "max" if binary_output else "add"
    if op.node.op_type == "Bincount" or ids.rank < 2:
        return _collect(op, weights, ids, count, reduction, 0)
    rows = ids.shape[0]
    cells = op.Where((ids >= 0) & (ids < count), ids + op.arange(rows).unsqueeze(1) * count, -1)
    return _collect(op, weights, cells, rows * count, reduction, 0).reshape(rows, count)


@translates("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(op: Ops, *operands: Expr) -> Expr:
    """Of equal indices the last one counts."""
    indices, parts = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    sizes = parts[0].shape[indices[0].rank :]
    rows = op.concat([own.cast(INT64).reshape(product(own.shape)) for own in indices], 0)
    flat = [x.reshape(product(own.shape), *sizes) for own, x in zip(indices, parts, strict=True)]
    zeros = op.full([count_of(op, rows), *sizes], 0, parts[0].dtype)
    return _scatter_rows(op, zeros, rows, op.concat(flat, 0), None)
