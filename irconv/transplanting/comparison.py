"""Run the filled graph against the source's, which has other names, and find where they part."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.errors import MismatchError
from irconv.graph.metadata import layer_name
from irconv.graph.moves import MOVES
from irconv.graph.read import Array, is_op, is_stored, reads, required
from irconv.graph.runtime import open_session
from irconv.report import Check
from irconv.transplanting.differences import differences
from irconv.transplanting.features import feature_order
from irconv.transplanting.layers import DENSE, Layer, Network
from irconv.transplanting.matching.places import Origin, Places
from irconv.transplanting.plan import Plan
from irconv.verification.measure import Difference, difference
from irconv.verification.subject import fits_numpy

NAME = "filled model against source"

Tensors = dict[ir.Value, Array]
_SOFTMAX = ("Softmax", "LogSoftmax")
_RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


class Feed(NamedTuple):
    """One sample, as each side's graph takes it."""

    source: Sequence[Array]
    target: Sequence[Array]
    description: str


class End(NamedTuple):
    """A tensor of the target, which one of these of the source should equal."""

    target: ir.Value
    sources: Sequence[ir.Value]
    is_inner: bool = False


class Step(NamedTuple):
    name: str
    nodes: Sequence[ir.Node]
    result: ir.Value

    def __str__(self) -> str:
        return f"{self.name} ({self.nodes[0].op_type.removesuffix('WithBias')})"


def trace(
    model: ir.Model, values: Iterable[ir.Value], feeds: Sequence[Sequence[Array]]
) -> list[Tensors]:
    graph = model.graph
    ports = list(graph.outputs)
    inner = [x for x in dict.fromkeys(values) if x not in ports and not x.is_graph_input()]
    graph.outputs.extend(inner)
    try:
        run = open_session(model)
    finally:
        for _ in inner:
            graph.outputs.pop()
    names = [*graph.inputs, *ports, *inner]
    return [dict(zip(names, [*feed, *run(feed)], strict=True)) for feed in feeds]


