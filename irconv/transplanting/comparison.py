"""Run the filled graph against the source's, which has other names: which tensors must agree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from irconv import events
from irconv.graph.read import is_op, reads, required
from irconv.report import Check
from irconv.transplanting.diagnosis import Diagnosis
from irconv.transplanting.layers import DENSE
from irconv.transplanting.matching.places import Origin, Places
from irconv.transplanting.plan import Plan
from irconv.transplanting.tracing import Feed, distance, trace
from irconv.verification.subject import fits_numpy

NAME = "filled model against source"

_SOFTMAX = ("Softmax", "LogSoftmax")
_RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


class End(NamedTuple):
    """A tensor of the target, which one of these of the source should equal."""

    target: ir.Value
    sources: Sequence[ir.Value]
    is_inner: bool = False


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
                    (
                        (distance(end.target, got, x, want, is_inner=end.is_inner), x)
                        for x in end.sources
                    ),
                    key=lambda entry: entry[0].error,
                )
                if not found.error <= self._tolerance:
                    diagnosis = Diagnosis(self._source, self._target, feed, self._tolerance)
                    raise diagnosis.mismatch(self._pairs, end.target, twin, found)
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


def _logits(value: ir.Value) -> ir.Value | None:
    while (node := value.producer()) and is_op(node, *_RESHAPES):
        value = required(node)
    return required(node) if node and is_op(node, *_SOFTMAX) else None
