"""Resize, an axis at a time: gather each output pixel's neighbours, and weigh them.

Coordinates are computed in float32 and in onnxruntime's order, since a last bit decides which
pixel is the nearest. Like onnxruntime and PyTorch, and unlike the standard's formula, it copies a
tensor whose shape stays, even if a scale is not quite 1.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from irconv.graph.contents import contents
from irconv.graph.expr import DOUBLE, FLOAT, INT64, Expr, Ops, Size, total
from irconv.passes.lowering.rules import CannotLowerError, rule

_TIE = 1e-6
_FEW_TAPS = 4


@dataclasses.dataclass(frozen=True)
class _Axis:
    index: int
    old: Size
    new: Size
    scale: Expr
    roi: tuple[Expr, Expr] | None


@rule("Resize")
def resize(
    op: Ops,
    x: Expr,
    roi: Expr | None = None,
    scales: Expr | None = None,
    sizes: Expr | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    antialias: int,
    extrapolation_value: float,
    keep_aspect_ratio_policy: str,
    axes: list[int] | None = None,
) -> Expr | None:
    if mode != "nearest" and not x.dtype.is_floating_point():
        return None  # the standard does not say how to round
    crop = roi if coordinate_transformation_mode == "tf_crop_and_resize" else None
    chosen = [axis % x.rank for axis in axes or range(x.rank)]
    outside = []
    resized = list(_resized_axes(x, chosen, crop, scales, sizes, keep_aspect_ratio_policy))
    is_exact = sizes is not None and sizes.dims != (0,) and keep_aspect_ratio_policy == "stretch"
    for axis in resized if is_exact else _unscaled_if_shape_stays(resized):
        source = _coordinates(op, axis, coordinate_transformation_mode)
        if crop is not None:
            is_outside = (source < 0) | (source > op.const(axis.old - 1, FLOAT))
            outside.append(is_outside.along(axis.index, x.rank))
        if mode == "nearest":
            nearest = _nearest(op, source, nearest_mode).cast(INT64)
            x = x.take(op.Clip(nearest, 0, axis.old - 1), axis.index)
        elif not antialias or axis.new != axis.old:  # onnxruntime filters no axis that stays
            if antialias and not is_exact:
                [axis] = _unscaled_if_shape_stays([axis])
                source = _coordinates(op, axis, coordinate_transformation_mode)
            cubic = cubic_coeff_a if mode == "cubic" else None
            x = _interpolate(x, axis, source, cubic, bool(antialias), bool(exclude_outside))
    if outside:
        x = op.Where(functools.reduce(op.Or, outside), op.const(extrapolation_value, x.dtype), x)
    return x


def _resized_axes(
    x: Expr, axes: list[int], roi: Expr | None, scales: Expr | None, sizes: Expr | None, policy: str
) -> Iterator[_Axis]:
    """The axes that are not known to have a scale of 1."""
    op, olds = x.op, [x.shape[axis] for axis in axes]
    if sizes is not None and sizes.dims != (0,):
        news = sizes.sizes()
        for index, named in enumerate(contents(sizes.value) or ()):
            if named == x.dims[axes[index]]:
                news[index] = olds[index]
        factors = [
            op.const(1, FLOAT) if new is old else op.const(new, FLOAT) / op.const(old, FLOAT)
            for old, new in zip(olds, news, strict=True)
        ]
        if policy != "stretch":
            common = functools.reduce(op.Min if policy == "not_larger" else op.Max, factors)
            factors = [common] * len(axes)
            news = [_whole(common * op.const(old, FLOAT) + 0.5) for old in olds]
    else:
        assert scales is not None
        factors = [_element(scales, index) for index in range(len(axes))]
        news = [_scaled(old, factor) for old, factor in zip(olds, factors, strict=True)]
    if all(new == old for old, new in zip(olds, news, strict=True)):
        return
    for index, (axis, old, new, factor) in enumerate(zip(axes, olds, news, factors, strict=True)):
        if factor.known != 1:
            ends = None if roi is None else (_element(roi, index), _element(roi, index + len(axes)))
            yield _Axis(axis, old, new, factor, ends)


def _may_stay(axis: _Axis) -> bool:
    is_fixed = isinstance(axis.old, int) and isinstance(axis.new, int)
    scale = axis.scale.known
    return axis.new == axis.old if is_fixed else scale is None or bool(0.5 <= scale < 2)


def _unscaled_if_shape_stays(axes: Sequence[_Axis]) -> Sequence[_Axis]:
    if not axes or not all(map(_may_stay, axes)):
        return axes
    op = axes[0].scale.op
    stays = functools.reduce(op.And, (op.Equal(axis.old, axis.new) for axis in axes))
    return [dataclasses.replace(axis, scale=op.Where(stays, 1, axis.scale)) for axis in axes]


def _element(vector: Expr, index: int) -> Expr:
    """See through a Concat: exporters join fixed scales for N and C to computed ones."""
    source = vector.value.producer()
    if source is not None and source.op_type == "Concat":
        for part in (vector.op(value) for value in source.inputs if value is not None):
            if index < part.fixed_size(0):
                return _element(part, index)
            index -= part.fixed_size(0)
    return vector.take(index).cast(FLOAT)


def _scaled(size: Size, factor: Expr) -> Size:
    if (known := factor.known) is not None and float(known).is_integer():
        return size * int(known)
    return _whole(factor * factor.op.const(size, FLOAT))


def _whole(length: Expr) -> Size:
    return length.cast(INT64).sizes()[0]


def _coordinates(op: Ops, axis: _Axis, mode: str) -> Expr:
    """Where in the input each output pixel lies."""
    pixel, scale = op.arange(axis.new, FLOAT), axis.scale
    old, new = op.const(axis.old, FLOAT), op.const(axis.new, FLOAT)
    match mode:
        case "asymmetric":
            return pixel / scale
        case "half_pixel":
            return (pixel + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            return (pixel + 0.5) / scale
        case "pytorch_half_pixel":
            return ((pixel + 0.5) / scale - 0.5) * op.Min(new - 1, 1)
        case "half_pixel_symmetric":
            offset = (old / 2 * (1 - new / (scale * old))).cast(DOUBLE)  # as onnxruntime does
            return (offset + (pixel.cast(DOUBLE) + 0.5) / scale.cast(DOUBLE) - 0.5).cast(FLOAT)
        case "align_corners":
            return pixel * (old - 1) / op.Max(new - 1, 1)
        case "tf_crop_and_resize" if axis.roi is not None:
            start, end = axis.roi
            spread = start * (old - 1) + pixel * (end - start) * (old - 1) / op.Max(new - 1, 1)
            source = op.Where(new > 1, spread, (start + end) * 0.5 * (old - 1))
            return op.Where(op.Equal(scale, 1), pixel, source)
    raise CannotLowerError


def _nearest(op: Ops, source: Expr, mode: str) -> Expr:
    if mode == "ceil":
        return op.Ceil(source)
    below = op.Floor(source)
    if mode == "floor":
        return below
    past_half = source - below - 0.5
    rounds_up = past_half >= -_TIE if mode == "round_prefer_ceil" else past_half > _TIE
    return below + rounds_up.cast(FLOAT)


def _interpolate(
    x: Expr, axis: _Axis, source: Expr, cubic: float | None, antialias: bool, exclude_outside: bool
) -> Expr:
    op = x.op
    radius: Size = 1 if cubic is None else 2
    shrink = op.Min(axis.scale, 1) if antialias else None
    if shrink is not None:
        radius = _whole(op.Ceil(radius / shrink))
    neighbours = op.Floor(source) + (op.arange(2 * radius) - (radius - 1)).cast(FLOAT).unsqueeze(1)
    distance = op.Abs(neighbours - source)
    if shrink is not None:
        distance = op.Min(distance * shrink, 1 if cubic is None else 2)
    weights = 1 - distance if cubic is None else cubic_weight(distance, cubic)
    wanted = neighbours.cast(INT64)
    indices = op.Clip(wanted, 0, axis.old - 1)
    if exclude_outside:
        weights = op.Where(op.Equal(indices, wanted), weights, 0)
    if exclude_outside or antialias:
        weights_sum = weights.sum(0)
        weights = weights / op.Where(op.Equal(weights_sum, 0), 1, weights_sum)

    weights = weights.cast(x.dtype).along(axis.index, x.rank + 1)
    if isinstance(radius, Expr) or 2 * radius > _FEW_TAPS:
        return (x.take(indices, axis.index) * weights).sum(axis.index)
    # Tap by tap the rank stays, and with it the image's layout.
    return total(x.take(indices.take(i), axis.index) * weights.take(i) for i in range(2 * radius))


def cubic_weight(distance: Expr, a: float) -> Expr:
    """Keys' kernel, for distances from 0 to 2."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return distance.op.Where(distance < 1, near, far)
