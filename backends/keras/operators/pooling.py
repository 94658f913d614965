"""Pools."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from irconv.codegen.arguments import one_or_each
from irconv.codegen.expr import Expr
from irconv.codegen.operands import Refusal, Tensor
from irconv.codegen.statements import let
from irconv.graph.dims import dims
from irconv.graph.read import is_op, producer, sole_reader
from irconv.graph.window import Window

from ..words import KerasLayer, op, ops, type_name
from .convolution import resolve_padding, window_of, zero_padded

if TYPE_CHECKING:
    from ..writer import KerasWriter


@op("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    storage_order: int = 0,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    node: ir.Node,
    writer: KerasWriter,
) -> Expr:
    if len(node.outputs) > 1 or not x.is_float:
        raise Refusal("Keras pools only floats, and gives no indices")
    window = _window(x, kernel_shape, strides, dilations, pads)
    reached = _reach(window, x) if ceil_mode and not auto_pad.startswith("SAME") else window
    explicit = _padding(reached, x, auto_pad)
    if explicit is None or not any(explicit.pads):
        padded: Expr = x
    elif producer(x.value, "Relu"):  # nothing is below zero, so zeros never win
        padded = zero_padded(x, explicit, writer)
    else:
        margins = [(0, 0), *zip(explicit.before, explicit.after, strict=True), (0, 0)]
        padded = let(ops.pad(x, margins, constant_values=-math.inf), "padded")
    return _pool("Max", padded, x.data_type, window, is_same=explicit is None)


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    writer: KerasWriter,
) -> Expr:
    """Keras's "same" never counts padding, and zeros added beforehand always count."""
    window = _window(x, kernel_shape, strides, dilations, pads)
    reached = _reach(window, x) if ceil_mode and not auto_pad.startswith("SAME") else window
    if count_include_pad and (any(window.pads) or auto_pad.startswith("SAME")):
        if reached != window or auto_pad.startswith("SAME"):
            raise Refusal("Keras counts all of the padding or none")
        return _pool("Average", zero_padded(x, window, writer), x.data_type, window, is_same=False)
    explicit = _padding(reached, x, auto_pad)
    if explicit and any(explicit.pads):
        raise Refusal('Keras leaves out padding only if it is "same"')
    return _pool("Average", x, x.data_type, window, is_same=explicit is None)


@op("GlobalAveragePool", "GlobalMaxPool")
def global_pool(x: Tensor, *, node: ir.Node, writer: KerasWriter) -> Expr:
    if not 3 <= x.rank <= 5:
        raise Refusal("Keras has 1 to 3 spatial axes")
    reader = sole_reader(node.outputs[0])
    is_flat = (
        reader
        and is_op(reader, "Flatten", "Reshape", "Squeeze")
        and dims(reader.outputs[0]) == x.dims[:2]
    )
    if reader and is_flat:
        writer.absorbed.add(reader)
    return KerasLayer(f"{node.op_type}ing{x.rank - 2}D", keepdims=not is_flat or None)(x)


def _window(
    x: Tensor,
    kernel: list[int],
    strides: list[int] | None,
    dilations: list[int] | None,
    pads: list[int] | None,
) -> Window:
    if max(dilations or [1]) > 1:
        raise Refusal("Keras has no dilated pool")
    return window_of(x, kernel, strides=strides, pads=pads)


def _reach(window: Window, x: Tensor) -> Window:
    """The padding with which rounding down gives the windows of `ceil_mode`."""
    axes = zip(window.after, window.strides, window.kernel, strict=True)
    after = [min(pad + stride - 1, kernel - 1) for pad, stride, kernel in axes]
    for axis, size in enumerate(x.dims[2:]):
        if isinstance(size, int):
            span = size + window.before[axis] + after[axis] - window.kernel[axis]
            after[axis] = max(after[axis] - span % window.strides[axis], 0)
    return dataclasses.replace(window, after=tuple(after))


def _padding(window: Window, x: Tensor, auto_pad: str) -> Window | None:
    """As `resolve_padding`. A pair of pixels with one pixel of padding is "same" at any size."""
    axes = zip(window.kernel, window.strides, window.before, window.after, strict=True)
    if all(axis == (2, 2, 0, 1) for axis in axes):
        return None
    return resolve_padding(window, x.dims[2:], auto_pad)


def _pool(kind: str, x: Expr, dtype: ir.DataType, window: Window, *, is_same: bool) -> Expr:
    options: dict[str, Any] = {
        "strides": None if window.strides == window.kernel else one_or_each(window.strides),
        "padding": "same" if is_same else None,
    }
    count = len(window.kernel)
    # TensorFlow pools volumes only in float32, and would add up 16-bit floats in 16 bits.
    if dtype == ir.DataType.FLOAT or (count < 3 and (kind == "Max" or dtype.bitwidth > 16)):
        return KerasLayer(f"{kind}Pooling{count}D", one_or_each(window.kernel), **options)(x)
    if dtype == ir.DataType.DOUBLE:
        raise Refusal("TensorFlow pools volumes only in float32")
    pool = getattr(ops, f"{kind.lower()}_pool")
    return ops.cast(pool(ops.cast(x, "float32"), window.kernel, **options), type_name(dtype))
