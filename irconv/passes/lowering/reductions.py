"""Reductions and scans that are made of the basic ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from irconv.graph.expr import DOUBLE, Expr, Ops
from irconv.passes.lowering.rules import NodeOps, rule


def _real(x: Expr) -> Expr:
    return x.widened() if x.dtype.is_floating_point() else x.cast(DOUBLE)


@rule("ReduceL1")
def reduce_l1(op: Ops, x: Expr, axes: Expr | None = None, **options: Any) -> Expr:
    return op.ReduceSum(op.Abs(x), axes, **options)


@rule("ReduceSumSquare")
def reduce_sum_square(op: Ops, x: Expr, axes: Expr | None = None, **options: Any) -> Expr:
    return op.ReduceSum(x * x, axes, **options)


@rule("ReduceL2")
def reduce_l2(op: Ops, x: Expr, axes: Expr | None = None, **options: Any) -> Expr:
    return op.Sqrt(op.ReduceSumSquare(_real(x), axes, **options)).cast(x.dtype)


@rule("ReduceLogSum")
def reduce_log_sum(op: Ops, x: Expr, axes: Expr | None = None, **options: Any) -> Expr:
    return op.Log(op.ReduceSum(_real(x), axes, **options)).cast(x.dtype)


@rule("ReduceLogSumExp")
def reduce_log_sum_exp(op: Ops, x: Expr, axes: Expr | None = None, **options: Any) -> Expr:
    real = _real(x)
    if 0 in x.dims:
        return op.ReduceLogSum(x, axes, **options)
    peak = op.ReduceMax(real, axes, **options | {"keepdims": 1})
    shift = op.Where(op.Abs(peak) < np.inf, peak, 0)
    y = op.ReduceLogSum(op.Exp(real - shift), axes, **options)
    if not options.get("keepdims", 1):
        shift = op.ReduceMax(shift, axes, **options)
    return (y + shift).cast(x.dtype)


@rule("ArgMax", "ArgMin")
def last_index(
    op: NodeOps, x: Expr, *, axis: int, keepdims: int, select_last_index: int
) -> Expr | None:
    if not select_last_index:
        return None
    return x.shape[axis] - 1 - op.again(x.flip(axis), select_last_index=None)[0]


@rule("Hardmax")
def hardmax(op: Ops, x: Expr, *, axis: int) -> Expr:
    positions = op.arange(x.shape[axis]).along(axis, x.rank)
    return op.Equal(op.ArgMax(x, axis=axis), positions).cast(x.dtype)


@rule("CumProd")
def cumulative_product(op: Ops, x: Expr, axis: Expr, *, exclusive: int, reverse: int) -> Expr:
    (index,) = axis.ints()
    steps = (x.flip(index) if reverse else x).move_axis(index, 0)

    def step(so_far: Expr, factor: Expr) -> list[Expr]:
        after = so_far * factor
        return [after, so_far if exclusive else after]

    body = op.subgraph(step, *((name, steps.dims[1:], x.dtype) for name in ("product", "factor")))
    ones = op.full(steps.shape[1:], 1, x.dtype)
    y = op.emit("Scan", ones, steps, outputs=2, body=body, num_scan_inputs=1)[1].move_axis(0, index)
    return y.flip(index) if reverse else y


@rule("Size")
def size(op: Ops, x: Expr) -> Expr:
    return op.ReduceProd(op.Shape(x), keepdims=0)
