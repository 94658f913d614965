"""Convolutions and transposed convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from irconv.codegen.arguments import one_or_each
from irconv.codegen.expr import Expr
from irconv.codegen.operands import Refusal, Tensor, without_filler
from irconv.codegen.statements import let
from irconv.graph.dims import Dim, is_static
from irconv.graph.window import Window

from ..weights import can_hold, is_shared, split_bias, transposed, uncast
from ..words import KerasLayer, NotFunctional, helpers, one_or_all, op, ops, sliced

if TYPE_CHECKING:
    from ..writer import KerasWriter


def window_of(x: Tensor, kernel: Sequence[Dim], **attributes: Any) -> Window:
    if not 3 <= x.rank <= 5:
        raise Refusal("Keras has 1 to 3 spatial axes")
    assert is_static(kernel)
    return Window.of(kernel, **attributes)


def resolve_padding(window: Window, sizes: Sequence[Dim | None], auto_pad: str) -> Window | None:
    """The window with explicit padding, or None where Keras's "same" gives that padding."""
    if auto_pad == "SAME_LOWER":
        if (lower := window.same(sizes, lower=True)) is None:
            raise Refusal("SAME_LOWER needs a fixed size")
        window = lower
    is_same = any(window.pads) and window == window.same(sizes)
    return None if is_same or auto_pad == "SAME_UPPER" else window


def zero_padded(x: Expr, window: Window, writer: KerasWriter) -> Expr:
    margins = list(zip(window.before, window.after, strict=True))
    if not any(window.pads):
        return x
    if not writer.is_functional:
        return ops.pad(x, [(0, 0), *margins, (0, 0)])
    size = window.pads[0] if len(set(window.pads)) == 1 else one_or_all(margins)
    return let(KerasLayer(f"ZeroPadding{len(margins)}D", size)(x), "padded")


@op("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    node: ir.Node,
    writer: KerasWriter,
) -> Expr:
    count, is_fixed = x.rank - 2, is_static(w.dims[2:])
    kernel = w.dims[2:] if is_fixed else [1] * count  # only "same" and layers need its size
    window = window_of(x, kernel, strides=strides, dilations=dilations, pads=pads)
    if max(window.strides) > 1 and max(window.dilations) > 1:
        raise Refusal("Keras has no stride together with dilation")
    if not is_fixed and auto_pad.startswith("SAME"):
        raise Refusal("the size of the kernel is not fixed")
    sizes = [None] * count if is_shared(w) else x.dims[2:]  # one layer must suit all its inputs
    explicit = resolve_padding(window, sizes, auto_pad) if is_fixed else window
    padded = x if explicit is None else zero_padded(x, explicit, writer)
    options = {
        "strides": one_or_each(window.strides, 1),
        "padding": None if explicit else "same",
        "dilation_rate": one_or_each(window.dilations, 1),
    }
    perm = (*range(2, x.rank), 1, 0)
    is_depthwise = group > 1 and w.dims[1] == 1 and count < 3 and len(set(window.strides)) == 1
    if not can_hold(node, stored := uncast(w, writer)):
        y = _conv_with_tensor(padded, w, perm, group, options, is_depthwise=is_depthwise)
        return y + bias if without_filler(bias, 0) else y
    filters, channels = w.fixed_size(0), w.fixed_size(1) * group
    held, added = split_bias(node, stored, bias, writer)
    use_bias = None if held else False
    if is_depthwise:
        y = KerasLayer(
            f"DepthwiseConv{count}D",
            one_or_each(window.kernel),
            **options,
            depth_multiplier=one_or_each([filters // channels], 1),
            use_bias=use_bias,
            weights=[transposed(stored, perm, (*window.kernel, group, filters // group)), held],
            features=channels,
        )(padded)
    else:
        y = KerasLayer(
            f"Conv{count}D",
            filters,
            one_or_each(window.kernel),
            **options,
            groups=one_or_each([group], 1),
            use_bias=use_bias,
            weights=[transposed(stored, perm), held],
            features=channels,
        )(padded)
    return y if added is None else y + added


def _conv_with_tensor(
    x: Expr, w: Tensor, perm: Sequence[int], group: int, options: Any, *, is_depthwise: bool
) -> Expr:
    """For a kernel that is computed, or that no one layer can hold."""
    kernel = ops.transpose(w, perm)
    if is_depthwise:
        shape = (*map(w.axis_size, perm[:-2]), group, w.axis_size(0) // group)
        y = ops.depthwise_conv(x, ops.reshape(kernel, shape), **options)
    elif group > 1:
        y = helpers.grouped_conv(x, kernel, group, **options)
    else:
        y = ops.conv(x, kernel, **options)
    return y if is_static(w.dims) else NotFunctional(y)


@op("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    dilations: list[int] | None = None,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    node: ir.Node,
    writer: KerasWriter,
) -> Expr:
    if not is_static(w.dims):
        raise Refusal("the size of the kernel is not fixed")
    window = window_of(x, w.dims[2:], strides=strides, dilations=dilations, pads=pads)
    count = x.rank - 2
    extra = output_padding or [0] * count
    if min(window.pads) < 0 or any(e >= s for e, s in zip(extra, window.strides, strict=True)):
        raise Refusal("the output grows by more than a stride")
    # Output padding first takes back what is cropped; Keras adds only the rest.
    after = [max(pad - more, 0) for pad, more in zip(window.after, extra, strict=True)]
    extra = [max(more - pad, 0) for pad, more in zip(window.after, extra, strict=True)]
    overlaps = [extent - s for extent, s in zip(window.extents, window.strides, strict=True)]
    crops = list(zip(window.before, after, strict=True))
    is_same = any(overlaps) and not any(extra) and crops == [(n // 2, n - n // 2) for n in overlaps]
    options = {
        "strides": one_or_each(window.strides, 1),
        "padding": "same" if is_same else None,
        "output_padding": None if extra == [max(-n, 0) for n in overlaps] else one_or_each(extra),
    }
    perm = (*range(2, x.rank), 1, 0)
    if can_hold(node, stored := uncast(w, writer)) and max(window.dilations) == 1:
        held, added = split_bias(node, stored, bias, writer)
        y = KerasLayer(
            f"Conv{count}DTranspose",
            w.fixed_size(1),
            one_or_each(window.kernel),
            **options,
            use_bias=None if held else False,
            weights=[transposed(stored, perm), held],
            features=w.fixed_size(0),
        )(x)
    else:
        kernel, added = ops.transpose(w, perm), without_filler(bias, 0)
        if max(window.dilations) > 1:
            kernel = helpers.dilate(kernel, window.dilations)
        y = ops.conv_transpose(x, kernel, **options)
    if not is_same and any(map(any, crops)):
        y = _cropped(let(y, "uncropped"), crops, writer)
    return y if added is None else y + added


def _cropped(x: Expr, crops: Sequence[tuple[int, int]], writer: KerasWriter) -> Expr:
    if writer.is_functional:
        return KerasLayer(f"Cropping{len(crops)}D", one_or_all(crops))(x)
    kept = {axis: slice(a or None, -b or None) for axis, (a, b) in enumerate(crops, 1)}
    return sliced(x, len(crops) + 2, kept)
