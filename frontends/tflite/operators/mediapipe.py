"""MediaPipe's custom operators."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irconv.errors import UnsupportedError
from irconv.graph.expr import FLOAT, INT64, Expr, Ops

from ..table import flexible, operator, packed
from .layers import BIAS, OHWI_TRANSPOSED, SAME, VALID, convolve_transposed, pool, same_margin

IN_XNNPACK = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")
"""The interpreter has these only in its default delegate."""
NOT_IN_LITERT = ("Landmarks2TransformMatrix", "TransformLandmarks", "TransformTensorBilinear")

_STRIDES = "padding", "stride_w", "stride_h"
_POOL = packed(*_STRIDES, "filter_width", "filter_height", "fused_activation_function")
_C_SAME = 1  # the C API numbers the paddings otherwise than the schema


@operator(IN_XNNPACK[0], weights={1: OHWI_TRANSPOSED, 2: BIAS}, options=packed(*_STRIDES))
def transpose_conv(
    op: Ops, x: Expr, weight: Expr, bias: Expr, *, padding: int, stride_w: int, stride_h: int
) -> Expr:
    strides, is_same, sizes = [stride_h, stride_w], padding == _C_SAME, []
    for size, width, step in zip(x.shape[1:3], weight.shape[2:], strides, strict=True):
        cropped = same_margin(size, width, step) if is_same else 0
        sizes.append((size - 1) * step + width - cropped)
    return convolve_transposed(op, x, weight, bias, sizes, SAME if is_same else VALID, strides)


def _require_tiles(strides: Sequence[int], kernel: Sequence[int]) -> None:
    if list(strides) != list(kernel):
        raise UnsupportedError("its windows overlap, or leave gaps")


@operator(IN_XNNPACK[1], options=_POOL)
def pool_with_places(
    op: Ops,
    x: Expr,
    *,
    padding: int,
    stride_w: int,
    stride_h: int,
    filter_width: int,
    filter_height: int,
) -> list[Expr]:
    """A place counts within its window, and is a float."""
    _require_tiles([stride_h, stride_w], [filter_height, filter_width])
    height, width, channels = (x.fixed_size(axis) for axis in (1, 2, 3))
    if height % stride_h or width % stride_w:
        raise UnsupportedError("its windows do not divide the image")
    rows, columns = height // stride_h, width // stride_w
    tiles = x.reshape(-1, rows, stride_h, columns, stride_w, channels).transpose(0, 1, 3, 5, 2, 4)
    places = op.ArgMax(tiles.reshape(-1, rows, columns, channels, stride_h * stride_w), axis=4)
    window = {"stride_h": stride_h, "stride_w": stride_w}
    y = pool("MaxPool", x, padding=VALID, filter_height=stride_h, filter_width=stride_w, **window)
    return [y, places.squeeze(4).cast(FLOAT) + 0.1]


@operator(IN_XNNPACK[2], options=_POOL)
def unpool(
    op: Ops,
    x: Expr,
    places: Expr,
    *,
    padding: int,
    stride_w: int,
    stride_h: int,
    filter_width: int,
    filter_height: int,
) -> Expr:
    _require_tiles([stride_h, stride_w], [filter_height, filter_width])
    _, rows, columns, channels = x.shape
    own = op.arange(stride_h * stride_w).reshape(stride_h, 1, stride_w, 1)
    y = op.Where(op.Equal(places.cast(INT64).unsqueeze(2, 4), own), x.unsqueeze(2, 4), 0)
    return y.reshape(-1, rows * stride_h, columns * stride_w, channels)


@operator(NOT_IN_LITERT[0], options=flexible)
def crop_matrix(
    op: Ops,
    landmarks: Expr,
    *,
    subset_idxs: list[int],
    left_rotation_idx: int,
    right_rotation_idx: int,
    target_rotation_radians: float,
    output_height: int,
    output_width: int,
    scale_x: float,
    scale_y: float,
) -> Expr:
    """The 4 by 4 map from a crop to the image. The crop is turned, and holds the chosen points."""
    points = landmarks.reshape(-1, 3).slice(1, 0, 2)
    line = points.take(right_rotation_idx) - points.take(left_rotation_idx)
    cos, sin = np.cos(target_rotation_radians), np.sin(target_rotation_radians)
    across = (line / op.ReduceL2(line)).unsqueeze(0) @ op.const([[cos, -sin], [sin, cos]], FLOAT)
    axes = op.concat([across, across @ op.const([[0, 1], [-1, 0]], FLOAT)], 0)
    turned = points.take(subset_idxs) @ axes.transpose(1, 0)
    low, high = op.ReduceMin(turned, [0]), op.ReduceMax(turned, [0])
    extent = (high - low) * op.const([scale_x, scale_y], FLOAT)
    steps = axes * (extent / op.const([output_width, output_height], FLOAT)).transpose(1, 0)
    corner = (low + high - extent) * 0.5 @ axes
    columns = op.concat([steps, op.const([[0, 0]], FLOAT), corner], 0)
    return op.concat([columns.transpose(1, 0), op.const(np.eye(4)[2:], FLOAT)], 0).unsqueeze(0)


def _mapped(points: Expr, matrix: Expr) -> Expr:
    rows = matrix.reshape(4, 4).slice(0, 0, 2)
    return points @ rows.slice(1, 0, 2).transpose(1, 0) + rows.take(3, 1)


@operator(NOT_IN_LITERT[1], options=flexible)
def transform_landmarks(op: Ops, landmarks: Expr, matrix: Expr) -> Expr:
    flat = _mapped(landmarks.slice(-1, 0, 2), matrix)
    return flat if landmarks.fixed_size(-1) == 2 else op.concat([flat, landmarks.slice(-1, 2)], -1)


@operator(NOT_IN_LITERT[2], options=flexible)
def crop(op: Ops, x: Expr, matrix: Expr, *, output_height: int, output_width: int) -> Expr:
    """Bilinear between the pixels' centres, and zero wherever a point lies outside those."""
    size = [output_height, output_width]
    columns = op.Expand(op.arange(output_width, FLOAT), size)
    rows = op.Expand(op.arange(output_height, FLOAT).unsqueeze(1), size)
    points = _mapped(op.stack([columns, rows], 2) + 0.5, matrix).unsqueeze(0) - 0.5
    last = op.const([x.fixed_size(2) - 1, x.fixed_size(1) - 1], FLOAT)
    y = op.GridSample(x.move_axis(3, 1), points * 2 / last - 1, align_corners=1).move_axis(1, 3)
    outside = ((points < 0) | (points > last)).cast(FLOAT).sum(3, keepdims=True)
    return op.Where(outside > 0, 0, y)
