"""Bring any valid ONNX model into the one form that the passes expect."""

from __future__ import annotations

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from irconv.errors import InputError, UnsupportedError
from irconv.graph.build import OPSET, Builder
from irconv.graph.edit import remove_unused, replace_node, rewrite
from irconv.graph.read import array, attr, is_op, is_used
from irconv.passes.names import name_layers
from irconv.passes.opset import lift_opset
from irconv.passes.roles import assign_roles

from .inputs import clean_inputs
from .operators import refuse_foreign_nodes, translate


def normalise(model: ir.Model) -> None:
    """No functions, no Constant nodes, all weights in the main graph, and a current opset."""
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    model.opset_imports.setdefault("", OPSET)
    if (opset := model.opset_imports[""]) > onnx.defs.onnx_opset_version():
        raise UnsupportedError(f"The model is at opset {opset}, newer than the installed onnx.")
    _inline_functions(model)
    _check_connected(model)
    clean_inputs(model.graph)
    literals = _gather_weights(model)
    refuse_foreign_nodes(model)
    _drop_idle_outputs(model)
    for graph in model.graphs():
        _give_outputs_producers(model, graph)
    remove_unused(model)
    rewrite(model, _untie_fresh_weight)
    assign_roles(model, literals)
    name_layers(model)
    lift_opset(model, translate)
    remove_unused(model)
    assign_roles(model, literals)


def _inline_functions(model: ir.Model) -> None:
    try:
        model.graph.sort()
        if model.functions:
            for function in model.functions.values():
                function.opset_imports[""] = model.opset_imports[""]
            InlinePass()(model)
    except (ValueError, ir.passes.PassError) as error:
        raise InputError(f"The ONNX graph is not valid: {error.__cause__ or error}") from None
    model.functions.clear()


def _check_connected(model: ir.Model) -> None:
    operands = (value for node in model.graph.all_nodes() for value in node.inputs if value)
    for value in (*operands, *model.graph.outputs):
        if not (value.producer() or value.is_graph_input() or value.is_initializer()):
            raise InputError(f"The ONNX graph reads {value.name}, which nothing computes.")


def _gather_weights(model: ir.Model) -> set[ir.Value]:
    """Make initializers of the main graph of all stored tensors; return those that were nodes."""
    b, literals = Builder(model), set()
    for graph in list(model.graphs()):
        for name, value in list(graph.initializers.items()):
            assert value.const_value is not None
            value.type = ir.TensorType(value.const_value.dtype)
            value.shape = ir.Shape(value.const_value.shape.numpy())
            if graph is not model.graph:
                _give_outputs_producers(model, graph)
                del graph.initializers[name]
                value.name = b.free_name(name)
                model.graph.initializers.add(value)
        for node in graph:
            if is_op(node, "Constant") and "sparse_value" not in node.attributes:
                tensor = attr(node, "value") or ir.convenience.get_const_tensor(node.outputs[0])
                assert tensor is not None
                value = b.stored(node.outputs[0].name or "const", tensor, None)
                literals.add(value)
                replace_node(model, node, [value])
    return literals


def _untie_fresh_weight(b: Builder, node: ir.Node) -> ir.Value | None:
    """PyTorch's exporter stores equal weights once, and names the others by an Identity.

    Weights that are all one number are equal because they are untrained, not because they are tied.
    """
    weight = array(node.inputs[0]) if is_op(node, "Identity") else None
    if weight is None or weight.ndim != 1 or len(np.unique(weight)) != 1:
        return None
    output = node.outputs[0]
    return None if output.is_graph_output() else b.stored(output.name or "weight", weight, None)


def _drop_idle_outputs(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        if is_op(node, "Dropout", "MaxPool", "LayerNormalization"):
            while len(node.outputs) > 1 and not is_used(node.outputs[-1]):
                node.resize_outputs(len(node.outputs) - 1)


def _give_outputs_producers(model: ir.Model, graph: ir.Graph) -> None:
    """In a subgraph, each output gets a node of its own."""
    if graph is model.graph:
        return
    for index, value in enumerate(graph.outputs):
        node = value.producer()
        if node is None or node.graph is not graph or value in graph.outputs[:index]:
            graph.append(copy := ir.node("Identity", [value]))
            graph.outputs[index] = copy.outputs[0]