class Comparison:
    def __init__(self, plan: Plan, inputs: dict[ir.Value, ir.Value], tolerance: float) -> None:
        self._plan, self._tolerance = plan, tolerance
        self._source, self._target = plan.source, plan.target
        self._partner: dict[Origin, Origin] = dict([*inputs.items(), *plan.matching.pairs.items()])
        self._places = Places(plan.source), Places(plan.target)
        self._unfilled = self._behind_unfilled()
        self._pairs = [
            (source, target)
            for target in plan.target.layers
            if (source := plan.matching.pairs.get(target)) and self._is_known(target.result)
            if source.result.graph is plan.source.model.graph
        ]

    def check(self, feeds: Sequence[Feed], *, is_partial: bool) -> Check:
        """`is_partial`: the user knows that some layers do not fit."""
        ends = [*self._outputs(), *self._frontier(), *(() if is_partial else self._misfits())]
        if not ends:
            return Check(NAME, detail="every filled layer reads one that is not filled")
        sources = [value for end in ends for value in end.sources]
        mine = trace(self._source.model, sources, [feed.source for feed in feeds])
        theirs = trace(self._target.model, [end.target for end in ends], [f.target for f in feeds])
        errors = []
        for feed, want, got in zip(feeds, mine, theirs, strict=True):
            for end in ends:
                found, twin = min(
                    ((_difference(end.target, got, x, want, end.is_inner), x) for x in end.sources),
                    key=lambda entry: entry[0].error,
                )
                if not found.error <= self._tolerance:
                    raise self._mismatch(feed, end.target, twin, found)
                errors.append(found.error)
        detail = f"{len(feeds)} sample{'s' * (len(feeds) > 1)}"
        if self._unfilled:
            count = sum(layer in self._plan.matching.pairs for layer in self._target.layers)
            detail += f", through {len(self._pairs)} of the {count} filled layers"
        return Check(NAME, max(errors), self._tolerance, detail)

    def _behind_unfilled(self) -> set[ir.Value]:
        layers = self._target.all_layers()
        unfilled = {node for x in layers if not self._plan.is_filled(x) for node in x.nodes}
        reached: set[ir.Value] = set()
        for node in self._target.model.graph.all_nodes():
            if node in unfilled or not reached.isdisjoint(reads(node)):
                reached.update(node.outputs)
        return reached

    def _is_known(self, value: ir.Value) -> bool:
        is_plain = value.graph is self._target.model.graph and fits_numpy(value)
        return is_plain and value not in self._unfilled

    def _outputs(self) -> Iterator[End]:
        """Each with the source's outputs that come from the same layers."""
        mine, theirs = self._places
        graph = self._source.model.graph
        for output in filter(self._is_known, self._target.model.graph.outputs):
            place = {self._partner.get(x) for x in theirs.nearest_majors(theirs.origins(output))}

            def is_there(value: ir.Value, place: object = place) -> bool:
                return fits_numpy(value) and mine.nearest_majors(mine.origins(value)) == place

            if twins := list(filter(is_there, graph.outputs)):
                yield from self._around_softmax(output, twins)
            else:  # the target is the first part of the source, or else is wired otherwise
                inner = [value for node in graph for value in node.outputs if is_there(value)]
                yield End(output, inner or list(graph.outputs))

    def _around_softmax(self, output: ir.Value, twins: Sequence[ir.Value]) -> Iterator[End]:
        """Its logits tell more than it does, and a model for training often leaves it out."""
        logits, own = [x for twin in twins if (x := _logits(twin))], _logits(output)
        if own and logits:
            yield End(own, logits)
        if bool(own) == bool(logits) or (not own and len(logits) < len(twins)):
            yield End(output, [*twins, *(() if own else logits)])
            return
        side = "target" if own else "source"
        events.warn(f"Only the {side} ends in a softmax, so {output.name} was compared before it.")
        yield End(own or output, logits or twins)

    def _frontier(self) -> Iterator[End]:
        """In a partial fill, the last layers before one that is not filled."""
        children = self._places[1].children
        for source, target in self._pairs:
            if any(child.result in self._unfilled for child in children[target]):
                yield End(target.result, [source.result], is_inner=True)

    def _misfits(self) -> Iterator[End]:
        """A pool with another stride shows only in the size of the dense layer after it."""
        for target, source in self._plan.matching.misfits.items():
            if target.kind == source.kind == DENSE and self._is_known(target.inputs[0]):
                yield End(target.inputs[0], source.inputs[:1], is_inner=True)

    def _mismatch(
        self, feed: Feed, got: ir.Value, want: ir.Value, found: Difference
    ) -> MismatchError:
        events.step("Looking for the first layer that differs")
        mine, theirs = self._trace(
            feed, [x.result for x, _ in self._pairs], [x.result for _, x in self._pairs]
        )
        passed: list[tuple[Layer, Layer]] = []
        ends = want, got
        for source, target in self._pairs:
            if not self._agree(target.result, theirs, source.result, mine):
                ends = source.result, target.result
                break
            passed.append((source, target))
        layer, cause = self._cause(feed, *ends, passed)
        excess = f"has an error of {found.error:.1e}, and {self._tolerance:g} is allowed"
        lines = [
            f"The target differs from the source, first at the layer {layer}: {cause}.",
            f"On {feed.description}, {_called(got)} {found.reason or excess}.",
            "Make the two networks alike, or end the source earlier with --outputs. "
            "Nothing was written.",
        ]
        return MismatchError("\n".join(lines), layer)

    def _cause(
        self, feed: Feed, want: ir.Value, got: ir.Value, passed: Sequence[tuple[Layer, Layer]]
    ) -> tuple[str, str]:
        """On each side, the first step since the layers before whose result the other lacks."""
        steps = _steps(self._source, want), _steps(self._target, got)
        mine, theirs = self._trace(feed, *([step.result for step in side] for side in steps))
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
        if _family(source) != _family(target):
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
        self, feed: Feed, mine: Iterable[ir.Value], theirs: Iterable[ir.Value]
    ) -> tuple[Tensors, Tensors]:
        [want] = trace(self._source.model, mine, [feed.source])
        [got] = trace(self._target.model, theirs, [feed.target])
        return want, got

    def _agree(self, target: ir.Value, got: Tensors, source: ir.Value, want: Tensors) -> bool:
        return _difference(target, got, source, want, is_inner=True).error <= self._tolerance


def _difference(
    target: ir.Value, got: Tensors, source: ir.Value, want: Tensors, is_inner: bool
) -> Difference:
    """Axes of size 1 do not count, nor within the network the order of flattened features."""
    mine, theirs = want[source], got[target]
    if is_inner:
        mine, theirs = _in_order(source, mine), _in_order(target, theirs)
    if np.squeeze(mine).shape == np.squeeze(theirs).shape:
        theirs = theirs.reshape(mine.shape)
    if mine.dtype.kind == "f" and not np.isfinite(mine).any() and mine.size:
        return Difference(math.inf, "cannot be compared: the source gives only NaN or infinity")
    return difference(
        theirs.astype(mine.dtype) if theirs.dtype.kind == mine.dtype.kind else theirs, mine
    )


def _in_order(value: ir.Value, array: Array) -> Array:
    order = feature_order(value)
    return array if order is None else array.take(np.argsort(order), 1)


def _logits(value: ir.Value) -> ir.Value | None:
    while (node := value.producer()) and is_op(node, *_RESHAPES):
        value = required(node)
    return required(node) if node and is_op(node, *_SOFTMAX) else None


def _called(value: ir.Value) -> str:
    node = value.producer()
    if node is None or value.is_graph_output():
        return f"its tensor {value.name}"
    return f"a result within {layer_name(node)}"


def _step(layer: Layer) -> Step:
    return Step(layer.name, [*layer.nodes, *(layer.norm.nodes if layer.norm else ())], layer.result)


def _family(step: Step) -> str:
    return step.nodes[0].op_type.removesuffix("WithBias")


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
