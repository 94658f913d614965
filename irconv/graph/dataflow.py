"""Which tensors depend on which."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from irconv.graph.read import is_op, reads, subgraphs


@dataclass(frozen=True)
class Region:
    nodes: list[ir.Node]
    """Each after those that it reads."""
    starts: set[str]
    """The bounds at which the walk stopped."""


def data_inputs(node: ir.Node) -> Iterator[ir.Value]:
    """The values whose elements a node reads. Shape and Size read none."""
    return iter(()) if is_op(node, "Shape", "Size") else reads(node)


def downstream(model: ir.Model, is_start: Callable[[ir.Node], bool]) -> set[str]:
    """The tensors of the main graph whose elements depend on such a node, in a subgraph or not."""
    reached: set[ir.Value] = set()
    for node in model.graph:
        inner = (inner for body in subgraphs(node) for inner in body.all_nodes())
        if not reached.isdisjoint(data_inputs(node)) or is_start(node) or any(map(is_start, inner)):
            reached.update(node.outputs)
    return {value.name or "" for value in reached}


def from_inputs(model: ir.Model) -> set[str]:
    """The computed tensors whose elements depend on those of the inputs."""
    ports = set(model.graph.inputs)
    return downstream(model, lambda node: not ports.isdisjoint(data_inputs(node)))


def upstream(
    ends: Iterable[ir.Value],
    bounds: Container[str | None] = (),
    inputs: Callable[[ir.Node], Iterable[ir.Value]] = data_inputs,
) -> Region:
    """The nodes that compute `ends` from the nearest tensors among `bounds`."""
    region, seen = Region([], set()), set[ir.Node]()
    pending = [(node, False) for end in ends if (node := end.producer())]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            region.nodes.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            for value in inputs(node):
                if value.name in bounds:
                    region.starts.add(value.name or "")
                elif (maker := value.producer()) and maker.graph is node.graph:
                    pending.append((maker, False))
    return region
