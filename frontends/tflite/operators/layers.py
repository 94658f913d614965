"""Dense layers, and those on images. The layout sweep removes the Transposes around the latter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irconv.errors import InputError, UnsupportedError
from irconv.graph.expr import FLOAT, INT64, Expr, Ops, Size, larger
from irconv.graph.window import Window

from ..table import Weight, operator

SAME, VALID = 0, 1
BIAS = Weight("bias")
OHWI, OHWI_TRANSPOSED = Weight("weight", (0, 3, 1, 2)), Weight("weight", (3, 0, 1, 2))
_L2_EPSILON = 1e-6  # fixed in the kernel


def channels_first(x: Expr) -> Expr:
    return x.move_axis(-1, 1)


def channels_last(x: Expr) -> Expr:
    return x.move_axis(1, -1)


def _check_window(x: Expr, window: Window, padding: int) -> None:
    if min(*window.kernel, *window.strides, *window.dilations) < 1:
        raise InputError("its window is empty")
    if x.rank != len(window.kernel) + 2 or padding not in (SAME, VALID):
        raise InputError("its input is no batch of images, or its padding is unknown")


def _attributes(x: Expr, window: Window, padding: int) -> dict[str, Any] | None:
    """None for a SAME padding at dynamic sizes that onnxruntime would get wrong."""
    _check_window(x, window, padding)
    padded, is_dilated = (
        window.same(x.dims[1:-1]) if padding == SAME else window,
        max(window.dilations) > 1,
    )
    if not padded and (is_dilated or any(np.greater(window.strides, window.kernel))):
        return None
    return {
        "kernel_shape": window.kernel,
        "strides": window.strides,
        "dilations": window.dilations if is_dilated else None,
        **({"pads": padded.pads} if padded else {"auto_pad": "SAME_UPPER"}),
    }


def same_margin(size: Size, extent: Size, stride: int) -> Size:
    """What SAME adds to both ends of an axis together."""
    return larger(extent - 1 - (size - 1) % stride, 0)


def _padded_same(x: Expr, window: Window) -> Expr:
    margins = [*map(same_margin, x.shape[1:-1], window.extents, window.strides)]
    return x.op.Pad(x, [0, *(n // 2 for n in margins), 0, 0, *(n - n // 2 for n in margins), 0])


def _kernel(weight: Expr) -> list[int]:
    return [weight.fixed_size(axis) for axis in range(2, weight.rank)]


def _check_bias(bias: Expr | None, count: int) -> None:
    if bias is not None and bias.dims != (count,):
        raise InputError(f"its bias is not for {count} channels")


def _convolve(
    op: Ops,
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    padding: int,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Expr:
    window = Window.of(_kernel(weight), strides, dilations)
    if (attributes := _attributes(x, window, padding)) is None:
        return _convolve(op, _padded_same(x, window), weight, bias, VALID, strides, dilations)
    channels, filters = x.dims[-1], weight.fixed_size(0)
    groups, rest = divmod(channels, weight.fixed_size(1)) if isinstance(channels, int) else (1, 0)
    if rest or filters % groups:
        raise InputError(f"its weights are not for {channels} channels")
    _check_bias(bias, filters)
    return channels_last(op.Conv(channels_first(x), weight, bias, group=groups, **attributes))


@operator("CONV_2D", weights={1: OHWI, 2: BIAS})
@operator("DEPTHWISE_CONV_2D", weights={1: OHWI_TRANSPOSED, 2: BIAS})
def conv_2d(
    op: Ops,
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Expr:
    dilations = dilation_h_factor, dilation_w_factor
    return _convolve(op, x, weight, bias, padding, (stride_h, stride_w), dilations)


@operator("CONV_3D", weights={1: Weight("weight", (4, 3, 0, 1, 2)), 2: BIAS})
def conv_3d(
    op: Ops,
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    padding: int,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Expr:
    dilations = dilation_d_factor, dilation_h_factor, dilation_w_factor
    return _convolve(op, x, weight, bias, padding, (stride_d, stride_h, stride_w), dilations)


def convolve_transposed(
    op: Ops,
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    sizes: Sequence[Size],
    padding: int,
    strides: Sequence[int],
) -> Expr:
    """The padding is that of the convolution from an image of `sizes` to `x`."""
    kernel = _kernel(weight)
    _check_window(x, Window.of(kernel, strides), padding)
    _check_bias(bias, weight.fixed_size(1))
    if x.fixed_size(-1) != weight.fixed_size(0):
        raise InputError(f"its weights are not for {x.dims[-1]} channels")
    before: list[Any] = []
    after: list[Any] = []
    for given, size, width, step in zip(x.shape[1:-1], sizes, kernel, strides, strict=True):
        before.append(same_margin(size, width, step) // 2 if padding == SAME else 0)
        after.append((given - 1) * step + width - before[-1] - size)
    if all(isinstance(n, int) and -step < n for n, step in zip(after, strides, strict=True)):
        pads, extra = before + [max(n, 0) for n in after], [max(-n, 0) for n in after]
        window = {"strides": strides, "pads": pads, "output_padding": extra if any(extra) else None}
        return channels_last(op.ConvTranspose(channels_first(x), weight, bias, **window))
    spare = [step - 1 for step in strides]
    y = op.ConvTranspose(channels_first(x), weight, bias, strides=strides, output_padding=spare)
    ends = [start + size for start, size in zip(before, sizes, strict=True)]
    return channels_last(op.Slice(y, before, ends, range(2, x.rank)))


@operator("TRANSPOSE_CONV", weights={1: OHWI_TRANSPOSED, 3: BIAS})
def transpose_conv(
    op: Ops,
    shape: Expr,
    weight: Expr,
    x: Expr,
    bias: Expr | None = None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
) -> Expr:
    sizes = shape.sizes()[1:-1]
    return convolve_transposed(op, x, weight, bias, sizes, padding, [stride_h, stride_w])


@operator("CONV_3D_TRANSPOSE", weights={1: Weight("weight", (4, 3, 0, 1, 2)), 3: BIAS})
def transpose_conv_3d(
    op: Ops,
    shape: Expr,
    weight: Expr,
    x: Expr,
    bias: Expr | None = None,
    *,
    padding: int,
    stride_d: int,
    stride_h: int,
    stride_w: int,
) -> Expr:
    strides = [stride_d, stride_h, stride_w]
    return convolve_transposed(op, x, weight, bias, shape.sizes()[1:-1], padding, strides)


def pool(
    op_type: str,
    x: Expr,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
) -> Expr:
    kernel = filter_height, filter_width
    if (window := _attributes(x, Window.of(kernel, (stride_h, stride_w)), padding)) is None:
        raise UnsupportedError(
            "its stride is over its window, at a dynamic size; see --input-shape"
        )
    if op_type == "AveragePool" and kernel == x.dims[1:3] and not any(window["pads"]):
        return channels_last(x.op.GlobalAveragePool(channels_first(x)))
    return channels_last(x.op.emit(op_type, channels_first(x), **window)[0])


def _pooling(name: str, op_type: str, *, is_root_mean_square: bool = False) -> None:
    @operator(name)
    def translate(
        op: Ops,
        x: Expr,
        *,
        padding: int,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
    ) -> Expr:
        window = {"padding": padding, "stride_h": stride_h, "stride_w": stride_w}
        window |= {"filter_height": filter_height, "filter_width": filter_width}
        if is_root_mean_square:
            return op.Sqrt(pool(op_type, x * x, **window))
        return pool(op_type, x, **window)


_pooling("MAX_POOL_2D", "MaxPool")
_pooling("AVERAGE_POOL_2D", "AveragePool")
_pooling("L2_POOL_2D", "AveragePool", is_root_mean_square=True)


@operator("RESIZE_BILINEAR")
def resize_bilinear(
    op: Ops, x: Expr, size: Expr, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Expr:
    if align_corners and half_pixel_centers:
        raise InputError("it has both align_corners and half_pixel_centers")
    mode = (
        "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    )
    return _resize(op, x, size.sizes(), mode="linear", coordinate_transformation_mode=mode)


def _resize(op: Ops, x: Expr, sizes: Sequence[Size], **how: str) -> Expr:
    if x.rank != 4 or any(isinstance(size, int) and size < 1 for size in sizes):
        raise InputError("its input is no batch of images, or its result is empty")
    return channels_last(op.Resize(channels_first(x), None, None, sizes, axes=[2, 3], **how))


@operator("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(
    op: Ops, x: Expr, size: Expr, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Expr:
    """Which pixel is nearest depends on the kernel's own rounding, unless each is just repeated."""

    def sources(old: Size, new: Size) -> Expr:
        spans = (op.const(larger(n - align_corners, 1), FLOAT) for n in (old, new))
        places = (op.arange(new, FLOAT) + 0.5 * half_pixel_centers) * op.Div(*spans)
        return op.Min(op.Floor(places + 0.5 * align_corners).cast(INT64), old - 1)

    def repeats(old: Size, new: Size, picked: Expr) -> bool:
        if not isinstance(old, int) or not isinstance(new, int) or new % old:
            return False
        return (
            picked.known is not None and (picked.known == np.arange(new) * old // new).all().item()
        )

    sizes = size.sizes()
    axes = [(old, new, sources(old, new)) for old, new in zip(x.shape[1:3], sizes, strict=True)]
    if all(repeats(*axis) for axis in axes):
        how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return _resize(op, x, sizes, mode="nearest", **how)
    return x.take(axes[0][2], 1).take(axes[1][2], 2)


@operator("DEPTH_TO_SPACE")
def depth_to_space(op: Ops, x: Expr, *, block_size: int) -> Expr:
    if isinstance(channels := x.dims[-1], int) and channels % block_size**2:
        raise InputError("its blocks do not divide the channels")
    return channels_last(op.DepthToSpace(channels_first(x), blocksize=block_size))


@operator("SPACE_TO_DEPTH")
def space_to_depth(op: Ops, x: Expr, *, block_size: int) -> Expr:
    return channels_last(op.SpaceToDepth(channels_first(x), blocksize=block_size))


@operator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_norm(
    op: Ops, x: Expr, *, radius: int, bias: float, alpha: float, beta: float
) -> Expr:
    if min(alpha, beta) <= 0:
        raise UnsupportedError("its alpha and beta must be positive")
    size = 2 * radius + 1
    y = op.LRN(channels_first(x), size=size, bias=bias, alpha=alpha * size, beta=beta)
    return channels_last(y)


@operator("L2_NORMALIZATION")
def l2_normalisation(op: Ops, x: Expr) -> Expr:
    return x / op.Max(op.ReduceL2(x, [-1]), _L2_EPSILON)


@operator("FULLY_CONNECTED", weights={1: Weight("weight"), 2: BIAS})
def fully_connected(
    op: Ops, x: Expr, weight: Expr, bias: Expr | None = None, *, keep_num_dims: bool = False
) -> Expr:
    _, features = weight.shape
    if not keep_num_dims and (x.rank != 2 or x.dims[1] != weight.dims[1]):
        x = x.reshape(-1, features)
    if x.rank == 2:
        return op.Gemm(x, weight, bias, transB=1)
    y = x @ op(op.builder.Transpose(weight, perm=[1, 0]))
    return y if bias is None else y + bias


@operator("BATCH_MATMUL", weights=dict.fromkeys((0, 1), Weight("weight")))
def batch_matmul(op: Ops, x: Expr, y: Expr, *, adj_x: bool = False, adj_y: bool = False) -> Expr:
    return (x.move_axis(-1, -2) if adj_x else x) @ (y.move_axis(-1, -2) if adj_y else y)


@operator("EMBEDDING_LOOKUP", weights={1: Weight("weight")})
def embedding_lookup(op: Ops, indices: Expr, table: Expr) -> Expr:
    return table.take(indices)
