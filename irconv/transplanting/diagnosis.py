"""Once the two sides give other numbers: the first layer at which they part, and why."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from irconv import events
from irconv.errors import MismatchError
from irconv.graph.metadata import layer_name
from irconv.graph.moves import MOVES
from irconv.graph.read import is_op, is_stored, reads
from irconv.transplanting.differences import differences
from irconv.transplanting.layers import Layer, Network
from irconv.transplanting.tracing import Feed, Tensors, distance, trace
from irconv.verification.measure import Difference

Pairs = Sequence[tuple[Layer, Layer]]
"""Source layers, each with the target's."""


class Step(NamedTuple):
    name: str
    nodes: Sequence[ir.Node]
    result: ir.Value

    @property
    def operator(self) -> str:
        return self.nodes[0].op_type.removesuffix("WithBias")

    def __str__(self) -> str:
        return f"{self.name} ({self.operator})"


class Diagnosis:
    def __init__(self, source: Network, target: Network, feed: Feed, tolerance: float) -> None:
        self._source, self._target, self._feed, self._tolerance = source, target, feed, tolerance

    def mismatch(
        self, pairs: Pairs, got: ir.Value, want: ir.Value, found: Difference
    ) -> MismatchError:
        """`pairs` are the layers that can be compared, in the target's order."""
        events.step("Looking for the first layer that differs")
        mine, theirs = self._trace([x.result for x, _ in pairs], [x.result for _, x in pairs])
        passed: list[tuple[Layer, Layer]] = []
        ends = want, got
        for source, target in pairs:
            if not self._agree(target.result, theirs, source.result, mine):
                ends = source.result, target.result
                break
            passed.append((source, target))
        layer, cause = self._cause(*ends, passed)
        excess = f"has an error of {found.error:.1e}, and {self._tolerance:g} is allowed"
        lines = [
            f"The target differs from the source, first at the layer {layer}: {cause}.",
            f"On {self._feed.description}, {_called(got)} {found.reason or excess}.",
            "Make the two networks alike, or end the source earlier with --outputs. "
            "Nothing was written.",
        ]
        return MismatchError("\n".join(lines), layer)

    def _cause(self, want: ir.Value, got: ir.Value, passed: Pairs) -> tuple[str, str]:
        """On each side, the first step since the layers before whose result the other lacks."""
        steps = _steps(self._source, want), _steps(self._target, got)
        mine, theirs = self._trace(*([step.result for step in side] for side in steps))
        alike = {
            value
            for a in steps[0]
            for b in steps[1]
            if self._agree(b.result, theirs, a.result, mine)
            for value in (a.result, b.result)
        }
        source, target = (next((x for x in side if x.result not in alike), None) for side in steps)
        if source is None or target is None:
            if only := source or target:
                return only.name, f"only the {'source' if source else 'target'} has {only}"
            return str(got.name), "its elements come in another order or shape"
        if found := self._differences(source, target):
            return target.name, f"{found} ({source.name})"
        if source.operator != target.operator:
            return target.name, f"the target has {target} where the source has {source}"
        for pair in passed:  # a small difference may take some layers to pass the tolerance
            first, second = map(_step, pair)
            if found := self._differences(first, second):
                return second.name, f"{found} ({first.name}), and that adds up by {target.name}"
        return target.name, f"it is set up like {source.name}, but reads or gives other numbers"

    def _differences(self, source: Step, target: Step) -> str:
        opsets = self._source.model.opset_imports[""], self._target.model.opset_imports[""]
        pairs = zip(source.nodes, target.nodes, strict=False)
        lines = [
            line if b is target.nodes[0] else f"in {layer_name(b)}, {line}"
            for a, b in pairs
            for line in differences(a, b, max(opsets))
        ]
        return "; ".join(lines)

    def _trace(
        self, mine: Iterable[ir.Value], theirs: Iterable[ir.Value]
    ) -> tuple[Tensors, Tensors]:
        [want] = trace(self._source.model, mine, [self._feed.source])
        [got] = trace(self._target.model, theirs, [self._feed.target])
        return want, got

    def _agree(self, target: ir.Value, got: Tensors, source: ir.Value, want: Tensors) -> bool:
        return distance(target, got, source, want, is_inner=True).error <= self._tolerance


def _called(value: ir.Value) -> str:
    node = value.producer()
    if node is None or value.is_graph_output():
        return f"its tensor {value.name}"
    return f"a result within {layer_name(node)}"


def _step(layer: Layer) -> Step:
    return Step(layer.name, [*layer.nodes, *(layer.norm.nodes if layer.norm else ())], layer.result)


def _steps(network: Network, end: ir.Value) -> list[Step]:
    """What computes a tensor from the results of the layers before, without pads and reshapes."""
    layers = {layer.result: layer for layer in network.layers}
    last = [_step(layers[end])] if end in layers else []
    pending, nodes = list(layers[end].inputs) if last else [end], set()
    while pending:
        node = (value := pending.pop()).producer()
        if node and value not in layers and node not in nodes:
            nodes.add(node)
            pending += [x for x in reads(node) if not is_stored(x)]
    return [
        Step(layer_name(node), [node], node.outputs[0])
        for node in network.model.graph
        if node in nodes and not is_op(node, *(MOVES - {"Concat"}), "Pad", "Dropout", "Shape")
        if (dtype := node.outputs[0].dtype) and dtype.is_floating_point()
    ] + last
