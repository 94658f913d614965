"""Layers that work on each element by itself, and Softmax."""

from __future__ import annotations

import math

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.expr import FLOAT, Expr

from ..builder import LayerBuilder
from ..registry import register_layer
from .sizes import axis_of, fixed, require, shape_of


@register_layer("ReLU", "relu_param")
def relu(b: LayerBuilder, x: ir.Value) -> ir.Value:
    slope = b.param.negative_slope
    return b.LeakyRelu(x, alpha=slope) if slope else b.Relu(x)


@register_layer("PReLU", "prelu_param")
def prelu(b: LayerBuilder, x: ir.Value) -> ir.Value:
    shape = shape_of(x, at_least=2)
    if b.param.channel_shared:
        return b.PRelu(x, b.weight(0, "weight", [1]))
    channels = fixed(shape[1:2])
    return b.PRelu(x, b.weight(0, "weight", channels, channels + [1] * len(shape[2:])))


@register_layer("ReLU6", "relu6_param")
def relu6(b: LayerBuilder, x: ir.Value) -> ir.Value:
    return b.Clip(x, 0, 6)


@register_layer("Clip", "clip_param")
def clip(b: LayerBuilder, x: ir.Value) -> ir.Value:
    require(b.param.has("min") and b.param.has("max"), "it needs both `min` and `max`.")
    return b.Clip(x, b.param.min, b.param.max)


@register_layer("ELU", "elu_param")
def elu(b: LayerBuilder, x: ir.Value) -> ir.Value:
    return b.Elu(x, alpha=b.param.alpha)


@register_layer("Sigmoid", "sigmoid_param")
def sigmoid(b: LayerBuilder, x: ir.Value) -> ir.Value:
    return b.Sigmoid(x)


@register_layer("Swish", "swish_param")
def swish(b: LayerBuilder, x: ir.Value) -> ir.Value:
    return b.Mul(x, b.Sigmoid(b.op(x) * b.param.beta))


@register_layer("TanH", "tanh_param")
def tanh(b: LayerBuilder, x: ir.Value) -> ir.Value:
    return b.Tanh(x)


@register_layer("AbsVal")
def absolute(b: LayerBuilder, x: ir.Value) -> ir.Value:
    return b.Abs(x)


@register_layer("BNLL")
def softplus(b: LayerBuilder, x: ir.Value) -> ir.Value:
    return b.Softplus(x)


@register_layer("Threshold", "threshold_param")
def threshold(b: LayerBuilder, x: ir.Value) -> Expr:
    return b.op.Greater(x, b.param.threshold).cast(FLOAT)


@register_layer("Power", "power_param")
def power(b: LayerBuilder, x: ir.Value) -> Expr:
    return _affine(b, x) ** float(b.param.power)


@register_layer("Exp", "exp_param")
def exp(b: LayerBuilder, x: ir.Value) -> ir.Value:
    return b.Exp(_affine(b, x, _log_of_base(b.param.base)))


@register_layer("Log", "log_param")
def log(b: LayerBuilder, x: ir.Value) -> Expr:
    require(b.param.base != 1, "there is no logarithm to the base 1.")
    return b.op.Log(_affine(b, x)) * (1 / _log_of_base(b.param.base))


@register_layer("Dropout", "dropout_param")
def dropout(b: LayerBuilder, x: ir.Value) -> Expr:
    ratio = b.param.dropout_ratio
    require(0 <= ratio < 1, f"`dropout_ratio` is {ratio:g}, and must be from 0 to under 1.")
    if ratio and b.source.stays_in_training:
        raise UnsupportedError("with `phase: TRAIN` it drops at random; delete that for inference")
    y = b.op.Dropout(x, b.constant(ratio))
    # Fast R-CNN's fork can scale at test time, not in training.
    return y if b.param.scale_train else y * (1 - ratio)


@register_layer("Softmax", "softmax_param")
def softmax(b: LayerBuilder, x: ir.Value) -> ir.Value:
    return b.Softmax(x, axis=axis_of(x, b.param.axis))


def _affine(b: LayerBuilder, x: ir.Value, factor: float = 1) -> Expr:
    return b.op(x) * float(b.param.scale * factor) + float(b.param.shift * factor)


def _log_of_base(base: float) -> float:
    require(base == -1 or base > 0, f"`base` is {base:g}, and must be positive, or -1 for e.")
    return 1.0 if base == -1 else math.log(base)
