"""Pad, and the padding and cropping that other rules share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from irconv.graph.expr import Expr, Ops, Size, larger, product
from irconv.passes.lowering.rules import rule

Margins = dict[int, tuple[Size, Size]]
"""What to add before and after each of some axes."""


def spatial(before: Sequence[Size], after: Sequence[Size]) -> Margins:
    return dict(enumerate(zip(before, after, strict=True), 2))


def pad(x: Expr, margins: Margins, fill: Expr | float | None = None) -> Expr:
    """Pad with a constant. A negative margin crops, but only a fixed one may be negative."""
    sides = [[margins.get(axis, (0, 0))[side] for axis in range(x.rank)] for side in (0, 1)]
    pads = [n if isinstance(n, Expr) else max(n, 0) for n in (*sides[0], *sides[1])]
    if any(n != 0 for n in pads):
        x = x.op.Pad(x, pads, fill)
    for axis, (before, after) in margins.items():
        start = -before if _is_negative(before) else 0
        x = x.slice(axis, start, after if _is_negative(after) else None)
    return x


def pad_or_crop(x: Expr, margins: Margins) -> Expr:
    """Pad with zeros, by margins whose signs need not be known."""
    return pad(*_cropped(x, margins))


def _is_negative(size: Size) -> bool:
    return isinstance(size, int) and size < 0


def _cropped(x: Expr, margins: Margins) -> tuple[Expr, Margins]:
    """Carry out the negative margins; return those that are left."""
    sizes = x.shape
    for axis, (before, after) in margins.items():
        end = sizes[axis] - larger(-after, 0) if isinstance(after, Expr) else min(after, 0) or None
        x = x.slice(axis, larger(-before, 0), end)
    return x, {axis: (larger(a, 0), larger(b, 0)) for axis, (a, b) in margins.items()}


def _margins(x: Expr, pads: Expr, axes: Expr | None) -> Margins:
    chosen: Iterable[int] = range(x.rank) if axes is None else axes.ints()
    sizes = pads.sizes()
    pairs = zip(chosen, sizes, sizes[len(sizes) // 2 :], strict=False)
    return {axis % x.rank: (a, b) for axis, a, b in pairs if (a, b) != (0, 0)}


@rule("Pad")
def pad_all_axes(
    op: Ops, x: Expr, pads: Expr, fill: Expr | None = None, axes: Expr | None = None, *, mode: str
) -> Expr | None:
    if axes is None:
        return None
    margins = _margins(x, pads, axes)
    every = [margins.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(x.rank)]
    return op.Pad(x, every, fill, mode=mode)


@rule("Pad")
def negative_pads(
    op: Ops, x: Expr, pads: Expr, fill: Expr | None = None, axes: None = None, *, mode: str
) -> Expr | None:
    if min(pads.ints(), default=0) >= 0:
        return None
    if mode == "constant":
        return pad(x, _margins(x, pads, axes), fill)
    cropped, _ = _cropped(x, _margins(x, pads, axes))
    return op.Pad(cropped, [max(n, 0) for n in pads.ints()], mode=mode)


@rule("Pad")
def pad_by_gathering(
    op: Ops, x: Expr, pads: Expr, fill: Expr | None = None, axes: None = None, *, mode: str
) -> Expr | None:
    if mode not in ("edge", "reflect", "wrap"):
        return None
    x, margins = _cropped(x, _margins(x, pads, axes))
    sizes = x.shape
    for axis, (before, after) in margins.items():
        size = sizes[axis]
        index = op.arange(size + (before + after)) - before
        if mode == "edge":
            index = op.Clip(index, 0, size - 1)
        elif mode == "wrap":
            index = index % size
        else:
            period = 2 * (size - 1)
            index = index % larger(period, 1)
            index = op.Min(index, period - index)
        x = x.take(index, axis)
    return x


@rule("Pad")
def pad_axis_by_axis(
    op: Ops, x: Expr, pads: Expr, fill: Expr | None = None, axes: None = None
) -> Expr | None:
    """For runtimes that pad only so many axes: those before and after a padded one are merged."""
    if x.rank <= 3:
        return None
    sizes = list(x.shape)
    for axis, (before, after) in _margins(x, pads, axes).items():
        rows = x.reshape(product(sizes[:axis]), sizes[axis], product(sizes[axis + 1 :]))
        x = op.Pad(rows, [0, before, 0, 0, after, 0], fill)
        sizes[axis] += before + after
    return x.reshape(*sizes)


@rule("CenterCropPad")
def center_crop_pad(op: Ops, x: Expr, shape: Expr, *, axes: list[int] | None = None) -> Expr:
    margins: Margins = {}
    for axis, wanted in zip(axes or range(x.rank), shape.sizes(), strict=True):
        growth = wanted - x.shape[axis]
        before = larger(growth, 0) // 2 - larger(-growth, 0) // 2
        margins[axis % x.rank] = before, growth - before
    return pad_or_crop(x, margins)
