"""Resizing, where the last bit of a float decides which pixel is taken, or how many there are."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.build import Builder
from irconv.graph.contents import contents
from irconv.graph.dims import Dim, quotient
from irconv.graph.expr import DOUBLE, FLOAT, INT64, Expr, Ops, Size
from irconv.passes.lowering.resize import cubic_weight

from .table import Sizes, aten, translates

Factors = Sequence[float] | float | None

_SMALL_IMAGE = 128
"""Up to this height plus width of the result, PyTorch has a kernel that rounds otherwise."""
_LONG_AXIS = 1 << 18
_PILLOW_CUBIC = -0.5
_LAST_BITS = 2.0**-22
_NEAREST = {
    "mode": "nearest",
    "nearest_mode": "floor",
    "coordinate_transformation_mode": "asymmetric",
}


@dataclasses.dataclass(frozen=True)
class _Axis:
    index: int
    old: Size
    new: Size
    factor: float | None
    """The `scale_factor`, which then takes the place of new / old."""
    ratio: Dim | None
    """new / old, where that is known to be whole."""


@translates(aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, aten.upsample_nearest3d.vec)
def nearest(b: Builder, x: ir.Value, sizes: Sizes, factors: Factors) -> ir.Value:
    image = Ops(b)(x)
    return _nearest(image, _axes(image, sizes, factors), is_exact=False).value


@translates(*(getattr(aten, f"_upsample_nearest_exact{rank}d").vec for rank in (1, 2, 3)))
def nearest_exact(b: Builder, x: ir.Value, sizes: Sizes, factors: Factors) -> ir.Value:
    image = Ops(b)(x)
    return _nearest(image, _axes(image, sizes, factors), is_exact=True).value


def _is_rounded(factors: Factors) -> bool:
    """Whether float32 lacks one of them, as it does 0.7."""
    numbers = [
        factor for factor in np.ravel(np.array(factors, object)) if isinstance(factor, float)
    ]
    return any(float(np.float32(factor)) != factor for factor in numbers)


@translates(
    *(aten.upsample_linear1d.vec, aten.upsample_bilinear2d.vec, aten.upsample_trilinear3d.vec),
    when=lambda *args: _is_rounded(args[3]),
)
def linear(b: Builder, x: ir.Value, _sizes: None, aligns: bool, factors: Factors) -> ir.Value:
    image = Ops(b)(x)
    return _interpolated(image, _axes(image, None, factors), "linear", aligns).value


@translates(aten.upsample_bicubic2d.vec, when=lambda *args: _is_rounded(args[3]))
def cubic(b: Builder, x: ir.Value, _sizes: None, aligns: bool, factors: Factors) -> ir.Value:
    image = Ops(b)(x)
    return _interpolated(image, _axes(image, None, factors), "cubic", aligns).value


@translates(aten._upsample_bilinear2d_aa.vec)
def antialiased_linear(
    b: Builder, x: ir.Value, sizes: Sizes, aligns: bool, factors: Factors
) -> ir.Value:
    image = Ops(b)(x)
    return _antialiased(image, _axes(image, sizes, factors), "linear", aligns).value


@translates(aten._upsample_bicubic2d_aa.vec)
def antialiased_cubic(
    b: Builder, x: ir.Value, sizes: Sizes, aligns: bool, factors: Factors
) -> ir.Value:
    image = Ops(b)(x)
    return _antialiased(image, _axes(image, sizes, factors), "cubic", aligns).value


@translates(aten._upsample_bilinear2d_aa.default, script_only=True)
def traced_linear(b: Builder, x: ir.Value, *arguments: Any) -> ir.Value:
    return _traced_antialiased(Ops(b)(x), "linear", *arguments).value


@translates(aten._upsample_bicubic2d_aa.default, script_only=True)
def traced_cubic(b: Builder, x: ir.Value, *arguments: Any) -> ir.Value:
    return _traced_antialiased(Ops(b)(x), "cubic", *arguments).value


def _traced_antialiased(
    x: Expr, mode: str, sizes: Sizes, aligns: bool, *factors: float | None
) -> Expr:
    """A trace holds the sizes, and the factors too if they were given."""
    pairs = zip(_axes(x, sizes, None), factors, strict=True)
    return _antialiased(x, [dataclasses.replace(a, factor=f) for a, f in pairs], mode, aligns)


def _is_ours(_x: object, _sizes: Sizes, factors: Factors, mode: object, *others: object) -> bool:
    _aligns, _recomputes, antialias = others
    is_smooth = mode in ("linear", "bilinear", "trilinear", "bicubic")
    are_numbers = all(isinstance(factor, float | None) for factor in np.ravel([factors]))
    return are_numbers and (
        mode == "nearest" or (is_smooth and bool(antialias or _is_rounded(factors)))
    )


@translates(getattr(aten, "__interpolate").size_list_scale_list, script_only=True, when=_is_ours)
def interpolate(
    b: Builder,
    x: ir.Value,
    sizes: Sizes,
    factors: Factors,
    mode: str,
    aligns: bool | None,
    recomputes_factors: bool | None,
    antialias: bool,
) -> ir.Value:
    """In scripted code, `F.interpolate` is one operator."""
    image = Ops(b)(x)
    axes = _axes(image, sizes, factors)
    if recomputes_factors:
        axes = [dataclasses.replace(axis, factor=None) for axis in axes]
    if mode == "nearest":
        return _nearest(image, axes, is_exact=False).value
    resize = _antialiased if antialias else _interpolated
    return resize(image, axes, "cubic" if mode == "bicubic" else "linear", bool(aligns)).value


def _axes(x: Expr, sizes: Sizes, factors: Factors) -> list[_Axis]:
    op, count, axes = x.op, x.rank - 2, []
    if sizes is None:
        for index, factor in enumerate(np.broadcast_to(np.array(factors), count).tolist(), 2):
            old, ratio = x.shape[index], int(factor) if factor == int(factor) else None
            new = old * ratio if ratio else (op.const(old, DOUBLE) * factor).cast(INT64).sizes()[0]
            axes.append(_Axis(index, old, new, factor, ratio))
        return axes
    news: list[Size] = []
    names: list[Dim | None] = []
    for given in sizes if isinstance(sizes, Sequence) else [sizes]:
        part = op(given).sizes() if isinstance(given, ir.Value) else [given]
        news += part
        names += (contents(given) or [None] * len(part)) if isinstance(given, ir.Value) else [given]
    for index in range(2, x.rank):
        place = (index - 2) % len(news)  # one size may stand for all axes
        new = name if isinstance(name := names[place], int) else news[place]
        axes.append(_Axis(index, x.shape[index], new, None, quotient(name, x.dims[index])))
    return axes


def _nearest(x: Expr, axes: Sequence[_Axis], *, is_exact: bool) -> Expr:
    """One Resize where that takes PyTorch's pixels at every size, else a Gather for each axis."""
    op = x.op
    pixels = [_pixels(x, axis, axes, is_exact=is_exact) for axis in axes]
    scales = [_equal_scale(*pair, is_exact=is_exact) for pair in zip(axes, pixels, strict=True)]
    if None in scales or x.dtype == DOUBLE:  # onnxruntime has no Resize for float64
        for axis, indices in zip(axes, pixels, strict=True):
            if axis.ratio != 1:
                x = x.take(indices, axis.index)
        return x
    resize = functools.partial(op.Resize, x, None, **_NEAREST)
    if axes[0].factor is None:
        return resize(None, [*x.shape[:2], *(axis.new for axis in axes)])
    return resize(op.const([1, 1, *scales], FLOAT))


