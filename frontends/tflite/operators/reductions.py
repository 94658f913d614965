"""Operators that work along an axis."""

from __future__ import annotations

from collections.abc import Callable

from irconv.graph.expr import BOOL, INT32, INT64, Expr, Ops

from ...tensorflow.operators.scattering import count_of, reduce_segments
from ..table import Complex, fixed, operator

_REDUCTIONS = {"MEAN": "Mean", "SUM": "Sum", "REDUCE_PROD": "Prod", "REDUCE_MAX": "Max"}
_REDUCTIONS |= {"REDUCE_MIN": "Min", "REDUCE_ANY": "Max", "REDUCE_ALL": "Min"}


def _reduction(op_type: str) -> Callable[..., Expr]:
    def reduce(op: Ops, x: Expr, axes: Expr, *, keep_dims: bool = False) -> Expr:
        if not x.rank or not (chosen := sorted({axis % x.rank for axis in fixed(axes)})):
            return x
        numbers = x.cast(INT32) if x.dtype == BOOL else x
        y = op.emit(op_type, numbers, chosen, keepdims=int(keep_dims))[0]
        return y > 0 if x.dtype == BOOL else y

    return reduce


def _segments(kind: str) -> Callable[..., Expr]:
    return lambda op, x, ids, n: reduce_segments(op, kind, x, ids, n.sizes()[0], is_finite=True)


for _name, _kind in _REDUCTIONS.items():
    operator(_name)(_reduction(f"Reduce{_kind}"))
for _kind in "Sum", "Prod", "Max", "Min":
    operator(f"UNSORTED_SEGMENT_{_kind.upper()}")(_segments(_kind))

operator("SEGMENT_SUM")(lambda op, x, ids: reduce_segments(op, "Sum", x, ids, count_of(op, ids)))
operator("ARG_MAX")(lambda op, x, axis: op.ArgMax(_sortable(x), axis=fixed(axis)[0], keepdims=0))
operator("ARG_MIN")(lambda op, x, axis: op.ArgMin(_sortable(x), axis=fixed(axis)[0], keepdims=0))


def _sortable(x: Expr) -> Expr:
    return x if x.dtype.is_floating_point() or x.dtype == INT32 else x.cast(INT64)


@operator("TOPK_V2")
def top_k(op: Ops, x: Expr, k: Expr) -> list[Expr]:
    return op.emit("TopK", _sortable(x), k.sizes(), outputs=2)


@operator("UNIQUE")
def unique(op: Ops, x: Expr) -> list[Expr]:
    wide = x.cast(INT64) if x.dtype.is_integer() else x
    return op.emit("Unique", wide, outputs=4, sorted=0)[::2]


@operator("CUMSUM")
def cumsum(op: Ops, x: Expr, axis: Expr, *, exclusive: bool = False, reverse: bool = False) -> Expr:
    along = op.const(fixed(axis)[0], INT64)
    return op.CumSum(x, along, exclusive=int(exclusive), reverse=int(reverse))


@operator("RFFT2D")
def real_fft(op: Ops, x: Expr, lengths: Expr) -> Complex:
    """Of the last two axes, each cut or padded to its length. A 1-D transform has one row."""
    for axis, length in zip((-2, -1), fixed(lengths), strict=True):
        if x.dims[axis] != length:
            x = op.Pad(x, [0, length - x.shape[axis]], None, [axis % x.rank])
    y = op.DFT(x.unsqueeze(-1), None, op.const(x.rank - 1, INT64), onesided=1)
    if fixed(lengths)[0] > 1:
        y = op.DFT(y, None, op.const(x.rank - 2, INT64))
    return Complex(y.take(0, -1), y.take(1, -1))
