"""What convolutions and pools share: strides, the blur that replaces one, and fitting the image."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ..layer import DarknetLayer, describe, sizes


def strides(layer: DarknetLayer) -> list[int]:
    stride = layer.options.integer("stride", 1, least=1)
    return [layer.options.integer(key, stride, least=1) for key in ("stride_y", "stride_x")]


def require_fit(layer: DarknetLayer, x: ir.Value, extent: int, padding: int) -> None:
    """`padding` counts both sides."""
    if min(sizes(x)[1:]) + padding < extent:
        raise layer.options.error(
            f"Its window of {extent} does not fit its input, {describe(x)}.\n"
            "Is the network's height or width too small?"
        )


def blur(layer: DarknetLayer, x: ir.Value, steps: list[int]) -> ir.Value:
    """With `antialiasing`, a layer runs at stride 1, and a fixed filter takes the strides."""
    taps = np.array([1, 1] if layer.options.integer("antialiasing", 0) == 2 else [1, 2, 1])
    kernel = (np.outer(taps, taps) / taps.sum() ** 2).astype(np.float32)
    channels, size = sizes(x)[0], len(taps)
    pad = (size - 1) // 2
    require_fit(layer, x, size, 2 * pad)
    layer.reserve(channels, size, size)
    with layer.b.layer(f"{layer.name}_blur"):
        return layer.b.Conv(
            x,
            np.broadcast_to(kernel, (channels, 1, size, size)),
            kernel_shape=[size, size],
            strides=steps,
            pads=[pad] * 4,
            group=channels,
        )
