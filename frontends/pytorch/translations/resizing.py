"""Resizing, where the last bit of a float decides which pixel is taken, or how many there are."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.contents import contents
from irconv.graph.dims import Dim, quotient
from irconv.graph.expr import DOUBLE, FLOAT, INT64, Expr, Ops, Size

from .table import aten, translates

Sizes = Sequence[ir.Value | int] | ir.Value | int | None
Factors = Sequence[float] | float | None

_SMALL_IMAGE = 128
"""Up to this height plus width of the result, PyTorch has a kernel that rounds otherwise."""
_LONG_AXIS = 1 << 18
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


def _is_ours(_x: object, _sizes: Sizes, factors: Factors, mode: object, *others: object) -> bool:
    _aligns, _recomputes, antialias = others
    is_smooth = mode in ("linear", "bilinear", "trilinear", "bicubic") and not antialias
    are_numbers = all(isinstance(factor, float | None) for factor in np.ravel([factors]))
    return are_numbers and (mode == "nearest" or (is_smooth and _is_rounded(factors)))


@translates(getattr(aten, "__interpolate").size_list_scale_list, script_only=True, when=_is_ours)
def interpolate(
    b: Builder,
    x: ir.Value,
    sizes: Sizes,
    factors: Factors,
    mode: str,
    aligns: bool | None,
    recomputes_factors: bool | None,
    _antialias: bool,
) -> ir.Value:
    """In scripted code, `F.interpolate` is one operator."""
    image = Ops(b)(x)
    axes = _axes(image, sizes, factors)
    if recomputes_factors:
        axes = [dataclasses.replace(axis, factor=None) for axis in axes]
    if mode == "nearest":
        return _nearest(image, axes, is_exact=False).value
    return _interpolated(
        image, axes, "cubic" if mode == "bicubic" else "linear", bool(aligns)
    ).value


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


def _interpolated(x: Expr, axes: Sequence[_Axis], mode: str, aligns: bool) -> Expr:
    """PyTorch makes 62 of 90 * 0.7, and Resize 63. So the scale's last bits yield to the size."""
    op, scales = x.op, []
    coordinates = "align_corners" if aligns else "half_pixel"
    resize = functools.partial(
        op.Resize, x, None, mode=mode, coordinate_transformation_mode=coordinates
    )
    if aligns or axes[0].factor is None:
        return resize(None, [*x.shape[:2], *(axis.new for axis in axes)])
    for axis in axes:
        scale = op.const(axis.factor, FLOAT)
        lacking = axis.new - (op.const(axis.old, FLOAT) * scale).cast(INT64)
        scales.append((scale * (lacking.cast(FLOAT) * _LAST_BITS + 1)).unsqueeze(0))
    return resize(op.concat([op.const([1, 1], FLOAT), *scales], 0))
