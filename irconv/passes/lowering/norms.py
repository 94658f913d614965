"""Normalisations as arithmetic. Statistics of float16 are taken in float32."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from irconv.graph.expr import Expr, Ops, product, total, unrolled
from irconv.passes.lowering.padding import pad
from irconv.passes.lowering.rules import NodeOps, Outputs, rule


def _moments(x: Expr, axes: Iterable[int]) -> tuple[Expr, Expr, Expr]:
    """The centred tensor, its mean and its variance."""
    axes = tuple(axes)
    mean = x.mean(*axes, keepdims=True)
    centred = x - mean
    return centred, mean, (centred * centred).mean(*axes, keepdims=True)


def _standardised(x: Expr, axes: Iterable[int], epsilon: float) -> Expr:
    centred, _, variance = _moments(x.widened(), axes)
    return (centred / x.op.Sqrt(variance + epsilon)).cast(x.dtype)


def _per_channel(vector: Expr, like: Expr) -> Expr:
    return vector.cast(like.dtype).along(min(1, like.rank - 1), like.rank)


@rule("BatchNormalization")
def batch_norm(
    op: Ops,
    x: Expr,
    scale: Expr,
    bias: Expr,
    old_mean: Expr,
    old_variance: Expr,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> Outputs:
    wide, running = x.widened(), []
    if training_mode:
        centred, mean, variance = _moments(wide, (axis for axis in range(x.rank) if axis != 1))
        for old, new in (old_mean, mean), (old_variance, variance):
            running.append(old * momentum + new.reshape(-1).cast(old.dtype) * (1 - momentum))
    else:
        centred, variance = wide - _per_channel(old_mean, wide), _per_channel(old_variance, wide)
    gain = _per_channel(scale, wide) / op.Sqrt(variance + epsilon)
    return [(centred * gain + _per_channel(bias, wide)).cast(x.dtype), *running]


@rule("InstanceNormalization")
def instance_norm(op: Ops, x: Expr, scale: Expr, bias: Expr, *, epsilon: float) -> Expr:
    y = _standardised(x, range(2, x.rank), epsilon)
    return y * _per_channel(scale, x) + _per_channel(bias, x)


@rule("GroupNormalization")
def group_norm(
    op: Ops, x: Expr, scale: Expr, bias: Expr, *, epsilon: float, num_groups: int, stash_type: int
) -> Expr:
    grouped = x.reshape(x.shape[0], num_groups, product(x.shape[1:]) // num_groups)
    y = _standardised(grouped, [2], epsilon).reshape(*x.shape)
    return y * _per_channel(scale, x) + _per_channel(bias, x)


@rule("LayerNormalization")
def layer_norm(
    op: NodeOps,
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> Outputs:
    axes = range(axis % x.rank, x.rank)
    if len(op.node.outputs) > 1:
        _, mean, variance = _moments(x.widened(), axes)
        statistics = (
            s.cast(ir.DataType(stash_type)) for s in (mean, 1 / op.Sqrt(variance + epsilon))
        )
        return [*op.again(x, scale, bias, outputs=1), *statistics]
    y = _standardised(x, axes, epsilon) * scale
    return y if bias is None else y + bias


@rule("RMSNormalization")
def rms_norm(op: Ops, x: Expr, scale: Expr, *, axis: int, epsilon: float, stash_type: int) -> Expr:
    wide = x.widened()
    power = (wide * wide).mean(*range(axis % x.rank, x.rank), keepdims=True)
    return (wide / op.Sqrt(power + epsilon)).cast(scale.dtype) * scale


@rule("LpNormalization")
def lp_norm(op: Ops, x: Expr, *, axis: int, p: int) -> Expr | None:
    if p not in (1, 2):
        return None
    wide = x.widened()
    norm = op.ReduceL1(wide, [axis]) if p == 1 else op.ReduceL2(wide, [axis])
    return (wide / op.Where(op.Equal(norm, 0), 1, norm)).cast(x.dtype)


@rule("MeanVarianceNormalization")
def mean_variance_norm(op: Ops, x: Expr, *, axes: list[int], epsilon: float = 1e-9) -> Expr:
    centred, _, variance = _moments(x.widened(), axes)
    return (centred / (op.Sqrt(variance) + epsilon)).cast(x.dtype)


@rule("LRN")
def local_response_norm(
    op: Ops, x: Expr, *, size: int, alpha: float, beta: float, bias: float
) -> Expr:
    wide = x.widened()
    squares = pad(wide * wide, {1: ((size - 1) // 2, size // 2)})
    power = total(squares.slice(1, tap, tap + 1 - size or None) for tap in unrolled(size))
    return (wide / (power * (alpha / size) + bias) ** beta).cast(x.dtype)