def _pixels(x: Expr, axis: _Axis, axes: Sequence[_Axis], *, is_exact: bool) -> Expr:
    """The index of each new pixel, rounded step by step as in PyTorch's CPU kernels."""
    op, dtype = x.op, DOUBLE if x.dtype == DOUBLE else FLOAT

    def step(dtype: ir.DataType) -> Expr:
        if axis.factor:
            return op.const(1 / axis.factor, dtype)
        return op.const(axis.old, dtype) / op.const(axis.new, dtype)

    if is_exact:  # a fused multiply-add rounds once
        fused = (op.arange(axis.new, DOUBLE) + 0.5) * step(dtype).cast(DOUBLE) - 0.5
        position = (fused.cast(dtype) + 0.5).cast(FLOAT)
    else:
        position = (op.arange(axis.new, dtype) * step(dtype)).cast(FLOAT)
    if len(axes) == 2 and (is_exact or axis.factor or dtype == DOUBLE):
        small_step, new = step(FLOAT), op.const(axis.new, INT64)
        for ratio in () if is_exact else (1, 2):
            small_step = op.Where(
                op.Equal(new, axis.old * ratio), op.const(1 / ratio, FLOAT), small_step
            )
        is_small = op.const(axes[0].new + axes[1].new, INT64) <= _SMALL_IMAGE
        centres = op.arange(axis.new, FLOAT) + (0.5 if is_exact else 0)
        position = op.Where(is_small, centres * small_step, position)
    return op.Min(position.cast(INT64), axis.old - 1)


