"""The layers, weights and branches of a graph, by the names that reports give them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple

import onnx_ir as ir

from irconv.graph.contents import contents
from irconv.graph.metadata import Role, layer_name, role
from irconv.graph.read import is_op, producer, required, subgraphs
from irconv.report import Coverage, Tally

Kind = Literal["layer", "weight", "branch"]


class Part(NamedTuple):
    kind: Kind
    name: str


def parts_of(nodes: Iterable[ir.Node]) -> Iterator[Part]:
    """Not those within their subgraphs."""
    for node in nodes:
        yield Part("layer", layer_name(node))
        yield from (Part("weight", x.name or "") for x in node.inputs if x and is_weight(x))


def branch(node: ir.Node, body: ir.Graph) -> Part:
    """One side of an If, or the body of a loop."""
    key = next(name for name, given in node.attributes.items() if given.value is body)
    return Part("branch", f"{layer_name(node)} ({key.removesuffix('_branch')})")


def possible_bodies(node: ir.Node) -> list[ir.Graph]:
    """Without the side of an If that the sizes of the inputs rule out."""
    match contents(required(node)) if is_op(node, "If") else None:
        case [int() as is_true]:
            return [node.attributes["then_branch" if is_true else "else_branch"].as_graph()]
    return subgraphs(node)


def is_weight(value: ir.Value) -> bool:
    """A learned or measured tensor, or the integers that stand for one."""
    is_quantised = any(is_op(x, "DequantizeLinear") and i == 0 for x, i in value.uses())
    return role(value) is not None and (role(value) != Role.CONSTANT or is_quantised)


def stored_behind(value: ir.Value | None) -> ir.Value | None:
    """The stored tensor that a value is, perhaps in another type or order."""
    while node := producer(value, "DequantizeLinear", "QuantizeLinear", "Cast", "Transpose"):
        value = required(node)
    return value if role(value) else None


def tally(parts: Iterable[Part], missed: Collection[Part]) -> Coverage:
    listed = list(parts)

    def of(kind: Kind) -> Tally:
        own = [part for part in listed if part.kind == kind]
        names = [part.name for part in own if part in missed]
        return Tally(len(own), len(own) - len(names), names)

    return Coverage(of("layer"), of("weight"), of("branch"))
