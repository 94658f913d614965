"""Convolution and its relatives, on any number of spatial axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from irconv.graph.allowance import reserve
from irconv.graph.window import Window

from ..builder import LayerBuilder
from ..message import Message
from ..registry import register_layer
from .sizes import axis_of, fixed, merged, require, reshape, shape_of, shown


@register_layer("Convolution", "convolution_param")
def convolution(b: LayerBuilder, x: ir.Value, *more: ir.Value) -> list[ir.Value]:
    return _convolve(b, "Conv", [x, *more], b.param.group)


@register_layer("Deconvolution", "convolution_param")
def deconvolution(b: LayerBuilder, x: ir.Value, *more: ir.Value) -> list[ir.Value]:
    return _convolve(b, "ConvTranspose", [x, *more], b.param.group)


@register_layer("ConvolutionDepthwise", "convolution_param")
@register_layer("DepthwiseConvolution", "convolution_param")
def depthwise(b: LayerBuilder, x: ir.Value) -> list[ir.Value]:
    return _convolve(b, "Conv", [x], _channels(b, x), default_filters=_channels(b, x))


@register_layer("Im2col", "convolution_param")
def im2col(b: LayerBuilder, x: ir.Value) -> ir.Value:
    """A depthwise convolution in which each filter picks one element of the window."""
    window, channels = _window(b, x), _channels(b, x)
    require(window.kernel, "it needs an axis after `axis`.")
    count = math.prod(window.kernel)
    shape = [channels * count, 1, *window.kernel]
    reserve(b.model, *shape)
    weight = b.constant(np.tile(np.eye(count, dtype=np.float32), (channels, 1)).reshape(shape))
    return _on_images(b, x, lambda image: _apply(b, "Conv", window, channels, image, weight))


def _convolve(
    b: LayerBuilder, op_type: str, bottoms: list[ir.Value], group: int, default_filters: int = 0
) -> list[ir.Value]:
    window, channels = _window(b, bottoms[0]), _channels(b, bottoms[0])
    filters = b.param.num_output or default_filters
    require(filters, "it needs `num_output`.")
    require(
        group and channels % group == filters % group == 0,
        f"{channels} channels and {filters} outputs do not divide into {group} groups.",
    )
    shape = [filters, channels // group] if op_type == "Conv" else [channels, filters // group]
    weights = [b.weight(0, "weight", [*shape, *window.kernel], [*shape, *(window.kernel or [1])])]
    if b.param.bias_term:
        weights.append(b.weight(1, "bias", [filters]))
    for x in bottoms[1:]:
        is_alike = _channels(b, x) == channels and _window(b, x) == window
        require(is_alike, "its bottoms differ in shape.")
    window = window if window.kernel else Window.of([1])
    return [
        _on_images(b, x, lambda image: _apply(b, op_type, window, group, image, *weights))
        for x in bottoms
    ]


def _apply(
    b: LayerBuilder, op_type: str, window: Window, group: int, x: ir.Value, *weights: ir.Value
) -> ir.Value:
    if op_type == "Conv":
        window = _reaching(window, x)
    node = b.node(
        op_type,
        x,
        *weights,
        kernel_shape=window.kernel,
        strides=window.strides,
        pads=window.pads,
        dilations=window.dilations,
        group=group,
    )
    return node.outputs[0]


def _reaching(window: Window, x: ir.Value) -> Window:
    """Caffe rounds towards zero, so it keeps one window that overhangs by less than a stride."""
    after = []
    sizes = shape_of(x)[2:]
    axes = zip(sizes, window.extents, window.strides, window.after, strict=True)
    for size, extent, stride, pad in axes:
        overhang = max(extent - size - 2 * pad, 0) if isinstance(size, int) else 0
        require(overhang < stride, f"its kernel is larger than what it reads, {shown(sizes)}.")
        after.append(pad + overhang)
    return replace(window, after=tuple(after))


def _on_images(b: LayerBuilder, x: ir.Value, apply: Callable[[ir.Value], ir.Value]) -> ir.Value:
    """All axes before `axis` are batch axes, and there may be none after it."""
    shape, axis = shape_of(x), axis_of(x, b.param.axis)
    batch, spatial = shape[:axis], shape[axis + 1 :]
    y = apply(reshape(b, x, [merged(batch), shape[axis], *(spatial or [1])]))
    return reshape(b, y, [*batch, *shape_of(y)[1 : 2 + len(spatial)]], like=x)


def _channels(b: LayerBuilder, x: ir.Value) -> int:
    return fixed([shape_of(x)[axis_of(x, b.param.axis)]])[0]


def _window(b: LayerBuilder, x: ir.Value) -> Window:
    count = len(shape_of(x)) - axis_of(x, b.param.axis) - 1
    kernel = _per_axis(b.param, "kernel_size", count, 0)
    strides, dilations = (_per_axis(b.param, name, count, 1) for name in ("stride", "dilation"))
    require(all(kernel + strides + dilations), "its kernel, stride or dilation is missing or 0.")
    return Window.of(kernel, strides, dilations, _per_axis(b.param, "pad", count, 0) * 2)


def _per_axis(param: Message, name: str, count: int, default: int) -> list[int]:
    values: list[int] = getattr(param, name)
    height, width = (f"{name.removesuffix('_size')}_{axis}" for axis in "hw")
    if param.has(height) or param.has(width):
        require(count == 2 and not values, f"`{height}` is for two axes, in place of `{name}`.")
        return [getattr(param, height), getattr(param, width)]
    require(len(values) in (0, 1, count), f"it has {len(values)} `{name}` for {count} axes.")
    return values if len(values) == count else (values or [default]) * count