def _equal_scale(axis: _Axis, pixels: Expr, *, is_exact: bool) -> float | None:
    """The scale with which Resize takes these pixels, if it does."""
    if isinstance(axis.old, int) and isinstance(axis.new, int) and pixels.known is not None:
        scale = np.float32(axis.factor or axis.new / axis.old)
        taken = np.arange(axis.new, dtype=np.float32) / scale
        has_size = not axis.factor or int(scale * np.float32(axis.old)) == axis.new
        return (
            float(scale) if has_size and np.array_equal(taken.astype(int), pixels.known) else None
        )
    if isinstance(axis.ratio, int):
        return axis.ratio if is_exact or _repeats_evenly(axis.ratio) else None
    return axis.factor if axis.factor in (0.5, 0.25, 0.125) and not is_exact else None


@functools.cache
def _repeats_evenly(ratio: int) -> bool:
    """Most whole ratios do, but in float32 41 * (1 / 41) is less than 1."""
    indices = np.arange(_LONG_AXIS)
    taken = indices.astype(np.float32) * np.float32(1 / ratio)
    return np.array_equal(taken.astype(int), indices // ratio)


def _interpolated(
    x: Expr, axes: Sequence[_Axis], mode: str, aligns: bool, **filtering: float
) -> Expr:
    """PyTorch makes 62 of 90 * 0.7, and Resize 63. So the scale's last bits yield to the size."""
    op, scales = x.op, []
    coordinates = "align_corners" if aligns else "half_pixel"
    resize = functools.partial(
        op.Resize, x, None, mode=mode, coordinate_transformation_mode=coordinates, **filtering
    )
    if aligns or axes[0].factor is None:
        return resize(None, [*x.shape[:2], *(axis.new for axis in axes)])
    for axis in axes:
        scale = op.const(axis.factor, FLOAT)
        lacking = axis.new - (op.const(axis.old, FLOAT) * scale).cast(INT64)
        scales.append((scale * (lacking.cast(FLOAT) * _LAST_BITS + 1)).unsqueeze(0))
    return resize(op.concat([op.const([1, 1], FLOAT), *scales], 0))


def _antialiased(x: Expr, axes: Sequence[_Axis], mode: str, aligns: bool) -> Expr:
    """Pillow's filters. With aligned corners they lie where no mode of Resize puts them."""
    if not x.dtype.is_floating_point():
        raise UnsupportedError("it resizes integers with antialiasing, which rounds in its own way")
    if not aligns and x.dtype != DOUBLE:
        filtering = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": _PILLOW_CUBIC}
        return _interpolated(x, axes, mode, False, **filtering)
    op, reach, y = x.op, 2 if mode == "cubic" else 1, x.widened()
    for axis in axes:
        old, new = op.const(axis.old, y.dtype), op.const(axis.new, y.dtype)
        if aligns:
            step = op.Where(new > 1, (old - 1) / op.Max(new - 1, 1), 0)
        else:
            step = op.const(1 / axis.factor, y.dtype) if axis.factor else old / new
        step = op.Where(op.Equal(old, new), 1, step)
        centres, width = (op.arange(axis.new, y.dtype) + 0.5) * step, op.Max(step, 1)
        [radius] = op.Ceil(width * reach).cast(INT64).sizes()
        places = op.Floor(centres) + (op.arange(2 * radius + 1) - radius).cast(y.dtype).unsqueeze(1)
        distance = op.Min(op.Abs(places + 0.5 - centres) / width, reach)
        weights = cubic_weight(distance, _PILLOW_CUBIC) if mode == "cubic" else 1 - distance
        weights = op.Where((places >= 0) & (places < old), weights, 0)
        pixels = y.take(op.Clip(places.cast(INT64), 0, axis.old - 1), axis.index)
        y = (pixels * (weights / weights.sum(0)).along(axis.index, pixels.rank)).sum(axis.index)
    return y.cast(x.dtype)
