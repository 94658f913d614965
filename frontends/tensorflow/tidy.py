"""Bring what tf2onnx wrote into the IR's form, with TensorFlow's names."""

from __future__ import annotations

import re
from collections.abc import Mapping

import onnx_ir as ir

from irconv.graph.dims import dims, set_dims
from irconv.graph.edit import remove_unused, rewrite
from irconv.graph.inference import infer_shapes
from irconv.graph.metadata import Role, role, set_layer_name
from irconv.graph.moves import MOVES
from irconv.graph.read import all_values, is_op, required

from ..onnx.normalise import normalise
from . import idioms
from .batches import name_batches
from .graph import node_of
from .operators import expand_stand_ins

NODE = "tensorflow_node"
_CALLS = re.compile(r"(Stateful)?PartitionedCall(_\d+)?/")
_WEIGHT_WORD = re.compile(r"[/_](\w*kernel|\w*weights?|bias(es)?|gamma|beta|[Wwb])(_\d+)?$|/[^/]*$")


def tidy(model: ir.Model, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    """`inputs` and `outputs` map the ports' names to those that tf2onnx gave them."""
    _name_ports(model, inputs, outputs)
    _skip_identities(model)
    normalise(model)
    expand_stand_ins(model)
    infer_shapes(model)
    name_batches(model)
    for rule in idioms.RULES:
        rewrite(model, rule)
    remove_unused(model)
    _name_layers(model)


def _name_ports(model: ir.Model, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    graph = model.graph
    starts = {value.name: value for value in graph.inputs}
    ends = {value.name: value for value in graph.outputs}
    for value in all_values(graph):
        if value.name in inputs or value.name in outputs:
            value.name = f"{value.name}_inner"
    graph.inputs.clear()
    for name, tensor in inputs.items():
        graph.inputs.append(value := starts[tensor])
        set_dims(value, [size if isinstance(size, int) else None for size in dims(value) or ()])
        value.name = name
    graph.outputs.clear()
    for name, tensor in outputs.items():
        graph.append(copy := ir.node("Identity", [ends[tensor]], name=node_of(tensor)))
        copy.outputs[0].name = f"{name}_output" if name in inputs else name
        graph.outputs.append(copy.outputs[0])


def _skip_identities(model: ir.Model) -> None:
    """TensorFlow reads each variable through one."""
    for node in model.graph.all_nodes():
        if is_op(node, "Identity"):
            for reader, index in node.outputs[0].uses():
                reader.replace_input_with(index, required(node))


def _name_layers(model: ir.Model) -> None:
    """A node is named after the scope of its weight, else after its own name."""
    for node in model.graph.all_nodes():
        weights = [weight for value in node.inputs if (weight := _weight_behind(value))]
        if weights and node.op_type not in MOVES:
            name = _WEIGHT_WORD.sub("", (weights[0].name or "").partition(":")[0].split(";")[0])
        else:
            name = re.sub(r"__\d+$", "", node.name or "").split(";")[0]
        if name := _CALLS.sub("", name):
            set_layer_name(node, name)


def _weight_behind(value: ir.Value | None) -> ir.Value | None:
    while value is not None and (node := value.producer()) and node.op_type in MOVES:
        value = node.inputs[0]
    return value if role(value) in (Role.PARAMETER, Role.BUFFER) else None
