"""The resizing layers of the segmentation forks."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from irconv.graph.expr import END, FLOAT, Size

from ..builder import LayerBuilder
from ..registry import register_layer
from .sizes import merged, require, require_blob, require_same, reshape, shape_of


@register_layer("Interp", "interp_param")
def interp(b: LayerBuilder, x: ir.Value, like: ir.Value | None = None) -> ir.Value:
    """DeepLab's and PSPNet's bilinear resizing, which keeps the corners in place."""
    param = b.param
    shape_of(x, 4)
    require(param.pad_beg <= 0 and param.pad_end <= 0, "its padding can only be negative.")
    if param.pad_beg or param.pad_end:
        ends = [param.pad_end or END] * 2
        x = b.Slice(x, [-param.pad_beg] * 2, ends, [2, 3])
    has_zoom, has_shrink = param.has("zoom_factor"), param.has("shrink_factor")
    sizes: Sequence[Size]
    if has_zoom == has_shrink and param.has("height") and param.has("width"):
        sizes = [param.height, param.width]
    elif has_zoom or has_shrink:
        shrink, zoom = param.shrink_factor, param.zoom_factor
        require(shrink > 0 and zoom > 0, "its factors must be positive.")
        sizes = [(size - 1) // shrink * zoom + 1 for size in b.op(x).shape[2:]]
    else:
        require(like, "it needs a factor, a height and a width, or a second bottom.")
        shape_of(like or x, 4)
        sizes = b.op(like or x).shape[2:]
    mode = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    return b.Resize(x, None, None, b.op.vector(sizes), axes=[2, 3], **mode)


@register_layer("Upsample", "upsample_param")
def upsample(b: LayerBuilder, x: ir.Value, mask: ir.Value | None = None) -> ir.Value:
    """SegNet's unpooling: each element goes to the place in its plane that the mask names."""
    shape, param = shape_of(x, 4), b.param
    scales = [param.scale_h, param.scale_w] if param.has("scale_h") else [param.scale] * 2
    require(all(scales), "its scale is missing or 0.")
    if mask is None:
        return _repeated(b, x, scales)
    require_same(shape, shape_of(mask))
    batch, channels, *sizes = b.op(x).shape
    trims = [int(param.pad_out_h), int(param.pad_out_w)]
    if param.has("upsample_h") and param.has("upsample_w"):
        sizes, scales, trims = [param.upsample_h, param.upsample_w], [1, 1], [0, 0]
    flat = [*shape[:2], merged(shape[2:])]
    places = b.Cast(reshape(b, mask, flat), to=ir.DataType.INT64)
    height, width = (n * k - trim for n, k, trim in zip(sizes, scales, trims, strict=True))
    if isinstance(height, int) and isinstance(width, int):
        require_blob([*shape[:2], height, width])
    empty = b.op.full([batch, channels, height * width], 0, FLOAT)
    planes = b.ScatterElements(empty, places, reshape(b, x, flat), axis=2)
    return b.Reshape(planes, b.op.vector([0, 0, height, width]))


def _repeated(b: LayerBuilder, x: ir.Value, scales: list[int]) -> ir.Value:
    """The Upsample of the YOLO forks, which has one bottom where SegNet's has two."""
    others = ("upsample_h", "upsample_w", "pad_out_h", "pad_out_w")
    require(not any(map(b.param.has, others)), "it needs a second bottom, the pooling mask.")
    is_stated = b.param.has("scale") or b.param.has("scale_h")
    require(is_stated, "forks differ in its default scale. Give `upsample_param { scale: N }`.")
    mode = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return b.Resize(x, None, [1, 1, *scales], mode="nearest", **mode)
