"""Questions that passes and back ends ask of nodes and values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

Array = NDArray[Any]


def attr(node: ir.Node, name: str, default: Any = None) -> Any:
    """An attribute's value; lists come as lists."""
    if name not in node.attributes:
        return default
    value = node.attributes[name].value
    return list(value) if isinstance(value, tuple) else value


def operand(node: ir.Node, index: int) -> ir.Value | None:
    """An input, or None if it is left empty or left off."""
    return node.inputs[index] if index < len(node.inputs) else None


def required(node: ir.Node, index: int = 0) -> ir.Value:
    """An input that the operator cannot do without."""
    value = node.inputs[index]
    assert value is not None, f"{node.op_type} lacks input {index}"
    return value


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.domain == "" and node.op_type in op_types


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that computes a value, if it is one of these standard operators."""
    node = value.producer() if value else None
    return node if is_op(node, *op_types) else None


def upstream_of(value: ir.Value, *op_types: str) -> ir.Value:
    """Where a value comes from, following the first inputs of these operators."""
    while node := producer(value, *op_types):
        value = required(node)
    return value


def sole_reader(value: ir.Value) -> ir.Node | None:
    """The one node that reads a value, if nothing else does and it is no output."""
    readers = value.consumers()
    return readers[0] if len(readers) == 1 and not value.is_graph_output() else None


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def is_stored(value: ir.Value | None) -> bool:
    """Whether a value is a tensor held in the model, in any role."""
    return value is not None and value.const_value is not None


def array(value: ir.Value | None) -> Array | None:
    """A stored tensor's elements. They may be mapped from a file: never write to them."""
    return None if value is None or value.const_value is None else value.const_value.numpy()


def ints(value: ir.Value | None) -> list[int] | None:
    """A stored tensor's elements, as a flat list."""
    elements = array(value)
    return None if elements is None else [int(element) for element in elements.flat]


def scalar(value: ir.Value | None) -> float | None:
    """The element of a stored tensor that has just one."""
    if value is None or value.const_value is None or value.const_value.size != 1:
        return None
    return float(np.asarray(value.const_value.numpy()).reshape(()))


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


def all_values(graph: ir.Graph) -> Iterator[ir.Value]:
    """The inputs and node outputs of a graph and of the graphs within it."""
    yield from graph.inputs
    for node in graph:
        for body in subgraphs(node):
            yield from all_values(body)
        yield from node.outputs


def reads(node: ir.Node) -> Iterator[ir.Value]:
    """Every value that a node reads, those that its subgraphs read included."""
    yield from (value for value in node.inputs if value is not None)
    for body in subgraphs(node):
        for inner in body:
            yield from reads(inner)
