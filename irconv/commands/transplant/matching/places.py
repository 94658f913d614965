"""Each layer's place in its graph: which layers it reads, by which route, and which read it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import onnx_ir as ir

from irconv.commands.transplant.layers import Network, WeightLayer
from irconv.graph.dims import dims
from irconv.graph.families import ELEMENTWISE, SPATIAL
from irconv.graph.read import attr, ints, is_op, is_stored, operand, reads

Origin = WeightLayer | ir.Value
"""A layer, or an input of the graph."""

_ORDERED = ("Sub", "Div", "Pow", "MatMul", "Where", "Gemm", "Einsum", "Attention")
_SILENT = ("Identity", "Cast", "Dropout", "Sum")


class Route(NamedTuple):
    """Hashes of what lies between two layers."""

    structure: int = 0
    """Where in a Concat or a Split the path runs, and on which side of a Sub."""
    operators: int = 0
    """The activations and pools on it."""


class Places:
    def __init__(self, network: Network) -> None:
        self.parents: dict[WeightLayer, dict[Origin, Route]] = {}
        """The nearest layers before each."""
        self.majors: dict[WeightLayer, frozenset[Origin]] = {}
        """The nearest ones that are no norms or the like, which the other side may lack."""
        self.children: dict[Origin, list[WeightLayer]] = defaultdict(list)
        self._routes: dict[ir.Value, dict[Origin, Route]] = {
            port: {port: Route()} for port in network.model.graph.inputs
        }
        firsts = {layer.node: layer for layer in network.layers}
        inner = {node for layer in network.all_layers() for node in layer.nodes}
        for node in network.model.graph.all_nodes():
            if layer := firsts.get(node):
                self._add_layer(layer)
            elif node not in inner:
                self._add_step(node)
        self.outputs = [self.origins(value) for value in network.model.graph.outputs]

    def origins(self, value: ir.Value) -> dict[Origin, Route]:
        return self._routes.get(value, {})

    def nearest_majors(self, origins: Iterable[Origin]) -> frozenset[Origin]:
        return frozenset().union(
            *(
                self.majors[x]
                if isinstance(x, WeightLayer) and (x.table or not x.is_major)
                else [x]
                for x in origins
            )
        )

    def signature(
        self, layer: WeightLayer, depth: int, matched: Mapping[Origin, Hashable], *, fine: bool
    ) -> int:
        """A hash of the layer and what follows it, `depth` layers deep, but of no name."""
        known: dict[tuple[WeightLayer, int], int] = {}

        def visit(layer: WeightLayer, depth: int) -> int:
            if (layer, depth) not in known:
                routes = self.parents[layer]
                before = sorted(
                    hash((matched[x], route[: 1 + fine]))
                    for x, route in routes.items()
                    if x in matched
                )
                after = sorted(
                    hash((self.parents[child][layer][: 1 + fine], visit(child, depth - 1)))
                    for child in (self.children[layer] if depth else ())
                )
                ends = sorted(hash(end[layer][: 1 + fine]) for end in self.outputs if layer in end)
                own = _settings(layer.node) if fine else None
                shape = tuple(size for size in layer.shape if size != 1)
                known[layer, depth] = hash((shape, own, *before, 0, *after, 0, *ends[:depth]))
            return known[layer, depth]

        return visit(layer, depth)

    def _add_layer(self, layer: WeightLayer) -> None:
        parents = _merged([self.origins(value) for value in layer.inputs])
        parents = {x: route for x, route in parents.items() if x not in layer.unread}
        parents = {x: route for x, route in parents.items() if not _is_mask(x)} or parents
        self.parents[layer], self.majors[layer] = parents, self.nearest_majors(parents)
        for parent in parents:
            self.children[parent].append(layer)
        for node in [*layer.nodes, *(layer.norm.nodes if layer.norm else ())]:
            self._routes.update({value: {layer: Route()} for value in node.outputs})

    def _add_step(self, node: ir.Node) -> None:
        if is_op(node, "Shape", "Size"):
            return
        is_told = is_op(node, *ELEMENTWISE, *SPATIAL) and not is_op(node, *_SILENT, "Add")
        told = hash((node.op_type, _settings(node))) if is_told or node.op_type == "SiLU" else 0
        for position, output in enumerate(node.outputs):
            parts = []
            for index, value in enumerate(reads(node)):
                step = _structure(node, index, position)
                routes = self.origins(value).items()
                parts.append({x: Route(r[0] + step, r[1] + told) for x, r in routes})
            self._routes[output] = _merged(parts)


def _is_mask(origin: Origin) -> bool:
    """Models make their masks from different inputs, so those do not place a layer."""
    return isinstance(origin, ir.Value) and not (origin.dtype and origin.dtype.is_floating_point())


def _merged(parts: Iterable[Mapping[Origin, Route]]) -> dict[Origin, Route]:
    """In a way that the order of an Add's operands does not change."""
    merged: dict[Origin, Route] = {}
    for part in parts:
        for origin, route in part.items():
            merged[origin] = max(route, merged.get(origin, route))
    return merged


def _structure(node: ir.Node, index: int, position: int) -> int:
    """Offsets add up, so that a Concat of Concats is like one, and a Split like Slices."""
    if is_op(node, "Concat"):
        return _offset(node.inputs[:index], attr(node, "axis"))
    if is_op(node, "Split"):
        return -_offset(node.outputs[:position], attr(node, "axis", 0))
    if is_op(node, "Slice"):
        return -sum(ints(operand(node, 1)) or ())
    is_ordered = is_op(node, *_ORDERED) and not any(map(is_stored, node.inputs))
    return hash((node.op_type, index)) if is_ordered and index else 0


def _offset(parts: Iterable[ir.Value | None], axis: int) -> int:
    shapes = [dims(part) for part in parts if part is not None]
    return sum(size if s and isinstance(size := s[axis], int) else 1 for s in shapes)


def _settings(node: ir.Node) -> Hashable:
    steps = [tuple(n for n in attr(node, name, ()) if n != 1) for name in ("strides", "dilations")]
    window = () if is_op(node, "Conv", "ConvTranspose") else attr(node, "kernel_shape", ())
    return *steps, tuple(window)
