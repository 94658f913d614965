"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irconv.graph.expr import Expr
from irconv.graph.metadata import Role
from irconv.graph.training import marked

from ..arguments import Ints
from ..builder import LayerBuilder, Value, axes_of, listed, rank_of, size_of
from ..table import UnknownError, layer, op

_EPSILON = 1e-7


def _affine(b: LayerBuilder, shape: Sequence[int], scale: bool, center: bool) -> list[Value]:
    gamma = b.weight("gamma", shape) if scale else b.table(shape, 1.0, "ones")
    beta = b.weight("beta", shape) if center else b.table(shape, 0.0, "zeros")
    return [gamma, beta]


@layer(
    "BatchNormalization BatchNormalizationV1 BatchNormalizationV2 SyncBatchNormalization",
    masks=True,
    precise=True,
    ignores="synchronized renorm_clipping renorm_momentum fused mask",
)
def batch_norm(
    b: LayerBuilder,
    x: Value,
    *,
    axis: Ints = -1,
    momentum: float = 0.99,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    renorm: bool = False,
    training: bool | None = None,
) -> Expr:
    [axis] = listed(axis, 1)
    if training and b.current.config.get("trainable", True):
        raise UnknownError("it is called with training=True")
    shape = [size_of(x, axis)]
    weights = _affine(b, shape, scale, center)
    weights += [b.weight(name, shape, Role.BUFFER) for name in ("moving_mean", "moving_variance")]
    b.skip_weights(3 * renorm)
    moved = b.op(b.floats(x)).move_axis(axis, 1)
    y = b.op.BatchNormalization(moved, *weights, epsilon=epsilon, momentum=momentum)
    marked(y.value, has_fixed_statistics=b.is_frozen or b.is_inference)
    return y.move_axis(1, axis)


@layer("LayerNormalization", masks=True, precise=True)
def layer_norm(
    b: LayerBuilder,
    x: Value,
    *,
    axis: Ints = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    rms_scaling: bool = False,
) -> Expr:
    if rms_scaling:
        raise UnknownError("irconv does not know rms_scaling")
    axes = sorted(axes_of(x, axis))
    gamma, beta = _affine(b, [size_of(x, each) for each in axes], scale, center)
    perm = [each for each in range(rank_of(x)) if each not in axes] + axes
    y = b.op.LayerNormalization(
        b.op(x).transpose(*perm), gamma, beta if center else None, axis=-len(axes), epsilon=epsilon
    )
    return y.transpose(*np.argsort(perm).tolist())


@layer("GroupNormalization", masks=True, precise=True)
def group_norm(
    b: LayerBuilder,
    x: Value,
    *,
    groups: int = 32,
    axis: int = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
) -> Expr:
    if x in b.masks and b.release[0] == 2:
        raise UnknownError("its statistics follow a mask")
    channels = size_of(x, axis)
    weights, y = _affine(b, [channels], scale, center), b.op(x).move_axis(axis, 1)
    groups = channels if groups == -1 else groups
    if groups < 1 or channels % groups:
        raise UnknownError(f"its {channels} channels do not make {groups} groups")
    if rank_of(x) == 2:
        y = b.op.GroupNormalization(y.unsqueeze(2), *weights, num_groups=groups, epsilon=epsilon)
        return b.op.Flatten(y)
    if groups == channels:
        y = b.op.InstanceNormalization(y, *weights, epsilon=epsilon)
    else:
        y = b.op.GroupNormalization(y, *weights, num_groups=groups, epsilon=epsilon)
    return y.move_axis(1, axis)


@layer("RMSNormalization", precise=True)
def rms_norm(b: LayerBuilder, x: Value, *, axis: Ints = -1, epsilon: float = 1e-6) -> Value:
    scale = b.weight("scale", [size_of(x, each) for each in sorted(axes_of(x, axis))])
    return rms_norm_op(b, x, scale, axis=axis, epsilon=epsilon)


@op("RMSNorm")
def rms_norm_op(
    b: LayerBuilder, x: Value, scale: Any = None, *, axis: Ints = -1, epsilon: float | None = None
) -> Value:
    energy = b.ReduceMean(b.Mul(x, x), listed(axis))
    y = b.Div(x, b.Sqrt(b.Add(energy, _EPSILON if epsilon is None else epsilon)))
    return y if scale is None else b.Mul(*b.promoted(y, scale))


def unit_length(b: LayerBuilder, x: Value, axis: Ints | None, least_square: float) -> Value:
    energy = b.ReduceSum(b.Mul(x, x), None if axis is None else listed(axis))
    return b.Div(x, b.Sqrt(b.Max(energy, least_square)))


@layer("UnitNormalization", masks=True)
def unit_norm(b: LayerBuilder, x: Value, *, axis: Ints | None = -1) -> Value:
    return unit_length(b, x, axis, 1e-12 if b.release[0] == 2 else 1e-24)


@op("Normalize")
def normalize(
    b: LayerBuilder,
    x: Value,
    *,
    axis: Ints | None = -1,
    order: int = 2,
    epsilon: float | None = None,
) -> Value:
    if order != 2:
        raise UnknownError(f"irconv does not know the order {order}")
    least = _EPSILON if epsilon is None else epsilon
    return unit_length(b, x, axis, least * least)
