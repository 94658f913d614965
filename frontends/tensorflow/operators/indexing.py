"""Operators that pick elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irconv.errors import UnsupportedError
from irconv.graph.expr import BOOL, DOUBLE, END, FLOAT, INT32, INT64, Expr, Ops, Size, larger
from irconv.graph.read import Array
from irconv.passes.lowering.rules import NodeOps

from .elementwise import select
from .table import result_type, translates

IGNORE = "IGNORE"
"""The `bad_indices_policy` under which an index out of range is no error."""
_MOST_COMPARED = 64


def is_inside(op: Ops, indices: Expr, x: Expr) -> Expr:
    """Whether the coordinates along the last axis lie within `x`."""
    sizes = op.vector(x.shape[: indices.fixed_size(-1)])
    return op.Equal(((indices < 0) | (indices >= sizes)).cast(INT32).sum(-1), 0)


def with_length(op: Ops, x: Expr, axis: int, length: Size) -> Expr:
    """Cut off, or filled up with zeros, at the end."""
    size, axis = x.shape[axis], axis % x.rank
    if (missing := larger(length - size, 0)) != 0:
        x = op.Pad(x, [0, missing], None, [axis])
    is_long = isinstance(missing, Expr) or size + missing != length
    return x.slice(axis, 0, length) if is_long else x


def bucket(op: Ops, x: Expr, boundaries: Array) -> Expr:
    """How many of the sorted boundaries each element has reached. A NaN is past them all."""
    count = len(boundaries)
    if count <= _MOST_COMPARED:
        return count - (x.unsqueeze(-1) < op.const(boundaries, x.dtype)).cast(INT64).sum(-1)
    steps = count.bit_length()  # a binary search, in a table that repeats the last boundary
    table = op.const(np.pad(boundaries, (0, 2**steps - count), "edge"), x.dtype)
    reached = op.const(0, INT64)
    for step in (1 << power for power in reversed(range(steps))):
        reached = op.Where(x < table.take(reached + (step - 1)), reached, reached + step)
    return op.Min(reached, count)


@translates("Bucketize")
def bucketize(op: Ops, x: Expr, *, boundaries: Sequence[float] = ()) -> Expr:
    """The boundaries are float32, and integers are compared as that."""
    x = x if x.dtype == DOUBLE else x.cast(FLOAT)
    return bucket(op, x, np.array(boundaries, np.float32)).cast(INT32)


@translates("LowerBound", "UpperBound")
def search_sorted(op: NodeOps, rows: Expr, x: Expr) -> Expr:
    is_upper = op.node.op_type == "UpperBound"
    if is_upper and rows.known is not None and len(rows.known) == 1:
        return bucket(op, x, rows.known[0]).cast(result_type(op))
    rows, x = rows.unsqueeze(1), x.unsqueeze(2)
    is_before = op.Not(x < rows) if is_upper else rows < x
    return is_before.cast(result_type(op)).sum(-1)


@translates("OneHot")
def one_hot(op: Ops, indices: Expr, depth: Expr, on: Expr, off: Expr, *, axis: int = -1) -> Expr:
    """A negative index is hot nowhere. In ONNX's OneHot it counts from the end."""
    wanted, classes = indices.cast(INT64).unsqueeze(axis), op.arange(depth.sizes()[0])
    classes = classes if axis == -1 else classes.along(axis, wanted.rank)
    return select(op, op.Equal(wanted, classes), on, off)


@translates("GatherNd")
def gather_nd(op: Ops, x: Expr, indices: Expr, *, bad_indices_policy: str = "") -> Expr:
    indices = indices.cast(INT64)
    if bad_indices_policy != IGNORE:
        return op.GatherND(x, indices)
    inside = is_inside(op, indices, x)
    y = op.GatherND(x, op.Where(inside.unsqueeze(-1), indices, 0))
    return select(op, inside.along(0, y.rank), y, op.const(0, x.dtype))


@translates("Slice")
def slice_(op: Ops, x: Expr, begin: Expr, size: Expr) -> Expr:
    """A size of -1 reaches the end. tf2onnx's sum for that overflows."""
    begin, size = begin.cast(INT64), size.cast(INT64)
    reaches_end = size < 0 if size.is_constant else op.Equal(size, -1)  # as `contents` can follow
    return op.Slice(x, begin, op.Where(reaches_end, END, begin + size))


@translates("TopKV2")
def top_k(op: NodeOps, x: Expr, k: Expr) -> list[Expr]:
    """tf2onnx sorts every type as float32."""
    wide = x.cast(INT64) if x.dtype.is_integer() and x.dtype != INT32 else x
    values, indices = op.emit("TopK", wide, k.sizes(), outputs=2)
    return [values.cast(x.dtype), indices.cast(result_type(op, 1))]


@translates("Unique", "UniqueWithCounts")
def unique(op: NodeOps, x: Expr) -> list[Expr]:
    wide = x.cast(INT64) if x.dtype.is_integer() or x.dtype == BOOL else x
    values, _, indices, counts = op.emit("Unique", wide, outputs=4, sorted=0)
    results = [values, indices, counts][: len(op.node.outputs)]
    return [result.cast(result_type(op, index)) for index, result in enumerate(results)]


@translates("MatrixBandPart")
def band_part(op: Ops, x: Expr, below: Expr, above: Expr) -> Expr:
    """tf2onnx multiplies by a mask, which makes NaN of an attention mask's -inf."""
    rows, columns = x.shape[-2:]
    offset = op.arange(columns) - op.arange(rows).unsqueeze(1)
    below, above = below.cast(INT64), above.cast(INT64)
    inside = ((below < 0) | (offset >= -below)) & ((above < 0) | (offset <= above))
    return select(op, inside, x, op.const(0, x.dtype))


@translates("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonal(op: Ops, x: Expr, diagonal: Expr, k: Expr | None = None) -> Expr:
    if len(offsets := {0} if k is None else set(k.ints())) > 1:
        raise UnsupportedError("only one diagonal can be set at a time")
    offset, (rows, columns) = offsets.pop(), x.shape[-2:]
    row, column = op.arange(rows).unsqueeze(1), op.arange(columns)
    places = op.Min(row if offset >= 0 else column.unsqueeze(0), diagonal.shape[-1] - 1)
    return select(op, op.Equal(column - row, offset), diagonal.take(places, -1), x)


@translates("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(op: Ops, logits: Expr, labels: Expr) -> list[Expr]:
    """The loss and its gradient. tf2onnx takes the log of a probability that may underflow."""
    scores, labels = op.LogSoftmax(logits), labels.cast(INT64).unsqueeze(1)
    is_label = op.Equal(labels, op.arange(logits.shape[1]))
    loss = -op.GatherElements(scores, labels, axis=1).squeeze(1)
    return [loss, op.Exp(scores) - is_label.cast(logits.dtype)]
