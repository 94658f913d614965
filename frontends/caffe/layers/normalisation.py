"""Layers that divide by a statistic of their input."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.errors import UnsupportedError
from irconv.graph.allowance import reserve
from irconv.graph.expr import Expr
from irconv.graph.metadata import Role
from irconv.graph.tensors import lazy
from irconv.graph.training import marked

from ..builder import LayerBuilder
from ..registry import register_layer
from .sizes import fixed, require, reshape, shape_of


@register_layer("BatchNorm", "batch_norm_param")
def batch_norm(b: LayerBuilder, x: ir.Value) -> ir.Value:
    shape = shape_of(x, at_least=1)
    if not _uses_stored_statistics(b):
        centred, spread = _moments(b.op(x), [0, *range(2, len(shape))])
        return b.Div(centred, b.Sqrt(spread + b.param.eps))
    channels = fixed(shape[1:2]) or [1]
    mean = _statistic(b, 0, "running_mean", channels)
    variance = _statistic(b, 1, "running_var", channels)
    reserve(b.model, 2, *channels)
    y = b.BatchNormalization(
        x if len(shape) > 1 else reshape(b, x, [*shape, 1]),
        b.constant(np.ones(channels, np.float32), name="ones"),
        b.constant(np.zeros(channels, np.float32), name="zeros"),
        mean,
        variance,
        epsilon=b.param.eps,
        momentum=b.param.moving_average_fraction,
    )
    # A deploy net says `use_global_stats: true` however it was trained.
    is_fixed = b.has_loss and b.param.has("use_global_stats") and b.param.use_global_stats
    return reshape(
        b, marked(y, has_fixed_statistics=is_fixed and not b.source.message.include), shape
    )


@register_layer("BN", "bn_param")
def segnet_batch_norm(b: LayerBuilder, x: ir.Value) -> ir.Value:
    """SegNet folds the statistics into a scale and a shift before inference."""
    if b.param.bn_mode != "INFERENCE":
        raise UnsupportedError("BN differs between forks; SegNet's `bn_mode: INFERENCE` is read")
    channels = fixed(shape_of(x, 4)[1:2])
    view = [*channels, 1, 1]
    y = b.Mul(x, b.weight(0, "weight", channels, view))
    return b.Add(y, b.weight(1, "bias", channels, view))


@register_layer("LRN", "lrn_param")
def local_response(b: LayerBuilder, x: ir.Value) -> ir.Value:
    shape_of(x, 4)
    size, alpha, beta = b.param.local_size, b.param.alpha, b.param.beta
    require(size % 2, f"`local_size` is {size}, and must be odd.")
    if b.param.norm_region == "WITHIN_CHANNEL":
        energy = b.AveragePool(
            b.Mul(x, x), kernel_shape=[size] * 2, pads=[size // 2] * 4, count_include_pad=1
        )
        return b.Div(x, (b.op(energy) * alpha + 1) ** beta)
    if alpha == 0 or beta == 0:  # which onnxruntime's LRN refuses
        return b.Div(x, b.Pow(b.constant(b.param.k), beta))
    if not (alpha > 0 and beta > 0):
        raise UnsupportedError("LRN across channels with a negative `alpha` or `beta`")
    return b.LRN(x, size=size, alpha=alpha, beta=beta, bias=b.param.k)


@register_layer("MVN", "mvn_param")
def mean_variance(b: LayerBuilder, x: ir.Value) -> ir.Value:
    shape = shape_of(x)
    require(len(shape) <= 4, "it takes at most 4 axes.")
    x = reshape(b, x, [*shape, 1, 1, 1, 1][:4])
    centred, variance = _moments(b.op(x), [1, 2, 3] if b.param.across_channels else [2, 3])
    if not b.param.normalize_variance:
        return b.Identity(centred)
    return b.Div(centred, b.op.Sqrt(variance) + b.param.eps)


@register_layer("Normalize", "norm_param")
def normalize(b: LayerBuilder, x: ir.Value) -> Expr:
    shape = shape_of(x, at_least=2)
    if b.param.channel_shared:
        scale = b.weight(0, "weight", [1])
    else:
        channels = fixed(shape[1:2])
        scale = b.weight(0, "weight", channels, channels + [1] * len(shape[2:]))
    axes = list(range(1, len(shape))) if b.param.across_spatial else [1]
    return b.op(x) / b.Sqrt(b.op.ReduceSumSquare(x, axes) + b.param.eps) * scale


def _uses_stored_statistics(b: LayerBuilder) -> bool:
    is_set, is_training = b.param.has("use_global_stats"), b.source.is_training
    if b.source.is_from_snapshot and is_training:
        if is_set and not b.param.use_global_stats and not b.source.is_only_for_training:
            raise UnsupportedError(
                "a training snapshot does not say whether `use_global_stats: false` holds at "
                "inference too; give the prototxt"
            )
        return True
    if b.param.use_global_stats if is_set else not is_training:
        return True
    events.warn(
        "As in Caffe, this normalises by each batch's own statistics. "
        "For the stored ones, set `use_global_stats: true`."
    )
    return False


def _statistic(b: LayerBuilder, index: int, name: str, shape: Sequence[int]) -> ir.Value:
    """Caffe stores running sums, and in blob 2 the weight of all that was summed."""
    total, count = b.blob(index, shape), b.blob(2, [1]).read().item()
    factor = 1 / count if count else 0
    average = lazy(lambda: total.read().reshape(shape) * factor, shape, ir.DataType.FLOAT)
    return b.shared(index, name, average, Role.BUFFER)


def _moments(x: Expr, axes: list[int]) -> tuple[Expr, Expr]:
    """The input less its mean, and its variance."""
    centred = x - x.mean(*axes, keepdims=True)
    return centred, (centred * centred).mean(*axes, keepdims=True)
