"""Operators that combine many elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph import formulas
from irconv.graph.build import Builder
from irconv.graph.dims import dims

from .indexing import diagonal
from .table import Operand, aten, cast, is_float, known_rank, promoted, size, translates

_LONGEST_AXIS = 2**31


@translates(aten.any.default, aten.any.dim, aten.any.dims, script_only=True)
def any_nonzero(
    b: Builder, x: ir.Value, axes: int | Sequence[int] | None = None, keepdim: bool = False
) -> ir.Value:
    """The exporter adds the numbers up as integers, so that 0.5, or 1 and -1, count as none."""
    flags = b.Cast(cast(b, x, ir.DataType.BOOL), to=ir.DataType.INT64)
    count = b.ReduceSum(flags, [axes] if isinstance(axes, int) else axes, keepdims=int(keepdim))
    return b.Greater(count, 0)


@translates(aten.cummax.default)
def running_maximum(b: Builder, x: ir.Value, axis: int) -> ir.Value:
    """ONNX has none, so each place takes the maximum of a row of its own."""
    count = known_rank(x)
    axis %= count
    places = b.Range(0, size(b, x, axis), 1)
    earlier = b.Min(b.Unsqueeze(places, [0]), b.Unsqueeze(places, [1]))
    return b.ReduceMax(b.Gather(x, earlier, axis=axis), [axis + 1], keepdims=0)


@translates(aten.searchsorted.Tensor)
def search_sorted(
    b: Builder,
    ordered: ir.Value,
    x: ir.Value,
    out_int32: bool,
    right: bool,
    side: str | None,
    _sorter: ir.Value | None,
) -> ir.Value:
    """Counts the elements that come before, which needs no order. NaN comes after all."""
    ordered, x = promoted(b, ordered, x)
    rows = b.Unsqueeze(ordered, [-2]) if known_rank(ordered) > 1 else ordered
    is_after = b.Greater if right or side == "right" else b.GreaterOrEqual
    before = b.Cast(b.Not(is_after(rows, b.Unsqueeze(x, [-1]))), to=ir.DataType.INT64)
    count = b.ReduceSum(before, [-1], keepdims=0)
    return cast(b, count, ir.DataType.INT32 if out_int32 else ir.DataType.INT64)


@translates(aten.cosine_similarity.default, script_only=True)
def cosine_similarity(b: Builder, x: ir.Value, y: ir.Value, axis: int, epsilon: float) -> ir.Value:
    """Epsilon bounds each norm, not their product."""
    x, y = promoted(b, x, y)
    if dims(x) is None or dims(x) != dims(y):
        x, y = b.Expand(x, b.Shape(y)), b.Expand(y, b.Shape(x))
    first, second = (b.Div(v, b.Max(b.ReduceL2(v, [axis]), epsilon)) for v in (x, y))
    return b.ReduceSum(b.Mul(first, second), [axis], keepdims=0)


@translates(aten.pairwise_distance.default, script_only=True)
def pairwise_distance(
    b: Builder, x: ir.Value, y: ir.Value, order: float, epsilon: float, keepdim: bool
) -> ir.Value:
    """Epsilon is added to the differences, not to the order."""
    gaps, keepdims = b.Abs(b.Add(b.Sub(*promoted(b, x, y)), epsilon)), int(keepdim)
    if math.isinf(order):
        return (b.ReduceMax if order > 0 else b.ReduceMin)(gaps, [-1], keepdims=keepdims)
    if order == 0:
        return b.ReduceSum(b.Sign(gaps), [-1], keepdims=keepdims)
    total = b.ReduceSum(b.Pow(gaps, cast(b, order, gaps.dtype)), [-1], keepdims=keepdims)
    return b.Pow(total, cast(b, 1 / order, gaps.dtype))


@translates(aten.logcumsumexp.default)
def logcumsumexp(b: Builder, x: ir.Value, axis: int) -> ir.Value:
    """A scan by doubling. Less the maximum of the whole axis, its first elements would vanish."""
    if not known_rank(x):
        return b.Identity(x)
    length = (dims(x) or ())[axis]
    end = b.Gather(b.Shape(x), [axis])
    for step in range(((length if isinstance(length, int) else _LONGEST_AXIS) - 1).bit_length()):
        distance = b.Min(end, [2**step])
        padded = b.Pad(x, b.Concat(distance, [0], axis=0), -math.inf, [axis])
        x = formulas.logaddexp(b, x, b.Slice(padded, [0], end, [axis]))
    return x


@translates(aten.trace.default)
def trace(b: Builder, x: ir.Value) -> ir.Value:
    summands = x if is_float(x) else cast(b, x, ir.DataType.INT64)
    return b.ReduceSum(diagonal(b, summands, 0, 0, 1), keepdims=0)


@translates(aten.addmm.default, aten.baddbmm.default, when=lambda *args: args[3] == 0)
def product_without_bias(
    b: Builder, _bias: ir.Value, x: ir.Value, y: ir.Value, _beta: float, alpha: Operand
) -> ir.Value:
    """With a `beta` of 0 the bias is not read, so its infinities give no NaN."""
    return b.Mul(b.MatMul(x, y), cast(b, alpha, x.dtype))


@translates(aten.cross_entropy_loss.default, when=lambda *args: args[5] != 0)
def smoothed_cross_entropy(_b: Builder, *_arguments: object) -> ir.Value:
    raise UnsupportedError("cross entropy has label_smoothing, which the exporter would leave out")
