"""Convolutions, dense layers and pools. Images come and go channels-last."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import onnx_ir as ir

from irconv.codegen.operands import Refusal
from irconv.graph.dims import broadcast, is_static, total
from irconv.graph.expr import FLOAT
from irconv.graph.read import is_op, operand, required, scalar, upstream_of
from irconv.graph.window import Window

from .. import words
from ..graph import Shape, Tensor
from ..words import op, size_of, squeeze, transpose, unsqueeze, vector
from .reductions import reduced
from .shapes import padded

SAME, VALID = 0, 1
_Ints = list[int] | None


def ranked(shape: Shape | None) -> Shape:
    if shape is None:
        raise Refusal("the rank of the result is unknown")
    return shape


def as_2d(x: Tensor, out: Shape | None, layer: Callable[[Tensor, Shape], Tensor]) -> Tensor:
    """A sequence is an image of one row."""
    out = ranked(out)
    if x.rank != 3:
        return layer(x, out)
    return squeeze(layer(unsqueeze(x, 1), [out[0], 1, *out[1:]]), 1)


def _per_axis(pattern: str, sizes: Sequence[int]) -> dict[str, int]:
    """`strideH` and `strideW`, for one."""
    sizes = [1, *sizes] if len(sizes) == 1 else sizes
    return dict(zip(map(pattern.format, "DHW"[-len(sizes) :]), sizes, strict=True))


def _padding(x: Tensor, window: Window, auto_pad: str, out: Shape | None) -> int | None:
    """SAME or VALID, if one of them puts the windows where they belong."""
    sizes, counts = x.dims[1:-1], ranked(out)[1:-1]
    if auto_pad == "SAME_UPPER":
        return SAME
    if auto_pad == "SAME_LOWER":
        raise Refusal("auto_pad=SAME_LOWER is not supported")
    if auto_pad == "VALID" or not any(window.pads):
        return VALID
    same = window.same(sizes)
    if same and same.before == window.before and is_static(sizes) and is_static(counts):
        steps = zip(sizes, window.strides, strict=True)
        return SAME if list(counts) == [-(-size // stride) for size, stride in steps] else None
    return SAME if same == window else None


def _pad(x: Tensor, window: Window, fill: Tensor | None = None) -> Tensor:
    leading = [(0, 0)] * (x.rank - 1 - len(window.kernel))
    margins = [*leading, *zip(window.before, window.after, strict=True), (0, 0)]
    shape = [total([size, *pair]) for size, pair in zip(x.dims, margins, strict=True)]
    return padded(x, [*margins], fill, shape)


def _bias(bias: Tensor | None, w: Tensor, axis: int) -> Tensor:
    """Many kernels and delegates need one."""
    count = size_of(w, axis)
    if bias is not None:
        return bias
    return (
        w.b.zeros(count) if isinstance(count, int) else words.fill([count], w.b.constant(0, FLOAT))
    )


def require_image(x: Tensor) -> None:
    if x.dtype != FLOAT or x.rank > 5:
        raise Refusal("TFLite's layers take float32, with at most three spatial axes")


@op("Conv")
def convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: _Ints = None,
    group: int = 1,
    kernel_shape: _Ints = None,
    pads: _Ints = None,
    strides: _Ints = None,
    out: Shape | None,
) -> Tensor:
    require_image(x)
    b, kernel = x.b, kernel_shape or w.dims[2:]
    window = Window.of(kernel if is_static(kernel) else [1] * len(kernel), strides, dilations, pads)
    padding = _padding(x, window, auto_pad, out)
    if padding is None or (any(window.pads) and not is_static(kernel)):
        x, padding = _pad(x, window), VALID
    options = _per_axis("stride{}", window.strides) | _per_axis(
        "dilation{}Factor", window.dilations
    )
    options["padding"], bias = padding, _bias(bias, w, 0)
    if x.rank == 5:
        if group > 1:
            raise Refusal("TFLite's 3-D convolution has no groups")
        return b.emit("CONV_3D", x, transpose(w, (2, 3, 4, 1, 0)), bias, shape=out, **options)
    w = unsqueeze(w, 2) if x.rank == 3 else w
    name, perm = "CONV_2D", (0, 2, 3, 1)
    if group > 1 and w.dims[1] == 1 and isinstance(w.dims[0], int):
        name, perm = "DEPTHWISE_CONV_2D", (1, 2, 3, 0)
        options["depthMultiplier"] = w.dims[0] // group
    w = transpose(w, perm)
    return as_2d(x, out, lambda x, out: b.emit(name, x, w, bias, shape=out, **options))


@op("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: _Ints = None,
    kernel_shape: _Ints = None,
    output_padding: _Ints = None,
    pads: _Ints = None,
    strides: _Ints = None,
    out: Shape | None,
) -> Tensor:
    require_image(x)
    b, kernel = x.b, w.dims[2:]
    if not is_static(kernel) or auto_pad.startswith("SAME") or max(dilations or [1]) > 1:
        raise Refusal("TFLite's needs a fixed kernel, explicit padding and no dilation")
    window = Window.of(kernel, strides, pads=pads)
    extras = output_padding or [0] * len(kernel)
    crops = [
        (a, z - extra) for a, z, extra in zip(window.before, window.after, extras, strict=True)
    ]
    overlaps = [size - stride for size, stride in zip(kernel, window.strides, strict=True)]
    is_same = min(overlaps) >= 0 and crops == [(n // 2, n - n // 2) for n in overlaps]
    if not is_same and any(map(any, crops)):
        raise Refusal("TFLite crops only as SAME does")
    sizes = [size_of(x, axis) * stride for axis, stride in enumerate(window.strides, 1)]
    sizes = sizes if is_same else [size + n for size, n in zip(sizes, overlaps, strict=True)]
    target = vector(b, [size_of(x, 0), *[1] * (x.rank == 3), *sizes, size_of(w, 1)])
    options = _per_axis("stride{}", window.strides) | {"padding": SAME if is_same else VALID}
    if x.rank == 5:
        w = transpose(w, (2, 3, 4, 1, 0))
        return b.emit("CONV_3D_TRANSPOSE", target, w, x, _bias(bias, w, 3), shape=out, **options)
    w = transpose(unsqueeze(w, 2) if x.rank == 3 else w, (1, 2, 3, 0))
    bias = _bias(bias, w, 0)
    return as_2d(
        x, out, lambda x, out: b.emit("TRANSPOSE_CONV", target, w, x, bias, shape=out, **options)
    )


@op("MatMul")
def matmul(x: Tensor, y: Tensor) -> Tensor:
    b = x.b
    if x.dtype != FLOAT:
        raise Refusal(f"TFLite has no matrix product for {x.dtype.name.lower()}")
    if y.shape is not None and y.rank == 1:
        return squeeze(matmul(x, unsqueeze(y, 1)), -1)
    if x.shape is not None and x.rank == 1:
        return squeeze(matmul(unsqueeze(x, 0), y), -2)
    if y.stored is not None and y.rank == 2:
        w, shape = transpose(y, (1, 0)), x.shape and [*x.shape[:-1], y.dims[1]]
        bias, keeps_axes = _bias(None, w, 0), len(x.shape or ()) != 2
        return b.emit("FULLY_CONNECTED", x, w, bias, shape=shape, keepNumDims=keeps_axes)
    shape = [*broadcast(x.dims[:-2], y.dims[:-2]), x.dims[-2], y.dims[-1]]
    return b.emit("BATCH_MATMUL", x, y, shape=shape)


@op("MaxPool", "AveragePool")
def pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    count_include_pad: int = 0,
    dilations: _Ints = None,
    pads: _Ints = None,
    storage_order: int = 0,
    strides: _Ints = None,
    node: ir.Node,
    out: Shape | None,
) -> list[Tensor]:
    require_image(x)
    b, window = x.b, Window.of(kernel_shape, strides, dilations, pads)
    if x.rank == 5 or max(window.dilations) > 1:
        raise Refusal("TFLite's pools have two axes and no dilation")
    is_max, padding = node.op_type == "MaxPool", _padding(x, window, auto_pad, out)
    if not is_max and (padding is None or (count_include_pad and padding != VALID)):
        raise Refusal("TFLite's average counts no padding, and pads only as SAME does")
    height, width = [1, *kernel_shape][-2:]
    options = _per_axis("stride{}", window.strides)
    options |= {
        "filterHeight": height,
        "filterWidth": width,
        "padding": VALID if padding is None else padding,
    }

    def layer(x: Tensor, out: Shape) -> Tensor:
        if padding is None:  # delegates pad only with zeros
            fill = None if _is_rectified(required(node)) else b.constant(-math.inf, FLOAT)
            x = _pad(x, window, fill)
        return b.emit("MAX_POOL_2D" if is_max else "AVERAGE_POOL_2D", x, shape=out, **options)

    return [as_2d(x, out, layer)]


def _is_rectified(value: ir.Value) -> bool:
    node = upstream_of(value, "QuantizeLinear", "DequantizeLinear", "Transpose").producer()
    if node is None or not is_op(node, "Relu", "Clip"):
        return False
    return node.op_type == "Relu" or (
        scalar(operand(node, 1)) == 0 and (scalar(operand(node, 2)) or 0) >= 0
    )


@op("GlobalAveragePool", "GlobalMaxPool")
def global_pool(x: Tensor, *, node: ir.Node) -> Tensor:
    name = "REDUCE_MAX" if node.op_type == "GlobalMaxPool" else "MEAN"
    return reduced(name, x, list(range(1, x.rank - 1)), keepdims=True)


@op("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Tensor:
    if size % 2 == 0 or x.rank != 4:
        raise Refusal("TFLite's takes images, and an odd size")
    options = {"radius": size // 2, "alpha": alpha / size, "beta": beta, "bias": bias}
    return x.b.elementwise("LOCAL_RESPONSE_NORMALIZATION", x, **options)


@op("DepthToSpace", "SpaceToDepth")
def blocks(x: Tensor, *, blocksize: int, node: ir.Node, out: Shape | None) -> Tensor:
    name = "DEPTH_TO_SPACE" if node.op_type == "DepthToSpace" else "SPACE_TO_DEPTH"
    return x.b.emit(name, x, shape=out, blockSize=blocksize)
