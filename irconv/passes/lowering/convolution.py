"""Conv, ConvTranspose and Gemm."""

from __future__ import annotations

from typing import Any

from irconv.graph.dims import is_static
from irconv.graph.expr import Expr, Size, larger, total, unrolled
from irconv.graph.read import attr
from irconv.passes.lowering.padding import Margins, pad, pad_or_crop, spatial
from irconv.passes.lowering.rules import NodeOps, Outputs, rule
from irconv.passes.lowering.windows import (
    UNPADDED,
    as_pads,
    declared_margins,
    extents_of,
    is_padded,
    placement,
)

_FEW_GROUPS = 4
_UNCROPPED: dict[str, Any] = {**UNPADDED, "output_shape": None, "output_padding": None}


@rule("Conv")
def pad_first(op: NodeOps, x: Expr, w: Expr, bias: Expr | None = None, **_: Any) -> Outputs:
    margins = declared_margins(op, x)
    return op.again(pad(x, margins), w, bias, **UNPADDED) if is_padded(margins) else None


@rule("Conv")
def stride_afterwards(op: NodeOps, x: Expr, w: Expr, bias: Expr | None = None, **_: Any) -> Outputs:
    window = placement(op)
    if max(window.strides) == 1 or max(window.dilations) == 1:
        return None
    (y,) = op.again(x, w, bias, strides=None, **UNPADDED)
    for axis, stride in enumerate(window.strides, 2):
        y = y.slice(axis, step=stride)
    return y


@rule("Conv")
def plane_by_plane(
    op: NodeOps, x: Expr, w: Expr, bias: Expr | None = None, *, group: int, **_: Any
) -> Outputs:
    """A grouped 3-D convolution is a sum of 2-D ones, with the depth in the batch."""
    if x.rank != 5 or group == 1:
        return None
    window, taps = placement(op), w.fixed_size(2)
    options = {"group": group, "strides": window.strides[1:], "dilations": window.dilations[1:]}
    volume, terms = x.move_axis(2, 1), []
    for tap in unrolled(taps):
        start, end = tap * window.dilations[0], (tap + 1 - taps) * window.dilations[0] or None
        batch, depth, *image = (planes := volume.slice(1, start, end, window.strides[0])).shape
        images = planes.reshape(batch * depth, *image)
        terms.append(op.Conv(images, w.take(tap, 2), None if tap else bias, **options))
    y = total(terms)
    return y.reshape(batch, depth, *y.shape[1:]).move_axis(1, 2)


def _crops(op: NodeOps, x: Expr) -> Margins:
    """What a ConvTranspose cuts from its full result. At the end, that may be negative."""
    window, auto_pad = placement(op), attr(op.node, "auto_pad", "NOTSET")
    count = len(window.kernel)
    extras = attr(op.node, "output_padding") or [0] * count
    wanted = attr(op.node, "output_shape", [])[-count:]
    crops: Margins = {}
    for index, (extent, stride) in enumerate(zip(extents_of(op), window.strides, strict=True)):
        axis, extra = index + 2, extras[index]
        both: Size
        if wanted:
            both = (x.shape[axis] - 1) * stride + (extent + extra - wanted[index])
        elif auto_pad.startswith("SAME"):
            both = max(extent + extra - stride, 0)
        else:
            crops[axis] = window.before[index], window.after[index] - extra
            continue
        before = (larger(both, 0) + int(auto_pad != "SAME_UPPER")) // 2
        crops[axis] = before, both - before - extra
    return crops


@rule("ConvTranspose")
def symmetric_pads(op: NodeOps, x: Expr, w: Expr, bias: Expr | None = None, **_: Any) -> Outputs:
    """Say any cropping as equal pads and an `output_padding`, where that can say it."""
    window, crops = placement(op), as_pads(_crops(op, x))
    is_implicit = attr(op.node, "auto_pad", "NOTSET") != "NOTSET" or attr(op.node, "output_shape")
    if crops is None or (window.before == window.after and not is_implicit):
        return None
    before, after = crops[: x.rank - 2], crops[x.rank - 2 :]
    extras = [first - last for first, last in zip(before, after, strict=True)]
    if not all(0 <= extra < stride for extra, stride in zip(extras, window.strides, strict=True)):
        return None
    changes = {"pads": before * 2, "output_padding": extras if any(extras) else None}
    return op.again(x, w, bias, **_UNCROPPED | changes)


@rule("ConvTranspose")
def crop_afterwards(op: NodeOps, x: Expr, w: Expr, bias: Expr | None = None, **_: Any) -> Outputs:
    crops = _crops(op, x)
    if not is_padded(crops) and not any(placement(op).pads):
        return None
    grows = any(isinstance(after, Expr) or after < 0 for _, after in crops.values())
    (y,) = op.again(x, w, None if grows else bias, **_UNCROPPED)
    if as_pads(crops) is None:  # only `output_shape` makes cropping depend on the input's size
        y = pad(y, {axis: (0, larger(-after, 0)) for axis, (_, after) in crops.items()})
        sizes = attr(op.node, "output_shape")[-len(crops) :]
        for (axis, (before, _after)), size in zip(crops.items(), sizes, strict=True):
            y = y.slice(axis, before).take(op.arange(size), axis)
    else:
        y = pad(y, {axis: (-before, -after) for axis, (before, after) in crops.items()})
    return y + bias.along(1, y.rank) if grows and bias is not None else y


@rule("ConvTranspose")
def group_by_group(
    op: NodeOps, x: Expr, w: Expr, bias: Expr | None = None, *, group: int, **_: Any
) -> Outputs:
    if not 1 < group <= _FEW_GROUPS:
        return None
    biases = [None] * group if bias is None else bias.split(group, 0)
    parts = zip(x.split(group, 1), w.split(group, 0), biases, strict=True)
    return op.concat([op.again(*part, group=None)[0] for part in parts], 1)


@rule("ConvTranspose")
def as_convolution(
    op: NodeOps, x: Expr, w: Expr, bias: Expr | None = None, *, group: int, **_: Any
) -> Outputs:
    """Put zeros between the pixels, and convolve with the mirrored kernel."""
    window = placement(op)
    if group == 1 and max(window.dilations) == 1 and is_static(w.dims):
        return None
    for axis, stride in enumerate(window.strides, 2):
        if stride > 1:
            sizes = x.shape
            spread = pad(x.unsqueeze(axis + 1), {axis + 1: (0, stride - 1)})
            x = spread.reshape(*sizes[:axis], sizes[axis] * stride, *sizes[axis + 1 :])
    extents = extents_of(op)
    before = [extent - 1 for extent in extents]
    after = [extent - stride for extent, stride in zip(extents, window.strides, strict=True)]

    inputs, outputs, *kernel = w.shape
    w = w.reshape(group, inputs // group, outputs, *kernel).move_axis(1, 2)
    w = w.reshape(outputs * group, inputs // group, *kernel)
    for axis in range(2, w.rank):
        w = w.flip(axis)
    padded = pad_or_crop(x, spatial(before, after))
    return op.Conv(padded, w, bias, group=group, dilations=window.dilations)


@rule("Gemm")
def gemm(
    op: NodeOps,
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Outputs:
    if transA:
        return op.again(a.transpose(1, 0), b, c, transA=None)
    y = (a @ (b.transpose(1, 0) if transB else b)) * alpha
    return y if c is None or beta == 0 else y + c * beta
