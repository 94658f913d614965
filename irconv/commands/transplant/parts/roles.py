"""Find what each layer's output features serve as: queries, keys and values, or a gate and its up.

A role's features come in one order, whatever the model's: head by head, and within a head the
first of each rotary pair, then the second, then those that do not rotate.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv.commands.transplant.layers import Network, WeightLayer
from irconv.graph.dims import dims
from irconv.graph.families import ELEMENTWISE
from irconv.graph.indices import SELECTIONS
from irconv.graph.read import Array, attr, is_op, required

from .cutting import Parts, feature_axis
from .products import Product
from .tracing import Trace, carried, sizes_of, sole_origin

_LINEAR = {"Add", "Cast", "Div", "Dropout", "Identity", "Mul", "Neg", "Sub"}
_ACTIVATIONS = (ELEMENTWISE | {"SiLU"}) - _LINEAR


class Roles:
    def __init__(self, network: Network) -> None:
        self.network = network
        self._layers = {x.node: x for x in network.layers if feature_axis(x) is not None}
        self._traces: dict[WeightLayer, Trace | None] = {}
        self._claims: dict[WeightLayer, list[tuple[str, Array]]] = defaultdict(list)
        self._after_attention: dict[WeightLayer, list[Trace]] = defaultdict(list)
        for node in network.model.graph.all_nodes():
            if is_op(node, "Softmax"):
                self._add_attention(node)
            elif is_op(node, "Mul"):
                self._add_gate(node)
        self.parts = {x: parts for x, own in self._claims.items() if (parts := _partition(x, own))}

    def arrangements(self) -> set[object]:
        """Equal for two networks whose layers fit each other as they are."""
        return {
            tuple((role, rows.tobytes()) for role, rows in parts.items())
            for parts in self.parts.values()
        }

    def readers(self, layer: WeightLayer) -> Iterator[tuple[WeightLayer, Array]]:
        """The layers that read its features one by one, each with the features that it reads."""
        for trace in filter(None, [self._trace(layer), *self._after_attention[layer]]):
            for reader in self.network.layers:
                labels = trace.labels.get(reader.inputs[0]) if reader.inputs else None
                if labels is None or not labels.ndim:
                    continue
                if reader.node in self._layers:
                    yield reader, _first_row(labels, feature_axis(reader) or 0)
                elif not reader.is_major and reader.shape[-1:] == labels.shape[-1:]:
                    yield reader, labels.flat[: math.prod(reader.shape)]

    def _trace(self, layer: WeightLayer) -> Trace | None:
        if layer not in self._traces:
            output, axis = layer.node.outputs[0], feature_axis(layer) or 0
            sizes = sizes_of(output)
            self._traces[layer] = Trace(output, _numbered(sizes, [axis])) if sizes else None
        return self._traces[layer]

    def _origin(self, value: ir.Value) -> tuple[WeightLayer, set[str]] | None:
        found = sole_origin(value, self._layers.__contains__)
        return (self._layers[found[0]], found[1]) if found else None

    def _features(self, value: ir.Value) -> tuple[WeightLayer, Trace, Array] | None:
        found = self._origin(value)
        trace = self._trace(found[0]) if found else None
        return (
            (found[0], trace, trace.labels[value])
            if found and trace and value in trace.labels
            else None
        )

    def _add_attention(self, softmax: ir.Node) -> None:
        before = sole_origin(required(softmax), lambda node: Product.of(node) is not None)
        scores, after = Product.of(before[0]) if before else None, _next_product(softmax)
        if scores is None or after is None:
            return
        (mixing, value), key = after, _key_operand(scores, softmax)
        operands = {
            "query": (scores.input(1 - key), scores.summed_axes(1 - key)),
            "key": (scores.input(key), scores.summed_axes(key)),
            "value": (mixing.input(value), mixing.own_axes(value)),
        }
        for role, (tensor, width_axes) in operands.items():
            if found := self._features(tensor):
                layer, trace, labels = found
                self._claims[layer].append((role, _by_head(labels, width_axes, trace.partners)))
                if role == "value" and (mixed := mixing.carry(value, labels)) is not None:
                    self._after_attention[layer].append(Trace(mixing.node.outputs[0], mixed))

    def _add_gate(self, node: ir.Node) -> None:
        sides = [required(node, index) for index in (0, 1)]
        if dims(sides[0]) != dims(sides[1]):
            return
        origins = {side: found for side in sides if (found := self._origin(side))}
        if len(origins) < 2:
            return
        activations = {side: sorted(origins[side][1] & _ACTIVATIONS) for side in sides}
        sides.sort(key=activations.__getitem__, reverse=True)
        gate, up = (origins[side][0] for side in sides)
        if gate is not up:
            is_gated = activations[sides[0]] != activations[sides[1]]
            for role, layer in ("gate", gate), ("up" if is_gated else "gate", up):
                if layer.shape[0] == (dims(sides[0]) or (0, 0))[feature_axis(layer) or 0]:
                    self._claims[layer].append((role, np.arange(layer.shape[0])))
        elif all(operators.intersection(SELECTIONS) for _, operators in origins.values()):
            halves = [np.unique(labels) for *_, labels in filter(None, map(self._features, sides))]
            if len(halves) == 2 and not np.isin(halves[0], halves[1]).any():
                self._claims[gate] += zip(("gate", "up"), halves, strict=True)


def _numbered(sizes: Sequence[int], axes: Sequence[int]) -> Array:
    """Labels that count along these axes."""
    counted = {axis % len(sizes) for axis in axes}
    shape = [size if axis in counted else 1 for axis, size in enumerate(sizes)]
    return np.broadcast_to(np.arange(math.prod(shape), dtype=np.int32).reshape(shape), sizes)


def _first_row(labels: Array, axis: int) -> Array:
    return np.asarray(np.moveaxis(labels, axis, -1)[(0,) * (labels.ndim - 1)])


def _next_product(softmax: ir.Node) -> tuple[Product, int] | None:
    """The product that reads attention's weights, and which operand holds the values."""
    reached = [softmax.outputs[0]]
    for value in reached:
        for node, index in value.uses():
            if product := Product.of(node):
                return product, 1 - index
            if value in carried(node):
                reached += (output for output in node.outputs if output not in reached)
    return None


