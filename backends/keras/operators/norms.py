"""Normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.codegen.expr import Expr
from irconv.codegen.operands import Refusal, Tensor, Weight, without_filler
from irconv.graph.metadata import Role
from irconv.graph.training import training

from ..weights import can_hold
from ..words import KerasLayer, NotFunctional, cast, helpers, op, ops


@op("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    node: ir.Node,
) -> Expr:
    if x.rank < 2 or not {mean.role, variance.role} <= {Role.BUFFER, Role.CONSTANT}:
        raise Refusal("Keras needs stored statistics")
    options = {"epsilon": epsilon, "momentum": momentum}
    shape, marks = [mean.fixed_size(0)], training(node)
    weights = scale, bias, mean, variance
    if marks.batches is None or marks.has_fixed_statistics:
        return _norm("BatchNormalization", options, node, x, shape, *weights)
    count = Weight(mean.value, ir.Tensor(np.array(marks.batches, mean.data_type.numpy())))
    kind = "CumulativeBatchNormalization"
    return NotFunctional(_norm(kind, {"epsilon": epsilon}, node, x, shape, *weights, count))


@op("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5, num_groups: int, node: ir.Node
) -> Expr:
    options = {"groups": num_groups, "epsilon": epsilon}
    return _norm("GroupNormalization", options, node, x, [scale.fixed_size(0)], scale, bias)


@op("InstanceNormalization")
def instance_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5, node: ir.Node
) -> Expr:
    return group_norm(x, scale, bias, epsilon=epsilon, num_groups=scale.fixed_size(0), node=node)


@op("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    node: ir.Node,
) -> list[Expr]:
    axes = range(axis % x.rank, x.rank)
    options = {"axis": None if len(axes) == 1 else list(axes), "epsilon": epsilon}
    last = scale if scale.rank and scale.dims[-1] != 1 else x  # a scale of size 1 broadcasts
    shape = [*map(x.fixed_size, axes[:-1]), last.fixed_size(-1)]
    return [_norm("LayerNormalization", options, node, x, shape, scale, bias)]


@op("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, node: ir.Node
) -> Expr:
    if axis % x.rank != x.rank - 1 or scale.data_type != x.data_type:
        raise Refusal("Keras normalises the last axis, in one type")
    if can_hold(node, scale) and scale.dims == x.dims[-1:]:
        return KerasLayer("RMSNormalization", epsilon=epsilon, weights=[scale])(x)
    return ops.rms_normalization(x, epsilon=epsilon) * scale


@op("LRN")
def lrn(
    x: Tensor, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, size: int
) -> Expr:
    if x.data_type != ir.DataType.FLOAT or not isinstance(x.dims[1], int):
        raise Refusal("it needs float32 and a fixed number of channels")
    return helpers.local_response_norm(x, size, alpha=alpha, beta=beta, bias=bias)


def _norm(
    kind: str,
    options: dict[str, Any],
    node: ir.Node,
    x: Tensor,
    shape: Sequence[int],
    scale: Tensor,
    bias: Tensor | None,
    *statistics: Tensor | Weight,
) -> Expr:
    """The layer holds the scale and the bias that it may train; others are applied after it.

    It is frozen as a whole, and a frozen batch norm keeps its statistics too.
    """
    is_frozen = training(node).has_fixed_statistics if statistics else scale.is_frozen

    def fits(weight: Tensor | None) -> bool:
        if weight is None or weight.is_frozen != is_frozen:
            return False
        return can_hold(node, weight) and weight.dims == tuple(shape)

    gamma = scale if fits(scale) else None
    is_scaled = gamma is not None or not without_filler(scale, 1)
    beta = bias if is_scaled and fits(bias) else None
    y = KerasLayer(
        kind,
        **options,
        center=None if beta else False,
        scale=None if gamma else False,
        weights=[gamma, beta, *statistics],
        features=shape[-1],
    )(x)
    if not is_scaled:
        y = y * cast(scale, scale.data_type, x.data_type)
    if bias is None or beta is not None or not without_filler(bias, 0):
        return y
    return y + cast(bias, bias.data_type, x.data_type)
