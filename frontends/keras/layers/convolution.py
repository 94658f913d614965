"""Convolutions. ONNX's are channels-first, so each stands between two Transposes."""

from __future__ import annotations

from typing import Any

from irconv.graph.window import Window

from ..arguments import Activation, Count, Counts, DataFormat, Ints
from ..builder import LayerBuilder, Value, listed, rank_of, shape_of, size_of
from ..table import UnknownError, layer, op
from .activations import activate


def window_attributes(x: Value, window: Window, padding: str) -> dict[str, Any]:
    """For a convolution or pool of the channels-first `x`."""
    attributes: dict[str, Any] = {"kernel_shape": window.kernel, "strides": window.strides}
    if set(window.dilations) != {1}:
        attributes["dilations"] = window.dilations
    match padding.lower():
        case "valid":
            return attributes
        case "causal":
            return attributes | {"pads": [window.extents[0] - 1, 0]}
        case "same":
            if same := window.same(shape_of(x)[2:]):
                return attributes | {"pads": same.pads}
            return attributes | {"auto_pad": "SAME_UPPER"}
    raise UnknownError(f"irconv does not know the padding {padding}")


def filters_first(b: LayerBuilder, kernel: Value) -> Value:
    """From (height, width, in, out) to (out, in, height, width)."""
    count = rank_of(kernel)
    return b.Transpose(kernel, perm=[count - 1, count - 2, *range(count - 2)])


def convolve(
    b: LayerBuilder,
    x: Value,
    kernel: Value,
    bias: Value | None,
    strides: Counts = 1,
    padding: str = "valid",
    dilation_rate: Counts = 1,
) -> Value:
    """`x` is channels-first, and `kernel` as Keras holds it."""
    attributes = window_attributes(x, _window(x, kernel, strides, dilation_rate), padding)
    groups = size_of(x, 1) // size_of(kernel, -2)
    return b.Conv(x, filters_first(b, kernel), bias, group=groups, **attributes)


def _window(x: Value, kernel: Value, strides: Counts, dilation_rate: Counts) -> Window:
    sizes = [size_of(kernel, axis) for axis in range(rank_of(kernel))]
    if len(sizes) != rank_of(x) or not all(sizes):
        raise UnknownError("its input needs one batch axis, and its kernel a size along each other")
    count = len(sizes) - 2
    return Window.of(sizes[:count], listed(strides, count), listed(dilation_rate, count))


def _grouped(b: LayerBuilder, depthwise_kernel: Value) -> Value:
    filters = size_of(depthwise_kernel, -2) * size_of(depthwise_kernel, -1)
    size = [size_of(depthwise_kernel, axis) for axis in range(rank_of(depthwise_kernel) - 2)]
    return b.Reshape(depthwise_kernel, [*size, 1, filters])


