"""Convolutions and the other layers that multiply by a learned matrix."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.dims import static_dims
from irconv.graph.metadata import Role
from irconv.graph.read import Array
from irconv.graph.tensors import lazy

from ..activations import activate
from ..dialects import Dialect
from ..layer import DarknetLayer, UnknownShapeError, sizes
from ..weights import MAX_ELEMENTS
from .norms import apply_batch_norm, take_batch_norm
from .windows import blur, require_fit, strides


def convolutional(layer: DarknetLayer) -> ir.Value:
    b, options, x = layer.b, layer.options, layer.image()
    filters, size = options.integer("filters", 1, least=1), options.integer("size", 1, least=1)
    channels, groups = sizes(x)[0], _groups(layer, sizes(x)[0], filters)
    dilation, padding = options.integer("dilation", 1, least=1), _padding(layer, size)
    dilation = dilation if size > 1 else 1
    steps, is_blurred = strides(layer), options.flag("antialiasing")
    own_steps = [1, 1] if is_blurred else steps
    require_fit(layer, x, size, 2 * padding)

    shape = (filters, channels // groups, size, size)
    if "share_index" in options:
        _share_weights(layer, shape)
    else:
        _take_weights(layer, shape)
    _require_sound_window(layer, size, own_steps, dilation, padding)
    pads = [padding * dilation] * 4
    if options.flag("bin_output") and options.flag("xnor") and not _gives_only_signs(layer):
        raise UnsupportedError("bin_output=1 is implemented only before another xnor layer")
    if options.flag("xnor"):
        x = b.Where(b.Greater(x, 0.0), b.constant(1.0), b.constant(-1.0))
        if layer.dialect is Dialect.ALEXEYAB and padding:
            # It packs signs into bits, and the padding's 0 bit stands for -1.
            x, pads = b.Pad(x, [0, 0, *pads[:2]] * 2, -1.0), [0] * 4
    y = b.Conv(
        x,
        layer.stored["weight"],
        layer.stored.get("bias"),
        kernel_shape=[size, size],
        strides=own_steps,
        pads=pads,
        dilations=[dilation, dilation],
        group=groups,
    )
    y = _finish(layer, y)
    return blur(layer, y, steps) if is_blurred else y


def deconvolutional(layer: DarknetLayer) -> ir.Value:
    options, x = layer.options, layer.image()
    filters, size = options.integer("filters", 1, least=1), options.integer("size", 1, least=1)
    _take_shift(layer, filters)
    y = layer.b.ConvTranspose(
        x,
        layer.b.parameter("weight", layer.take(sizes(x)[0], filters, size, size)),
        layer.stored.get("bias"),
        kernel_shape=[size, size],
        strides=[options.integer("stride", 1, least=1)] * 2,
        pads=[_padding(layer, size)] * 4,
    )
    return _finish(layer, y)


def connected(layer: DarknetLayer) -> ir.Value:
    b, x = layer.b, layer.vector()
    (inputs,), outputs = layer.fixed_sizes(x), layer.options.integer("output", 1, least=1)
    shift = layer.take(outputs)
    is_transposed = layer.network.weights.has_transposed_matrices
    matrix = layer.take(inputs, outputs).T if is_transposed else layer.take(outputs, inputs)
    weight = b.parameter("weight", matrix)
    if layer.options.flag("batch_normalize"):
        take_batch_norm(layer, shift)
        return _finish(layer, b.Gemm(x, weight, transB=1))
    return _finish(layer, b.Gemm(x, weight, b.parameter("bias", shift), transB=1))


def local(layer: DarknetLayer) -> ir.Value:
    """A convolution with filters of its own at each position."""
    b, options, x = layer.b, layer.options, layer.image()
    filters, size = options.integer("filters", 1, least=1), options.integer("size", 1, least=1)
    stride, pad = options.integer("stride", 1, least=1), options.integer("pad", 0, least=0)
    require_fit(layer, x, size, 2 * pad)
    channels, *lengths = layer.fixed_sizes(x)
    height, width = (length + 2 * pad for length in lengths)
    rows, columns = ((length - size) // stride + 1 for length in (height, width))
    if pad and [rows, columns] != [(length - 1) // stride + 1 for length in lengths]:
        raise UnsupportedError(f"Darknet misplaces the windows of size={size} with pad={pad}")
    if channels * height * width >= MAX_ELEMENTS:
        raise options.error(f"pad={pad} makes its input too large for Darknet.", "pad")
    bias = layer.take(filters, rows, columns)
    weight = layer.take(rows * columns, filters, channels, size * size)

    def pixels() -> Array:
        corners = stride * np.add.outer(width * np.arange(rows), np.arange(columns))
        window = np.add.outer(width * np.arange(size), np.arange(size))
        return np.asarray(np.add.outer(corners.ravel(), window.ravel()))

    index = lazy(pixels, (rows * columns, size * size), ir.DataType.INT64)
    x = b.Reshape(b.Pad(x, [0, 0, pad, pad] * 2) if pad else x, [0, channels, -1])
    patches = b.Gather(x, b.stored(f"{layer.name}.pixels", index, Role.CONSTANT), axis=2)
    y = b.Einsum(patches, b.parameter("weight", weight), equation="ncpk,pfck->nfp")
    y = b.Add(b.Reshape(y, [0, filters, rows, columns]), b.parameter("bias", bias))
    return _finish(layer, y)


def _finish(layer: DarknetLayer, y: ir.Value) -> ir.Value:
    y = apply_batch_norm(layer, y) if "variance" in layer.stored else y
    return activate(layer, y, "logistic")


def _groups(layer: DarknetLayer, channels: int, filters: int) -> int:
    groups = max(layer.options.integer("groups", 1), 1)
    if layer.options.flag("xnor") and layer.dialect is Dialect.ALEXEYAB:
        return 1
    if channels % groups or filters % groups:
        raise layer.options.error(
            f"groups={groups} must divide its {channels} input channels and {filters} filters.",
            "groups",
        )
    return groups


def _padding(layer: DarknetLayer, size: int) -> int:
    """`pad` is a flag, and overrides `padding`."""
    padding = layer.options.integer("padding", 0, least=0)
    if not layer.options.flag("pad"):
        return padding
    return (size - 1) // 2 if layer.dialect is Dialect.SINGLESHOTPOSE else size // 2


def _require_sound_window(
    layer: DarknetLayer, size: int, steps: list[int], dilation: int, padding: int
) -> None:
    """Refuse the windows for which Darknet reads its input with the wrong row length."""
    skips_unfolding = (
        size == 1
        and {
            Dialect.ALEXEYAB: steps[1] == 1,
            Dialect.PJREDDIE: True,
            Dialect.SINGLESHOTPOSE: False,
        }[layer.dialect]
    )
    if skips_unfolding and (padding or steps != [1, 1]):
        fault = "size=1 with this stride or padding"
        if not padding and steps[1] > 1:
            fault += " (--dialect alexeyab does not)"
    elif dilation > 1 and 2 * padding != size - 1:
        fault = "a dilated convolution, unless its size is odd and pad=1"
    elif layer.options.flag("xnor") and layer.dialect is Dialect.ALEXEYAB and dilation > 1:
        fault = "a dilated convolution with xnor=1"
    else:
        return
    raise UnsupportedError(f"the {layer.dialect} dialect scrambles the input of {fault}")


def _gives_only_signs(layer: DarknetLayer) -> bool:
    """Whether it makes no difference that `bin_output` skips the activation."""
    following = next(layer.later_sections(), None)
    reader = next((other for other in layer.later_sections() if other.kind != "maxpool"), None)
    keeps_signs = layer.options.text("activation") in ("leaky", "linear", "relu")
    is_turned_off = following is not None and following.kind == "shortcut"
    return is_turned_off or (keeps_signs and reader is not None and reader.flag("xnor"))


def _is_normalised(layer: DarknetLayer) -> bool:
    return any([layer.options.flag("batch_normalize"), layer.options.flag("cbn")])


def _take_shift(layer: DarknetLayer, filters: int) -> None:
    shift = layer.take(filters)
    if _is_normalised(layer):
        take_batch_norm(layer, shift)
    else:
        layer.stored["bias"] = layer.b.parameter("bias", shift)


def _take_weights(layer: DarknetLayer, shape: tuple[int, ...]) -> None:
    _take_shift(layer, shape[0])
    if layer.options.flag("flipped"):
        filters = np.moveaxis(layer.take(*shape[1:], shape[0]), -1, 0)
    else:
        filters = layer.take(*shape)
    weight = _binarised(filters) if layer.options.flag("xnor") else filters
    layer.stored["weight"] = layer.b.parameter("weight", weight)


def _binarised(filters: Array) -> ir.TensorProtocol:
    """Each weight keeps its sign, and takes the mean magnitude of its filter."""

    def compute() -> Array:
        magnitudes = np.abs(filters).mean((1, 2, 3), keepdims=True)
        binary: Array = np.where(filters > 0, magnitudes, -magnitudes)
        return binary

    return lazy(compute, filters.shape, ir.DataType.FLOAT)


def _share_weights(layer: DarknetLayer, shape: tuple[int, ...]) -> None:
    owner = layer.earlier("share_index")[0]
    if owner.kind == "convolutional" and "weight" not in owner.stored:
        raise UnknownShapeError
    if (
        owner.kind != "convolutional"
        or static_dims(owner.stored["weight"]) != shape
        or _is_normalised(owner) != _is_normalised(layer)
        or owner.options.flag("xnor") != layer.options.flag("xnor")
    ):
        raise layer.options.error(f"It cannot share the weights of {owner.name}.", "share_index")
    layer.stored, layer.weights_end = owner.stored, owner.weights_end
