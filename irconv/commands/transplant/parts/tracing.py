"""Follow a layer's output features through reshapes, slices and elementwise operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container

import numpy as np
import onnx_ir as ir

from irconv.graph.families import ELEMENTWISE
from irconv.graph.indices import RESHAPES, SELECTIONS, moved_indices, trial_sizes
from irconv.graph.read import Array, attr

_DYNAMIC = 2
"""One number for all dynamic sizes, since a graph may have several names for one."""
_MOVING = frozenset({*RESHAPES, *SELECTIONS, "Transpose"})
_KEEPING = {"Expand", "LayerNormalization", "LpNormalization", "Noise", "SiLU", "StopGradient"}


def sizes_of(value: ir.Value) -> list[int] | None:
    return trial_sizes(value, _DYNAMIC)


def carried(node: ir.Node) -> list[ir.Value]:
    """The inputs whose features stay apart in a node's outputs."""
    if node.op_type in ELEMENTWISE or node.op_type == "Concat":
        return [value for value in node.inputs if value is not None]
    is_carrying = node.op_type in _MOVING or node.op_type in _KEEPING or node.op_type == "Tile"
    return [value for value in node.inputs[:is_carrying] if value is not None]


def sole_origin(
    value: ir.Value, is_origin: Callable[[ir.Node], bool]
) -> tuple[ir.Node, set[str]] | None:
    """The one such node whose features reach a tensor, and the operators on their way."""
    pending, seen, origins, operators = [value], {value}, set[ir.Node](), set[str]()
    while pending and len(origins) < 2:
        if (node := pending.pop().producer()) is None:
            continue
        if is_origin(node):
            origins.add(node)
        elif fresh := set(carried(node)) - seen:
            operators.add(node.op_type)
            pending += fresh
            seen |= fresh
    return (origins.pop(), operators) if len(origins) == 1 else None


class Trace:
    """For each tensor that `start` is carried into, the label of each element, or -1."""

    def __init__(self, start: ir.Value, labels: Array) -> None:
        self.labels = {start: labels}
        self.partners: dict[int, int] = {}
        """Features that are summed in pairs, as a rotary embedding does. The lower labels both."""
        nodes, reached = _carriers(start)
        for node in nodes:
            inputs = [value for value in carried(node) if value in reached]
            for output in node.outputs if all(x in self.labels for x in inputs) else ():
                if (found := self._step(node, output, inputs)) is not None:
                    self.labels[output] = found

    def _step(self, node: ir.Node, output: ir.Value, inputs: list[ir.Value]) -> Array | None:
        first = self.labels[inputs[0]]
        if node.op_type in _MOVING:
            return moved_indices(output, first, _DYNAMIC)
        if (sizes := sizes_of(output)) is None:
            return None
        try:
            if node.op_type == "Concat":
                parts = [self._or_blank(value) for value in carried(node)]
                return np.concatenate(parts, attr(node, "axis")).reshape(sizes)
            if node.op_type == "Tile":
                return np.tile(first, np.floor_divide(sizes, first.shape)).reshape(sizes)
            operands = [np.broadcast_to(self.labels[value], sizes) for value in inputs]
        except ValueError:  # an unknown size that is a product
            return None
        return self._combined(node, operands)

    def _or_blank(self, value: ir.Value) -> Array:
        return self.labels.get(value, np.broadcast_to(np.int32(-1), sizes_of(value) or ()))

    def _combined(self, node: ir.Node, operands: list[Array]) -> Array | None:
        low, high = (functools.reduce(pick, operands) for pick in (np.minimum, np.maximum))
        if low is not high and (differ := low != high).any():
            if node.op_type not in ("Add", "Sub"):
                return None
            firsts, places = np.unique(low[differ], return_index=True)
            self.partners |= zip(firsts.tolist(), high[differ][places].tolist(), strict=True)
        return low


def _carriers(start: ir.Value) -> tuple[list[ir.Node], Container[ir.Value]]:
    """The nodes that carry a tensor on, in the graph's order, and the tensors that it reaches."""
    reached, pending, nodes = {start}, [start], set[ir.Node]()
    while pending:
        value = pending.pop()
        for node in value.consumers():
            if node not in nodes and value in carried(node):
                nodes.add(node)
                reached.update(node.outputs)
                pending += node.outputs
    return [node for node in start.graph or () if node in nodes], reached