@layer("Conv#D Convolution#D", ignores="lora_rank lora_alpha")
def conv(
    b: LayerBuilder,
    x: Value,
    *,
    filters: Count,
    kernel_size: list[Count],
    strides: Counts = 1,
    padding: str = "valid",
    data_format: DataFormat = None,
    dilation_rate: Counts = 1,
    groups: Count = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Value:
    x = b.channels_first(b.floats(x), data_format)
    channels = shape_of(x)[1]
    inputs = channels // groups if isinstance(channels, int) else None
    kernel = b.weight("kernel", [*kernel_size, inputs, filters])
    bias = b.weight("bias", [filters]) if use_bias else None
    y = convolve(b, x, kernel, bias, strides, padding, dilation_rate)
    return activate(b, b.restored(y, data_format), activation)


@layer("DepthwiseConv#D", ignores="groups")
def depthwise(
    b: LayerBuilder,
    x: Value,
    *,
    kernel_size: list[Count],
    strides: Counts = 1,
    padding: str = "valid",
    depth_multiplier: Count = 1,
    data_format: DataFormat = None,
    dilation_rate: Counts = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Value:
    x = b.channels_first(b.floats(x), data_format)
    kernel = _grouped(b, b.weight("kernel", [*kernel_size, shape_of(x)[1], depth_multiplier]))
    bias = b.weight("bias", shape_of(kernel)[-1:]) if use_bias else None
    y = convolve(b, x, kernel, bias, strides, padding, dilation_rate)
    return activate(b, b.restored(y, data_format), activation)


@layer("SeparableConv#D", ignores="groups")
def separable(
    b: LayerBuilder,
    x: Value,
    *,
    filters: Count,
    kernel_size: list[Count],
    strides: Counts = 1,
    padding: str = "valid",
    depth_multiplier: Count = 1,
    data_format: DataFormat = None,
    dilation_rate: Counts = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Value:
    x = b.channels_first(b.floats(x), data_format)
    with b.part("depthwise"):
        kernel = _grouped(b, b.weight("kernel", [*kernel_size, shape_of(x)[1], depth_multiplier]))
        x = convolve(b, x, kernel, None, strides, padding, dilation_rate)
    with b.part("pointwise"):
        kernel = b.weight("kernel", [*[1] * len(kernel_size), shape_of(x)[1], filters])
        y = convolve(b, x, kernel, b.weight("bias", [filters]) if use_bias else None)
    return activate(b, b.restored(y, data_format), activation)


@layer("Conv#DTranspose", ignores="groups")
def transposed(
    b: LayerBuilder,
    x: Value,
    *,
    filters: Count,
    kernel_size: list[Count],
    strides: Counts = 1,
    padding: str = "valid",
    output_padding: Ints | None = None,
    data_format: DataFormat = None,
    dilation_rate: Counts = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Value:
    x = b.channels_first(b.floats(x), data_format)
    kernel = b.weight("kernel", [*kernel_size, filters, shape_of(x)[1]])
    bias = b.weight("bias", [filters]) if use_bias else None
    y = _spread(b, x, kernel, bias, strides, padding, output_padding, dilation_rate)
    return activate(b, b.restored(y, data_format), activation)


def _spread(
    b: LayerBuilder,
    x: Value,
    kernel: Value,
    bias: Value | None,
    strides: Counts,
    padding: str,
    output_padding: Ints | None,
    dilation_rate: Counts,
) -> Value:
    """A transposed convolution, whose full result is cropped or lengthened to Keras's size."""
    if (padding := padding.lower()) not in ("valid", "same"):
        raise UnknownError(f"irconv does not know the padding {padding}")
    window = _window(x, kernel, strides, dilation_rate)
    extras = listed(output_padding, len(window.kernel))
    before, after = [], []
    for extent, stride, extra in zip(window.extents, window.strides, extras, strict=True):
        if padding == "valid":
            surplus = -max(stride - extent, 0) if extra is None else -extra
        else:
            surplus = extent - (stride if extra is None else extent % 2 + extra)
        before.append(max(surplus, 0) // 2)
        after.append(surplus - before[-1])
    return b.ConvTranspose(
        x,
        filters_first(b, kernel),
        bias,
        kernel_shape=window.kernel,
        strides=window.strides,
        dilations=window.dilations,
        pads=[*before, *(max(end, 0) for end in after)],
        output_padding=[max(-end, 0) for end in after],
    )


@op("Conv DepthwiseConv")
def conv_op(
    b: LayerBuilder,
    inputs: Value,
    kernel: Any,
    *,
    strides: Counts = 1,
    padding: str = "valid",
    data_format: DataFormat = None,
    dilation_rate: Counts = 1,
) -> Value:
    x, kernel = b.promoted(inputs, kernel)
    kernel = _grouped(b, kernel) if "Depthwise" in b.current.kind else kernel
    y = convolve(b, b.channels_first(x, data_format), kernel, None, strides, padding, dilation_rate)
    return b.restored(y, data_format)


@op("ConvTranspose")
def transposed_op(
    b: LayerBuilder,
    inputs: Value,
    kernel: Any,
    *,
    strides: Counts = 1,
    padding: str = "valid",
    output_padding: Ints | None = None,
    data_format: DataFormat = None,
    dilation_rate: Counts = 1,
) -> Value:
    x, kernel = b.promoted(inputs, kernel)
    x = b.channels_first(x, data_format)
    y = _spread(b, x, kernel, None, strides, padding, output_padding, dilation_rate)
    return b.restored(y, data_format)
