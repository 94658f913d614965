"""Operators that reduce, scan or sort along axes."""

from __future__ import annotations

import math

import onnx_ir as ir

from irconv.graph.expr import INT32, INT64

from .. import words
from ..graph import Shape, Tensor
from ..words import TENSOR_TYPE_INT32, move_axis, op
from .elementwise import bitwise_not

_NAMES = {
    "ReduceSum": "SUM",
    "ReduceMean": "MEAN",
    "ReduceMax": "REDUCE_MAX",
    "ReduceMin": "REDUCE_MIN",
    "ReduceProd": "REDUCE_PROD",
}
_OF_NOTHING = {"ReduceMax": -math.inf, "ReduceMin": math.inf}


def reduced(name: str, x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    shape = None
    if x.shape is not None:
        axes = sorted(axis % x.rank for axis in axes)
        shape = [1 if a in axes else n for a, n in enumerate(x.dims) if keepdims or a not in axes]
    return x.b.emit(name, x, axes, shape=shape, keepDims=keepdims)


@op(*_NAMES)
def reduce(
    x: Tensor,
    axes: Tensor | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    node: ir.Node,
) -> Tensor:
    chosen = [] if axes is None else axes.ints()
    if not chosen and (noop_with_empty_axes or not x.rank):
        return x
    chosen = chosen or list(range(x.rank))
    y = reduced(_NAMES[node.op_type], x, chosen, bool(keepdims))
    if x.is_float and node.op_type in _OF_NOTHING and x.shape and 0 in [x.dims[a] for a in chosen]:
        return words.fill(words.sizes_of(y), x.b.constant(_OF_NOTHING[node.op_type], x.dtype))
    return y


@op("ArgMax", "ArgMin")
def position(x: Tensor, *, axis: int = 0, keepdims: int = 1, node: ir.Node) -> Tensor:
    b, axis, kind = x.b, axis % x.rank, node.op_type.removeprefix("Arg").upper()
    if not x.is_float and x.dtype.bitwidth >= 32 and x.dtype != INT32:
        x, kind = b.elementwise("EQUAL", x, reduced(f"REDUCE_{kind}", x, [axis], True)), "MAX"
    shape = [*x.dims[:axis], *x.dims[axis + 1 :]]
    y = b.emit(f"ARG_{kind}", x, axis, shape=shape, dtype=INT32, outputType=TENSOR_TYPE_INT32)
    return (words.unsqueeze(y, axis) if keepdims else y).cast(INT64)


@op("Softmax", "LogSoftmax")
def softmax(x: Tensor, *, axis: int = -1, node: ir.Node) -> Tensor:
    if axis != -1 and axis % x.rank != x.rank - 1:
        return move_axis(softmax(move_axis(x, axis, -1), node=node), -1, axis)
    if node.op_type == "LogSoftmax":
        return x.b.elementwise("LOG_SOFTMAX", x)
    return x.b.elementwise("SOFTMAX", x, beta=1.0)


@op("CumSum")
def cumulative_sum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = words.integers(axis)[0]
    return x.b.emit("CUMSUM", x, along, shape=x.shape, exclusive=exclusive, reverse=reverse)


@op("TopK")
def top_k(
    x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1, out: Shape | None
) -> list[Tensor]:
    def reversed_order(y: Tensor) -> Tensor:
        return y if largest else y.b.elementwise("NEG", y) if y.is_float else bitwise_not(y)

    (count,), rows = words.integers(k), move_axis(reversed_order(x), axis, -1)
    shape = [*rows.dims[:-1], out[axis] if out else None]
    values, places = x.b.emit_many("TOPK_V2", [rows, count], [(None, shape), (INT32, shape)])
    return [move_axis(reversed_order(values), -1, axis), move_axis(places, -1, axis).cast(INT64)]
