"""Normalisation layers."""

from __future__ import annotations

import onnx_ir as ir

from irconv.codegen.arguments import is_mixed_precision, unless
from irconv.codegen.expr import Expr, literal
from irconv.codegen.operands import Layer, Refusal, Tensor, without_filler
from irconv.graph.dims import is_static, product
from irconv.graph.metadata import Role
from irconv.graph.moves import MOVES
from irconv.graph.read import is_stored, upstream_of
from irconv.graph.training import training

from ..words import SELF, F, are_learned, for_images, helpers, nn, op


def _affine(x: Tensor, scale: Tensor, shift: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    if any(weight and weight.data_type != x.data_type for weight in (scale, shift)):
        raise Refusal("its weights have another type than its input")
    return _unless_fillers(scale, shift)


def _unless_fillers(scale: Tensor, shift: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """A layer's weight and bias; neither, if both only stand in for what the layer lacks."""
    if without_filler(scale, 1) or without_filler(shift, 0):
        return scale, shift
    return None, None


def _are_stored(*weights: Tensor | None) -> bool:
    return all(weight is None or weight.is_holdable for weight in weights)


@op("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    node: ir.Node,
) -> Expr:
    weight, bias = _unless_fillers(scale, shift)
    fits = mean.data_type == x.data_type or is_mixed_precision(x.data_type, mean.data_type)
    if x.rank < 2 or not fits or scale.data_type != mean.data_type:
        raise Refusal("its input has no channels, or its statistics have another type")
    if any(not is_stored(upstream_of(each.value, *MOVES, "Cast")) for each in (mean, variance)):
        raise Refusal("PyTorch's batch norm gives its statistics no gradient")
    marks, share = training(node), unless(round(1 - momentum, 7), 0.1)
    if x.rank > 5 or not _are_stored(scale, shift, mean, variance):
        is_updated = mean.role == variance.role == Role.BUFFER and not marks.has_fixed_statistics
        update = {"training": SELF.training, "momentum": share} if is_updated else {}
        return F.batch_norm(x, mean, variance, weight, bias, **update, eps=epsilon)
    constructor = (nn.BatchNorm1d if x.rank == 2 else for_images(nn, "BatchNorm", x))(
        mean.fixed_size(0),
        eps=unless(epsilon, 1e-5),
        momentum=share if marks.batches is None else literal(None),
        affine=None if weight else False,
    )
    layer = Layer(constructor, weight=weight, bias=bias, running_mean=mean, running_var=variance)
    return helpers.frozen_norm(layer, x) if marks.has_fixed_statistics else layer(x)


@op("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, shift: Tensor, *, epsilon: float = 1e-5) -> Expr:
    weight, bias = _affine(x, scale, shift)
    if product(x.dims[2:]) == 1:
        raise Refusal("PyTorch needs more than one pixel")
    if x.rank > 5 or not weight or not _are_stored(weight, bias):
        return F.instance_norm(x, weight=weight, bias=bias, eps=unless(epsilon, 1e-5))
    layer = for_images(nn, "InstanceNorm", x)
    sized = layer(scale.fixed_size(0), eps=unless(epsilon, 1e-5), affine=True)
    return Layer(sized, weight=weight, bias=bias)(x)


@op("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, shift: Tensor, *, num_groups: int, epsilon: float = 1e-5
) -> Expr:
    weight, bias = _affine(x, scale, shift)
    if not weight or not _are_stored(weight, bias):
        return F.group_norm(x, num_groups, weight=weight, bias=bias, eps=unless(epsilon, 1e-5))
    layer = nn.GroupNorm(num_groups, scale.fixed_size(0), eps=unless(epsilon, 1e-5))
    return Layer(layer, weight=weight, bias=bias)(x)


def _normalised_shape(x: Tensor, axis: int, *weights: Tensor | None) -> tuple[int, ...]:
    shape = x.dims[axis:]
    if not is_static(shape) or any(weight and weight.dims != shape for weight in weights):
        raise Refusal("its weights must have the fixed shape that it normalises")
    return tuple(shape)


@op("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, shift: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Expr]:
    weight, bias = _affine(x, scale, without_filler(shift, 0))
    shape, eps = _normalised_shape(x, axis, weight, bias), unless(epsilon, 1e-5)
    if not weight or not are_learned(weight, bias):
        return [F.layer_norm(x, shape, weight=weight, bias=bias, eps=eps)]
    layer = nn.LayerNorm(
        shape[0] if len(shape) == 1 else shape, eps=eps, bias=None if bias else False
    )
    return [Layer(layer, weight=weight, bias=bias)(x)]


@op("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5) -> Expr:
    weight, _ = _affine(x, scale, None)
    shape = _normalised_shape(x, axis, weight)
    if not weight or not are_learned(weight):
        return F.rms_norm(x, shape, weight=weight, eps=epsilon)
    return Layer(nn.RMSNorm(shape[0] if len(shape) == 1 else shape, eps=epsilon), weight=weight)(x)


@op("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Expr:
    if size % 2 == 0 or x.data_type.bitwidth == 16:
        raise Refusal("PyTorch centres an even window otherwise, and lacks 16-bit floats for it")
    return F.local_response_norm(x, size, alpha=alpha, beta=beta, k=unless(bias, 1))
