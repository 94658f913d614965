"""Other spellings of a model. Each function returns one, or None if it has nothing to change."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from .faults import initializer, store, stored, swap_branches
from .oracle import session


def same(proto, rng):
    return proto


def renamed(proto, rng):
    """Numbers for all names but those of the inputs and outputs, as another converter gives."""
    model = _editable(proto)
    nodes, ports = list(model.graph.all_nodes()), {*model.graph.inputs, *model.graph.outputs}
    values = [value for node in nodes for value in node.outputs]
    values += [x for graph in model.graphs() for x in (*graph.inputs, *graph.initializers.values())]
    for things, prefix in (nodes, "node"), ([x for x in values if x not in ports], "val"):
        for thing, number in zip(things, rng.permutation(len(things)), strict=True):
            thing.name = f"{prefix}_{number}"
    return ir.to_proto(model)


def optimised(proto, rng):
    with tempfile.TemporaryDirectory() as folder:
        session(proto, "ORT_ENABLE_BASIC", path := Path(folder, "model.onnx"))
        return onnx.load(path)


def opset_21(proto, rng):
    twin = onnx.version_converter.convert_version(proto, 21)
    twin.ir_version = 10
    return twin


def _editable(proto):
    """A model shares its tensors with the proto that it was read from, and renames them there."""
    return ir.from_proto(onnx.load_from_string(proto.SerializeToString()))


def _rewrite(rule):
    """Makes a twin of `rule(node, rng)`, which says whether it changed the node."""

    def twin(proto, rng):
        model = _editable(proto)
        if not sum(bool(rule(node, rng)) for node in list(model.graph.all_nodes())):
            return None
        RemoveUnusedNodesPass()(model)
        return ir.to_proto(model)

    twin.__name__ = rule.__name__
    return twin


def _along(axis, vector, array):
    return vector.reshape([-1 if index == axis else 1 for index in range(array.ndim)])


@_rewrite
def batch_norm_fused(node, rng):
    if node.op_type != "BatchNormalization":
        return False
    conv, (scale, shift, mean, variance) = node.inputs[0].producer(), _parameters(node)
    gain, kernel = scale / np.sqrt(variance + node.attributes["epsilon"].value), stored(conv, 1)
    store(conv, 1, kernel * _along(0, gain, kernel))
    conv.resize_inputs(3)
    conv.replace_input_with(2, initializer(conv, f"{conv.name}.B", shift - mean * gain))
    node.outputs[0].replace_all_uses_with(conv.outputs[0])
    return True


def _parameters(node):
    return [stored(node, index) for index in range(1, len(node.inputs))]


def _is_dense(node):
    is_layer = node.op_type in ("Conv", "MatMul") and node.attributes.get_int("group", 1) == 1
    return is_layer and stored(node, 1) is not None


def _hidden_layer(node):
    """The operands with an axis for the node's channels, if just one dense layer reads those.

    Returns (node, operand, axis) for each, that layer's weight last, and the activations between.
    """
    if not _is_dense(node):
        return [], []
    axis = int(node.op_type == "MatMul")
    places, activations = [(node, index, axis) for index in range(1, len(node.inputs))], []
    while len(readers := node.outputs[0].consumers()) == 1:
        (node,) = readers
        if _is_dense(node):
            return [*places, (node, 1, 1 - axis)], activations
        if node.op_type in ("Relu", "Clip", "Tanh"):
            activations.append(node.op_type)
        elif node.op_type == "Add" and stored(node, 1) is not None:
            places.append((node, 1, 0))
        else:
            break
    return [], []


@_rewrite
def channels_permuted(node, rng):
    places, _ = _hidden_layer(node)
    if places:
        order = rng.permutation(stored(node, 1).shape[places[0][2]])
        for layer, index, axis in places:
            store(layer, index, stored(layer, index).take(order, axis))
    return places


@_rewrite
def rescaled(node, rng):
    """A ReLU lets a positive gain through, which the next layer takes out again."""
    places, activations = _hidden_layer(node)
    if activations != ["Relu"]:
        return False
    gain = rng.uniform(0.3, 3, stored(node, 1).shape[places[0][2]]).astype(np.float32)
    for place in places:
        layer, index, axis = place
        array = stored(layer, index)
        store(layer, index, array * _along(axis, 1 / gain if place is places[-1] else gain, array))
    return True


_MIRRORED = {"Less": "Greater", "Greater": "Less", "GreaterOrEqual": "LessOrEqual"}


@_rewrite
def respelled(node, rng):
    def before(op_type, *inputs, **attributes):
        node.prepend(new := ir.node(op_type, inputs, attributes))
        new.outputs[0].name = f"{node.name}.{op_type}"
        return new.outputs[0]

    def become(op_type, *inputs):
        node.op_type = op_type
        node.resize_inputs(len(inputs))
        for index, value in enumerate(inputs):
            node.replace_input_with(index, value)

    def zero():
        return initializer(node, f"{node.name}.zero", np.zeros((), np.float32))

    match node.op_type, node.inputs:
        case "Mul", (x, mask) if (cast := mask.producer()) and cast.op_type == "Cast":
            become("Where", cast.inputs[0], x, zero())
        case "Relu", (x,):
            become("Max", x, zero())
        case "Clip", (x, low, high):
            become("Min", before("Max", x, low), high)
        case "HardSwish", (x,):
            become("Mul", x, before("HardSigmoid", x, alpha=1 / 6))
        case "Sub", (a, b):
            become("Add", a, before("Neg", b))
        case op_type, (a, b) if op_type in _MIRRORED:
            become(_MIRRORED[op_type], b, a)
        case "If", (condition,):
            become("If", before("Not", condition))
            swap_branches(node)
        case _:
            return False
    return True


TWINS = (
    *(same, renamed, optimised, opset_21),
    *(batch_norm_fused, channels_permuted, rescaled, respelled),
)
