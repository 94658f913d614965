"""Reductions, running sums and rankings."""

from __future__ import annotations

import onnx_ir as ir

from irconv.codegen.arguments import extreme_of_nothing
from irconv.codegen.expr import Expr
from irconv.codegen.operands import Tensor
from irconv.codegen.statements import unpack
from irconv.graph.dims import dims, is_anonymous

from ..words import (
    KerasLayer,
    at_least_float32,
    cast,
    helpers,
    last_as_negative,
    one_or_all,
    op,
    ops,
    sliced,
)
from .arithmetic import divide_integers

_REDUCTIONS = {f"Reduce{name.title()}": name for name in ("sum", "mean", "prod", "max", "min")}


@op(*_REDUCTIONS)
def reduce(
    x: Tensor,
    axes: Tensor | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    node: ir.Node,
) -> Expr:
    name, dtype = _REDUCTIONS[node.op_type], x.data_type
    given = axes.constant_ints() if axes else []
    chosen = sorted(
        {last_as_negative(axis, x.least_rank) for axis in given}, key=lambda n: (n < 0, n)
    )
    if x.value.shape == () or (not chosen and noop_with_empty_axes):
        return x
    axis = one_or_all(chosen) if chosen else None
    options = {"axis": axis, "keepdims": bool(keepdims) or None}
    if dtype == ir.DataType.BOOL:
        return (ops.any if name == "max" else ops.all)(x, **options)
    may_be_empty = any(size == 0 or is_anonymous(size) for size in dims(x.value) or [0])
    is_spatial = 3 <= x.least_rank <= 5 and chosen == list(range(1, x.rank - 1))
    if (
        is_spatial
        and dtype == ir.DataType.FLOAT
        and (name == "mean" or (name == "max" and not may_be_empty))
    ):
        kind = f"Global{'Max' if name == 'max' else 'Average'}Pooling{x.rank - 2}D"
        return KerasLayer(kind, keepdims=options["keepdims"])(x)
    if name in ("max", "min") and may_be_empty:
        options["initial"] = extreme_of_nothing(dtype, is_maximum=name == "max")
    if name == "mean" and not x.is_float:
        total, count = (ops.sum(y, **options) for y in (x, ops.ones_like(x)))
        return divide_integers(total, count, dtype)
    wide = _accumulator(dtype) if name in ("sum", "prod") else dtype
    return cast(getattr(ops, name)(cast(x, dtype, wide), **options), wide, dtype)


def _accumulator(dtype: ir.DataType) -> ir.DataType:
    """In float16, a running sum stops growing at 2,048."""
    return at_least_float32(dtype) if dtype.is_floating_point() else dtype


@op("ArgMax", "ArgMin")
def arg_extreme(x: Tensor, *, axis: int = 0, keepdims: int = 1, node: ir.Node) -> Expr:
    function = getattr(ops, node.op_type.lower())
    axis = last_as_negative(axis, x.least_rank)
    values = helpers.unsigned_zeros(x) if x.is_float else x
    return ops.cast(function(values, axis=axis, keepdims=bool(keepdims) or None), "int64")


@op("CumSum")
def cumsum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Expr:
    along = axis.constant_ints()[0] % x.rank
    y = ops.flip(x, along) if reverse else x
    if exclusive:
        shifted = ops.pad(y, [(int(other == along), 0) for other in range(x.rank)])
        y = sliced(shifted, x.rank, {along: slice(-1)})
    dtype, wide = x.data_type, _accumulator(x.data_type)
    y = cast(ops.cumsum(cast(y, dtype, wide), axis=along), wide, dtype)
    return ops.flip(y, along) if reverse else y


@op("TopK")
def top_k(x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Expr]:
    """The results are always sorted, which is also one of the orders that `sorted=0` allows."""
    axis = last_as_negative(axis, x.rank)

    def swap(y: Expr) -> Expr:
        return y if axis == -1 else ops.swapaxes(y, axis, -1)

    def turn(y: Expr) -> Expr:
        return y if largest else -y if x.is_float else ops.bitwise_not(y)

    ranked = helpers.unsigned_zeros(turn(swap(x))) if x.is_float else turn(swap(x))
    values, indices = unpack(ops.top_k(ranked, k.integers()[0]), "values", "indices")
    return [swap(turn(values)), ops.cast(swap(indices), "int64")]
