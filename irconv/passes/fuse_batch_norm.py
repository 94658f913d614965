"""Fold batch norm, and any other scale and shift per channel, into the layer before it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.graph.build import Builder
from irconv.graph.dims import dims, is_static
from irconv.graph.edit import replace_node, set_operand
from irconv.graph.metadata import layer_name
from irconv.graph.modules import set_state_dict, state_dict
from irconv.graph.quantisation import quantisation_of
from irconv.graph.read import Array, array, attr, is_op, is_stored, producer, required, sole_reader
from irconv.passes.channels.changes import Changes
from irconv.passes.channels.flow import RESHAPES, Place, carried, per_channel
from irconv.passes.channels.layer import MixingLayer
from irconv.passes.fold import fold_constants
from irconv.wording import some_of

_MAX_CHANNELS = 1 << 20
_MAX_DEPTH = 12
_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Neg": np.negative,
}


class _Affine(NamedTuple):
    """A node that computes `scale * x + shift`, where x is its input at `position`."""

    node: ir.Node
    position: int
    scale: Array
    shift: Array


def fuse_batch_norm(model: ir.Model, only: Collection[ir.Node] | None = None) -> None:
    """Fold inference batch norm, and Mul, Div, Add and Sub per channel, into the layer before.

    Before: x -> Conv(W, b) -> BatchNormalization(scale, shift, mean, var) -> y
    After:  x -> Conv(a * W, a * (b - mean) + shift) -> y,  a = scale / sqrt(var + eps)

    The layer is a Conv, ConvTranspose, Gemm, MatMul or Linear. One whose output has another reader
    is left alone. A shared weight is copied for each reader that needs it scaled differently.
    `only` limits it to these layers.
    """
    if state_dict(model) is not None:  # its checkpoints will fit no more
        set_state_dict(model, None)
        fold_constants(model)
    changes = Changes(model, "fused")
    for node in model.graph.all_nodes() if only is None else only:
        if (layer := MixingLayer.of(node)) and layer.is_foldable:
            _fuse(changes, layer)
        elif layer and is_op(node, "Conv", "Gemm"):
            _fuse_into_scales(changes, layer)
    changes.commit()
    left = [layer_name(n) for n in model.graph.all_nodes() if is_op(n, "BatchNormalization")]
    if left and only is None:
        events.warn(
            f"Batch norm stays in {some_of(left)}: it follows no convolution or dense layer "
            "with stored weights, or is not the only reader of one."
        )


def _fuse(changes: Changes, layer: MixingLayer) -> None:
    chain = list(_chain(layer))
    is_bias_alone = len(chain) == 1 and is_op(chain[0].node, "Add") and is_op(layer.node, "MatMul")
    if not chain or is_bias_alone:
        return
    scale, shift = _composed(chain, layer)
    layer.scale(changes, outputs=scale)
    if layer.bias is not None or shift.any():
        layer.shift(changes, scale, lambda weight: shift, (scale.tobytes(), shift.tobytes()))
    _remove(changes, chain, layer)


def _fuse_into_scales(changes: Changes, layer: MixingLayer) -> None:
    """A quantised weight keeps its levels. Quantisation-aware training leaves this form."""
    node, weight = layer.node, producer(layer.weight, "DequantizeLinear")
    own, axis = quantisation_of(weight), int(layer.is_input_first)
    if not weight or not own or not is_stored(required(weight)) or own.axis not in (None, axis):
        return
    bias = np.zeros(1) if layer.bias is None else _evaluate(layer.bias)
    if bias is None or attr(node, "beta", 1) != 1 or not (chain := list(_chain(layer))):
        return
    scale, shift = _composed(chain, layer)
    if scale.min() <= 0:
        return
    b, zeros = Builder(changes.model, node), np.resize(own.zero, layer.outputs)
    scaled = b.DequantizeLinear(
        required(weight), (own.scale * scale).astype(np.float32), zeros, axis=axis
    )
    node.replace_input_with(1, scaled)
    set_operand(node, 2, b.parameter("bias", (bias * scale + shift).astype(np.float32)))
    _remove(changes, chain, layer)


def _composed(chain: Sequence[_Affine], layer: MixingLayer) -> tuple[Array, Array]:
    scale, shift = np.ones(layer.outputs), np.zeros(layer.outputs)
    for step in chain:
        scale, shift = step.scale * scale, step.scale * shift + step.shift
    return scale, shift


def _remove(changes: Changes, chain: Sequence[_Affine], layer: MixingLayer) -> None:
    value = layer.node.outputs[0]
    while value is not chain[-1].node.outputs[0]:
        changes.alters(value)
        value = value.consumers()[0].outputs[0]
    for step in chain:
        changes.then(functools.partial(_bypass, changes.model, step))


def _bypass(model: ir.Model, step: _Affine) -> None:
    x = required(step.node, step.position)
    step.node.resize_inputs(0)  # with no reader left, x takes over the name of the result
    replace_node(model, step.node, [x])


def _chain(layer: MixingLayer) -> Iterator[_Affine]:
    """The scales and shifts that follow a layer, also behind a Transpose or a Squeeze."""
    value, axis = layer.node.outputs[0], layer.output_axis
    while (node := sole_reader(value)) and node.graph is layer.node.graph:
        if step := _as_affine(node, value, axis):
            if not np.isfinite([step.scale, step.shift]).all():
                return
            yield step
        elif is_op(node, "Transpose", *RESHAPES) and (place := carried(node, axis)):
            if place != Place(place.axis):
                return
            axis = place.axis
        else:
            return
        value = node.outputs[0]


@np.errstate(all="ignore")
def _as_affine(node: ir.Node, x: ir.Value, axis: int) -> _Affine | None:
    if is_op(node, "BatchNormalization"):
        known = [p for value in node.inputs[1:] if (p := _evaluate(value)) is not None]
        if axis != 1 or len(known) < 4 or attr(node, "training_mode"):
            return None
        gamma, beta, mean, variance = known
        scale = gamma / np.sqrt(variance + attr(node, "epsilon", 1e-5))
        return _Affine(node, 0, scale, beta - scale * mean)
    if not is_op(node, "Add", "Sub", "Mul", "Div"):
        return None
    position = node.inputs.index(x)
    constant = _evaluate(node.inputs[1 - position])
    if constant is None or (vector := per_channel(constant, x, axis)) is None:
        return None
    one, zero = np.ones_like(vector), np.zeros_like(vector)
    match node.op_type, position:
        case "Add", _:
            return _Affine(node, position, one, vector)
        case "Sub", 0:
            return _Affine(node, position, one, -vector)
        case "Sub", 1:
            return _Affine(node, position, -one, vector)
        case "Mul", _:
            return _Affine(node, position, vector, zero)
        case "Div", 0:
            return _Affine(node, position, 1 / vector, zero)
    return None


def _evaluate(value: ir.Value | None, depth: int = 0) -> Array | None:
    """A small tensor that is stored, or computed from stored ones, as a frozen batch norm's are."""
    sizes = dims(value) if value else None
    if not value or not is_static(sizes) or np.prod(sizes) > _MAX_CHANNELS or depth > _MAX_DEPTH:
        return None
    if is_stored(value):
        return np.asarray(array(value), np.float64)
    node = value.producer()
    if node is None or not is_op(node, *_ARITHMETIC, *RESHAPES):
        return None
    operands = []
    for source in node.inputs[:1] if node.op_type in RESHAPES else node.inputs:
        if (known := _evaluate(source, depth + 1)) is None:
            return None
        operands.append(known)
    compute = _ARITHMETIC.get(node.op_type, np.asarray)
    return np.asarray(compute(*operands)).reshape(sizes)
