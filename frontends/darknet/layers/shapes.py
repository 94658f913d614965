"""Layers that move numbers: crops, upsampling, and the reorg family."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from ..dialects import Dialect
from ..layer import DarknetLayer, describe, sizes


def crop(layer: DarknetLayer) -> ir.Value:
    """Takes the centre, and maps 0..1 to -1..1."""
    b, options, x = layer.b, layer.options, layer.image()
    wanted = [options.integer(key, 1, least=1) for key in ("crop_height", "crop_width")]
    margins = [size - kept for size, kept in zip(layer.fixed_sizes(x)[1:], wanted, strict=True)]
    if min(margins) < 0:
        raise options.error(f"The crop is larger than its input, {describe(x)}.")
    if any(margins):
        starts = [margin // 2 for margin in margins]
        x = b.Slice(x, starts, [starts[0] + wanted[0], starts[1] + wanted[1]], [2, 3])
    return x if options.flag("noadjust") else (layer.op(x) * 2 - 1).value


def upsample(layer: DarknetLayer) -> ir.Value:
    """Repeats each pixel or, with a negative stride, sums each block of them."""
    b, x = layer.b, layer.image()
    stride, scale = layer.options.integer("stride", 2), layer.options.real("scale", 1.0)
    if not stride:
        raise layer.options.error("stride is 0.", "stride")
    if stride > 0:
        y = repeat_pixels(layer, x, stride)
    else:
        _require_blocks(layer, x, 1, -stride)
        y = b.AveragePool(x, kernel_shape=[-stride] * 2, strides=[-stride] * 2)
        scale *= stride**2
    return (layer.op(y) * scale).value


def repeat_pixels(layer: DarknetLayer, x: ir.Value, times: int) -> ir.Value:
    return layer.b.Resize(
        x,
        None,
        [1.0, 1.0, times, times],
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


def reorg(layer: DarknetLayer) -> ir.Value:
    """YOLOv2's SpaceToDepth, which takes its input's memory for an image of another shape."""
    b, options, x = layer.b, layer.options, layer.image()
    stride, is_reverse = options.integer("stride", 1, least=1), options.flag("reverse")
    extra = options.integer("extra", 0, least=0)
    if options.flag("flatten"):
        return _transposed(layer, x, stride, is_reverse=is_reverse)
    if extra:
        layer.fixed_sizes(x)
        return b.Pad(layer.vector(x), [0, 0, 0, extra])
    if is_reverse:
        _require_blocks(layer, x, stride**2, 1)
        return b.DepthToSpace(x, blocksize=stride)
    if layer.dialect is Dialect.SINGLESHOTPOSE:
        _require_blocks(layer, x, 1, stride)
        return b.SpaceToDepth(x, blocksize=stride)
    _require_blocks(layer, x, stride**2, stride)
    y = b.SpaceToDepth(_as_shallower(layer, x, stride), blocksize=stride)
    return _as_deeper(layer, y, stride)


def reorg3d(layer: DarknetLayer) -> ir.Value:
    """A true SpaceToDepth. Here it is the reverse that mistakes its input's shape."""
    b, x = layer.b, layer.image()
    stride = layer.options.integer("stride", 1, least=1)
    if not layer.options.flag("reverse"):
        _require_blocks(layer, x, 1, stride)
        return b.SpaceToDepth(x, blocksize=stride)
    _require_blocks(layer, x, stride**4, 1)
    y = b.DepthToSpace(_as_shallower(layer, x, stride), blocksize=stride)
    return _as_deeper(layer, y, stride)


def _transposed(layer: DarknetLayer, x: ir.Value, stride: int, *, is_reverse: bool) -> ir.Value:
    """Channels-last memory, or with `reverse` the way back, in the shape that reorg gives."""
    b, (channels, height, width) = layer.b, layer.fixed_sizes(x)
    if is_reverse:
        _require_blocks(layer, x, stride**2, 1)
        matrix, shape = [-1, channels], [-1, height * stride, width * stride]
    else:
        _require_blocks(layer, x, 1, stride)
        matrix, shape = [channels, -1], [-1, height // stride, width // stride]
    return b.Reshape(b.Transpose(b.Reshape(x, [0, *matrix]), perm=[0, 2, 1]), [0, *shape])


def _as_shallower(layer: DarknetLayer, x: ir.Value, stride: int) -> ir.Value:
    return _reshape(layer, x, [1, stride, stride], [stride**2, 1, 1])


def _as_deeper(layer: DarknetLayer, x: ir.Value, stride: int) -> ir.Value:
    return _reshape(layer, x, [stride**2, 1, 1], [1, stride, stride])


def _reshape(
    layer: DarknetLayer, x: ir.Value, times: Sequence[int], over: Sequence[int]
) -> ir.Value:
    b = layer.b
    shape = [size * m // d for size, m, d in zip(sizes(x), times, over, strict=True)]
    if not layer.network.has_free_size:
        return b.Reshape(x, [0, *shape])
    lengths = layer.op.Shape(x, start=2) * times[1:] // over[1:]
    return b.Reshape(x, b.Concat([0, shape[0]], lengths, axis=0))


def _require_blocks(layer: DarknetLayer, x: ir.Value, depth: int, side: int) -> None:
    channels, height, width = sizes(x)
    if channels % depth or height % side or width % side:
        raise layer.options.error(
            f"Its input, {describe(x)}, does not divide into blocks of {depth} x {side} x {side}."
        )
