"""Pooling, whose sizes Caffe rounds up."""

from __future__ import annotations

import functools
from typing import Any

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.expr import product
from irconv.graph.window import Window

from ..builder import LayerBuilder
from ..message import FLOAT_MAX, Message
from ..registry import register_layer
from .sizes import fixed, merged, not_fixed, require, reshape, shape_of, shown


@register_layer("Pooling", "pooling_param")
def pooling(b: LayerBuilder, x: ir.Value) -> list[ir.Value]:
    param, sizes = b.param, shape_of(x, 4)[2:]
    has_mask = param.pool == "MAX" and len(b.source.tops) == 2
    strides, pads = _pair(param, "stride"), _pair(param, "pad")
    if param.global_pooling:
        require(not any(pads), "global pooling takes no padding.")
        window = Window.of(fixed(sizes)) if has_mask else None
    else:
        window = Window.of(_pair(param, "kernel_size"), strides, pads=pads * 2)
    rounds_up = param.ceil_mode and param.round_mode == "CEIL"
    if window and has_mask:
        return _max_with_mask(b, x, window, rounds_up)
    return [_pool(b, x, param.pool, window, rounds_up)]


@register_layer("SPP", "spp_param")
def spatial_pyramid(b: LayerBuilder, x: ir.Value) -> ir.Value:
    require(b.param.pyramid_height, "it needs `pyramid_height`.")
    sizes = shape_of(x, 4)[2:]
    levels = [_pool(b, x, b.param.pool, None)]
    for level in range(1, b.param.pyramid_height):
        bins = 2**level
        kernel = [-(-size // bins) for size in fixed(sizes)]
        pads = [(k * bins - size + 1) // 2 for k, size in zip(kernel, fixed(sizes), strict=True)]
        levels.append(_pool(b, x, b.param.pool, Window.of(kernel, kernel, pads=pads * 2)))
    if len(levels) == 1:
        return levels[0]
    return b.Concat(*(b.Flatten(level, axis=1) for level in levels), axis=1)


@register_layer("ROIPooling", "roi_pooling_param")
def roi_pooling(b: LayerBuilder, x: ir.Value, regions: ir.Value) -> ir.Value:
    pooled, scale = [b.param.pooled_h, b.param.pooled_w], b.param.spatial_scale
    require(all(pooled) and scale > 0, "it needs `pooled_h`, `pooled_w` and a positive scale.")
    shape_of(x, 4)
    shape = shape_of(regions, at_least=2)
    require(merged(shape[1:]) == 5, f"a region is 5 numbers, and it reads {shown(shape)}.")
    regions = reshape(b, regions, [shape[0], 5])
    return b.MaxRoiPool(x, regions, pooled_shape=pooled, spatial_scale=scale)


def _pair(param: Message, name: str) -> list[int]:
    height, width = (f"{name.removesuffix('_size')}_{axis}" for axis in "hw")
    if not param.has(height) and not param.has(width):
        return [getattr(param, name)] * 2
    is_complete = param.has(height) and param.has(width) and not param.has(name)
    require(is_complete, f"it takes either `{name}`, or both `{height}` and `{width}`.")
    return [getattr(param, height), getattr(param, width)]


def _pool(
    b: LayerBuilder, x: ir.Value, method: str, window: Window | None, rounds_up: bool = True
) -> ir.Value:
    """Pool each window, or the whole plane if there is none."""
    if method == "STOCHASTIC":  # at test time, a mean in which each element is its own weight
        if b.source.stays_in_training:
            raise UnsupportedError("with `phase: TRAIN` it picks at random; delete that to average")
        mean = functools.partial(_pool, b, method="AVE", window=window, rounds_up=rounds_up)
        total = b.op(mean(x))
        return b.Where(total > 0, b.Div(mean(b.Mul(x, x)), total), 0)
    if window is None:
        return b.GlobalMaxPool(x) if method == "MAX" else b.GlobalAveragePool(x)
    attributes, gaps = _plan(x, window, rounds_up)
    if method == "MAX":
        return _with_empty_windows(b, b.MaxPool(x, **attributes), gaps, -FLOAT_MAX)
    if 0 in gaps:
        raise UnsupportedError("its last window is empty, and Caffe's average of that is NaN")
    y = b.AveragePool(x, count_include_pad=any(window.pads) or None, **attributes)
    return _with_empty_windows(b, y, gaps, 0)


def _max_with_mask(b: LayerBuilder, x: ir.Value, window: Window, rounds_up: bool) -> list[ir.Value]:
    """ONNX counts positions through the whole tensor, Caffe within each plane."""
    attributes, gaps = _plan(x, window, rounds_up)
    y, positions = b.node("MaxPool", x, outputs=2, **attributes).outputs
    mask = b.Cast(b.Mod(positions, product(b.op(x).shape[2:])), to=ir.DataType.FLOAT)
    return [_with_empty_windows(b, y, gaps, -FLOAT_MAX), _with_empty_windows(b, mask, gaps, -1)]


def _plan(x: ir.Value, window: Window, rounds_up: bool) -> tuple[dict[str, Any], list[int | None]]:
    """ONNX's attributes, and for each axis how far past its end an empty last window starts.

    Both drop a last window that starts outside the input, but Caffe only if there is padding.
    """
    require(all(window.kernel + window.strides), "its kernel or stride is missing or 0.")
    sizes = shape_of(x)[2:]
    kernel, ceil_mode = [], False
    gaps: list[int | None] = []
    keeps_empty = rounds_up and not any(window.pads)
    axes = zip(sizes, window.kernel, window.strides, window.after, strict=True)
    for size, k, stride, pad in axes:
        require(pad < k, "its padding is as large as its kernel.")
        if isinstance(size, str):
            if keeps_empty and stride > k:
                raise not_fixed(sizes)
            kernel.append(k)
            gaps.append(None)
            ceil_mode |= rounds_up and stride > 1
            continue
        room = size + 2 * pad - k
        steps = -(-room // stride) if rounds_up else room // stride
        require(steps >= 0, f"its kernel is larger than what it reads, {shown(sizes)}.")
        gap = steps * stride - size - pad
        kernel.append(min(k, size + 2 * pad))
        gaps.append(gap if gap >= 0 and keeps_empty else None)
        ceil_mode |= gap < 0 < room < steps * stride
    attributes = {"kernel_shape": kernel, "strides": window.strides, "pads": window.pads}
    return {**attributes, "ceil_mode": ceil_mode or None}, gaps


def _with_empty_windows(
    b: LayerBuilder, y: ir.Value, gaps: list[int | None], fill: float
) -> ir.Value:
    extra = [int(gap is not None) for gap in gaps]
    return b.Pad(y, [0] * 6 + extra, fill) if any(extra) else y
