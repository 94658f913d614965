"""Restate nodes that tf2onnx would misread, in an equal form that it reads rightly.

These work on tf2onnx's own graphs, before any of its rewriters and handlers.
"""

from __future__ import annotations

import string
from collections.abc import Callable
from typing import Any

import numpy as np

from . import runtime

Graph = Any
Node = Any


def repair(graph: Graph) -> None:
    for node in list(graph.get_nodes()):
        if node.type in _REPAIRS:
            _REPAIRS[node.type](graph, node)


def constant(graph: Graph, elements: Any) -> str:
    name = runtime.load("tf2onnx.utils").make_name("const")
    return str(graph.make_const(name, np.asarray(elements)).output[0])


def _feed(graph: Graph, node: Node, index: int, op_type: str, *constants: Any) -> None:
    """Pass one of a node's inputs through an ONNX operator."""
    operands = [node.input[index], *(constant(graph, elements) for elements in constants)]
    graph.replace_input(node, operands[0], graph.make_node(op_type, operands).output[0], index)


def _gather(graph: Graph, node: Node) -> None:
    """With `batch_dims`, tf2onnx cannot count axes from the end."""
    batch_dims = node.get_attr_value("batch_dims", 0)
    if batch_dims < 0:
        node.set_attr("batch_dims", batch_dims + graph.get_rank(node.input[1]))
    if batch_dims and node.inputs[2].is_const():
        axis = node.inputs[2].get_tensor_value() % graph.get_rank(node.input[0])
        graph.replace_input(node, node.input[2], constant(graph, axis), 2)


def _einsum(graph: Graph, node: Node) -> None:
    """tf2onnx lowers the equation's case, so that `a` and `A` become one axis."""
    equation = node.get_attr_str("equation")
    capitals = sorted(set(equation) & set(string.ascii_uppercase))
    unused = [letter for letter in string.ascii_lowercase if letter not in equation]
    letters = dict(zip(capitals, unused[: len(capitals)], strict=True))
    node.set_attr("equation", equation.translate(str.maketrans(letters)))


def _bias_add(graph: Graph, node: Node) -> None:
    """tf2onnx aligns a channels-first bias only if it is a constant, and weights are not."""
    is_fused = node.inputs[0].type in ("Conv2D", "Conv2DBackpropInput") and (
        len(graph.find_output_consumers(node.input[0])) == 1
    )
    if node.get_attr_value("data_format") == b"NCHW" and not is_fused:
        _feed(graph, node, 1, "Reshape", [-1] + [1] * (graph.get_rank(node.input[0]) - 2))
        node.set_attr("data_format", "NHWC")


def _batch_norm(graph: Graph, node: Node) -> None:
    """With a momentum, tf2onnx uses the moving statistics even in training mode."""
    node.set_attr("exponential_avg_factor", 1.0)


def _reshape(graph: Graph, node: Node) -> None:
    """tf2onnx takes `reshape(x, [shape(y)[0], -1])` for a Flatten, whatever `y` is."""
    source = node.inputs[1]
    for op_type in "Pack", "StridedSlice":
        if source.type != op_type:
            return
        source = source.inputs[0]
    if source.type == "Shape" and source.input[0] != node.input[0]:
        _feed(graph, node, 1, "Identity")


_REPAIRS: dict[str, Callable[[Graph, Node], None]] = {
    "BiasAdd": _bias_add,
    "Einsum": _einsum,
    "FusedBatchNorm": _batch_norm,
    "FusedBatchNormV2": _batch_norm,
    "FusedBatchNormV3": _batch_norm,
    "GatherV2": _gather,
    "Reshape": _reshape,
}
