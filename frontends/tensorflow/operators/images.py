"""Patches and bicubic resizing."""

from __future__ import annotations

from collections.abc import Sequence

from irconv.graph.expr import FLOAT, INT64, Expr, Ops, Size, larger, total

from .table import translates

_CUBIC_STEPS = 1024
"""TensorFlow looks a pixel's weights up in a table, by its position rounded to so many steps."""


@translates("ExtractImagePatches", "ExtractVolumePatches")
def patches(
    op: Ops,
    x: Expr,
    *,
    ksizes: list[int],
    strides: list[int],
    padding: str,
    rates: list[int] | None = None,
) -> Expr:
    """One axis at a time, from the last, the window's elements go in front of the channels."""
    for axis in range(x.rank - 2, 0, -1):
        size, stride, rate = x.shape[axis], strides[axis], rates[axis] if rates else 1
        extent = (ksizes[axis] - 1) * rate + 1
        count = larger(size + stride - (1 if padding == "SAME" else extent), 0) // stride
        if padding == "SAME":
            both = larger((count - 1) * stride + extent - size, 0)
            x = x if both == 0 else op.Pad(x, [both // 2, both - both // 2], None, [axis])
        places = op.arange(count).unsqueeze(1) * stride + op.arange(ksizes[axis]) * rate
        windows = x.take(places, axis).move_axis(axis + 1, -2)
        sizes = [*x.shape[:axis], count, *x.shape[axis + 1 : -1], x.shape[-1] * ksizes[axis]]
        x = windows.reshape(*sizes)
    return x


@translates("ResizeBicubic")
def resize_bicubic(
    op: Ops, x: Expr, size: Expr, *, align_corners: int = 0, half_pixel_centers: int = 0
) -> Expr:
    options = {"align_corners": bool(align_corners), "half_pixel": bool(half_pixel_centers)}
    return bicubic(op, x.cast(FLOAT), 1, size.sizes(), **options)


def bicubic(
    op: Ops,
    x: Expr,
    first_axis: int,
    sizes: Sequence[Size],
    *,
    align_corners: bool = False,
    half_pixel: bool = True,
) -> Expr:
    """With `half_pixel`, what lies outside has no weight. Without, the edge is repeated."""
    a = -0.5 if half_pixel else -0.75
    for axis, size in enumerate(sizes, first_axis):
        length = x.shape[axis]
        old, new = (op.const(n, FLOAT) for n in (length, size))
        scale = (old - 1) / op.Max(new - 1, 1) if align_corners else old / new
        centres = op.arange(size, FLOAT)
        centres = (centres + 0.5) * scale - 0.5 if half_pixel else centres * scale
        left = op.Floor(centres)
        fraction = op.Round((centres - left) * _CUBIC_STEPS) / _CUBIC_STEPS
        near = [((t * (a + 2) - (a + 3)) * t) * t + 1 for t in (fraction, 1 - fraction)]
        far = [(t - 1) * (t - 1) * t * a for t in (fraction, 1 - fraction)]
        weights = [far[0], *near, far[1]]
        places = [left.cast(INT64) + offset for offset in range(-1, 3)]
        inside = [op.Min(op.Max(place, 0), length - 1) for place in places]
        if half_pixel:
            taps = zip(weights, places, inside, strict=True)
            weights = [op.Where(op.Equal(place, kept), w, 0) for w, place, kept in taps]
            whole = total(weights)
            weights = [weight / whole for weight in weights]
        x = total(
            x.take(place, axis) * weight.cast(x.dtype).along(axis, x.rank)
            for place, weight in zip(inside, weights, strict=True)
        )
    return x