def _key_operand(scores: Product, softmax: ir.Node) -> int:
    """The one whose positions the softmax runs over."""
    sizes, axis = sizes_of(scores.input(0)), attr(softmax, "axis", -1)
    positions = scores.carry(0, _numbered(sizes, scores.own_axes(0))) if sizes else None
    if positions is None:
        return 1
    labels = Trace(scores.node.outputs[0], positions).labels.get(required(softmax))
    return 1 if labels is None or not np.ptp(_first_row(labels, axis)) else 0


def _by_head(labels: Array, width_axes: Sequence[int], partners: dict[int, int]) -> Array:
    width = math.prod(labels.shape[axis] for axis in width_axes)
    rows = np.moveaxis(labels, width_axes, range(-len(width_axes), 0)).reshape(-1, width)
    features: list[int] = []
    for head in rows[np.sort(np.unique(rows[:, 0], return_index=True)[1])].tolist():
        own = [label for label in dict.fromkeys(head) if label >= 0]
        rotating = [label for label in own if label in partners]
        features += [*rotating, *map(partners.__getitem__, rotating)]
        features += (label for label in own if label not in partners)
    return np.array(features, np.int64)


def _partition(layer: WeightLayer, claims: Sequence[tuple[str, Array]]) -> Parts | None:
    """None if a feature has two roles. Those that have none are a part of their own."""
    parts = {role: rows.astype(np.int64) for role, rows in claims}
    taken = np.concatenate([*parts.values()])
    if any(not np.array_equal(parts[role], rows) or not rows.size for role, rows in claims):
        return None
    if len(np.unique(taken)) < len(taken):
        return None
    rest = np.setdiff1d(np.arange(layer.shape[0]), taken)
    return parts | {"rest": rest} if rest.size else parts
