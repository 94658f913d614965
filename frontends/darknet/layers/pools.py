"""Pools."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from irconv.errors import UnsupportedError

from ..dialects import Dialect
from ..layer import DarknetLayer, sizes
from .windows import blur, require_fit, strides


def maxpool(layer: DarknetLayer) -> ir.Value:
    x, options = layer.image(), layer.options
    steps, channels = strides(layer), options.integer("out_channels", 1, least=1)
    is_blurred = options.flag("antialiasing")
    if options.flag("maxpool_depth"):
        _size_and_padding(layer)  # given, but of no effect
        if is_blurred:
            raise UnsupportedError("maxpool_depth with antialiasing is not implemented")
        return _across_channels(layer, x, channels)
    if is_blurred:
        return blur(layer, _pool(layer, "MaxPool", x, [1, 1]), steps)
    return _pool(layer, "MaxPool", x, steps)


def local_avgpool(layer: DarknetLayer) -> ir.Value:
    return _pool(layer, "AveragePool", layer.image(), strides(layer))


def avgpool(layer: DarknetLayer) -> ir.Value:
    y = layer.b.GlobalAveragePool(layer.image())
    return layer.vector(y) if layer.dialect is Dialect.SINGLESHOTPOSE else y


def _size_and_padding(layer: DarknetLayer) -> tuple[int, int]:
    """The padding counts both sides."""
    stride = layer.options.integer("stride", 1)
    size = layer.options.integer("size", stride, least=1)
    if layer.dialect is Dialect.SINGLESHOTPOSE:
        return (size, 0) if stride > 1 else (2, 1)
    return size, layer.options.integer("padding", size - 1, least=0)


def _pool(layer: DarknetLayer, op_type: str, x: ir.Value, steps: list[int]) -> ir.Value:
    size, padding = _size_and_padding(layer)
    before, after = padding // 2, padding - padding // 2
    if after >= size:
        raise UnsupportedError(f"padding={padding} holds a whole window of size={size}")
    require_fit(layer, x, size, padding)
    # The odd row or column of padding is left off where no window reaches it.
    is_reached = [
        layer.network.has_free_size or (length + padding - size) % step == 0
        for length, step in zip(sizes(x)[1:], steps, strict=True)
    ]
    pads = [before, before, *(after if reached else before for reached in is_reached)]
    return layer.b.node(op_type, x, kernel_shape=[size, size], strides=steps, pads=pads).outputs[0]


def _across_channels(layer: DarknetLayer, x: ir.Value, count: int) -> ir.Value:
    """Output channel `g` is the largest of the channels `g`, `g + count`, `g + 2 count`..."""
    b, channels = layer.b, sizes(x)[0]
    if count > channels:
        raise layer.options.error(f"It has only {channels} input channels.", "out_channels")
    if count == 1:
        return b.ReduceMax(x, [1])
    # A short last round repeats channels of the first, which changes no maximum.
    layer.reserve(channels)
    indices = np.arange(-(-channels // count) * count)
    rounds = np.where(indices < channels, indices, indices % count).reshape(-1, count)
    return b.ReduceMax(b.Gather(x, rounds, axis=1), [1], keepdims=0)
