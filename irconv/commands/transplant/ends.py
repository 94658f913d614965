"""Which tensors of a filled model must equal which of its source: the ends of their comparison."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.checking.measures import difference
from irconv.checking.ports import match_by_name, rename
from irconv.checking.subject import Sample, Subject, as_type, fits_numpy
from irconv.commands.transplant.features import feature_order
from irconv.commands.transplant.layers import DENSE
from irconv.commands.transplant.matching.places import Origin, Places
from irconv.commands.transplant.plan import Plan
from irconv.graph import metadata
from irconv.graph.build import Builder
from irconv.graph.dataflow import downstream
from irconv.graph.dims import rank
from irconv.graph.edit import remove_unused
from irconv.graph.indices import RESHAPES
from irconv.graph.read import Array, all_values, is_op, required, upstream_of

_AGREEING = 1e-3
_SOFTMAX = ("Softmax", "LogSoftmax")


@dataclasses.dataclass(frozen=True)
class End:
    source: ir.Value
    target: ir.Value
    is_inner: bool = False
    """Within a network, the order of flattened features does not count."""


class Ends:
    def __init__(self, plan: Plan, inputs: dict[ir.Value, ir.Value]) -> None:
        """`inputs` has the source's input for each of the target's."""
        self._plan, self._inputs = plan, inputs
        self._source, self._target = plan.source.model, plan.target.model
        self._partner: dict[Origin, Origin] = dict([*inputs.items(), *plan.matching.pairs.items()])
        self._places = Places(plan.source), Places(plan.target)
        layers = plan.target.all_layers()
        unfilled = {node for x in layers if not plan.is_filled(x) for node in x.nodes}
        self._unfilled = downstream(self._target, unfilled.__contains__)
        self.layers = [
            (source, target)
            for target in plan.target.layers
            if (source := plan.matching.pairs.get(target)) and self._is_known(target.result)
            if source.result.graph is self._source.graph
        ]
        """The matched layers that read nothing unfilled."""

    def find(self, sample: Sample) -> list[End]:
        """`sample` is for the source. A partial fill knows that some layers do not fit."""
        ends = [*self._outputs(sample), *self._before_unfilled()]
        return ends if self._plan.recipe.partial else [*ends, *self._before_other_shapes()]

    def agreement(self, sample: Sample) -> float:
        """The share of the layers and ends with equal numbers, in whatever order."""
        inner = [End(source.result, target.result) for source, target in self.layers]
        ends = [*self.find(sample), *inner]
        errors = self._errors(ends, sample, lambda x: np.sort(x, axis=None)) if ends else [1.0]
        return float(np.mean(np.less(errors, _AGREEING)))

    def cut(self, ends: Sequence[End]) -> tuple[Subject, Subject, dict[str, str]]:
        """Both graphs with the same inputs and these outputs, and the matched layers' results."""
        source, target = self._source.clone(), self._target.clone()
        copies = {
            value: copy
            for both in ((self._source, source), (self._target, target))
            for value, copy in zip(*(all_values(model.graph) for model in both), strict=True)
        }
        names = [
            f"{end.target.name}{'*' * [x.target for x in ends[:i]].count(end.target)}"
            for i, end in enumerate(ends)
        ]
        for model, side in (source, "source"), (target, "target"):
            results = [_result(model, copies[getattr(end, side)], end) for end in ends]
            model.graph.outputs.clear()
            model.graph.outputs.extend(results)
            rename(model, dict(zip(results, names, strict=True)))
            remove_unused(model)
        rename(
            target, {copies[own]: copies[other].name or "" for own, other in self._inputs.items()}
        )
        by_source = {other: copies[own] for own, other in self._inputs.items()}
        target.graph.inputs.clear()
        for port in self._source.graph.inputs:
            target.graph.inputs.append(by_source[port])
            metadata.set_perm(by_source[port], metadata.perm(port))
        known = {copies[a.result].name or "": copies[b.result].name or "" for a, b in self.layers}
        return Subject("the source", source), Subject("the filled model", target), known

    def _is_known(self, value: ir.Value) -> bool:
        is_plain = value.graph is self._target.graph and fits_numpy(value)
        return is_plain and value.name not in self._unfilled

    def _outputs(self, sample: Sample) -> Iterator[End]:
        """Each with one of the source's from the same layers: by name, else by its numbers."""
        own, other = self._places
        graph, by_place = self._source.graph, defaultdict(list)
        for output in filter(self._is_known, self._target.graph.outputs):
            majors = other.nearest_majors(other.origins(output))
            by_place[frozenset(self._partner.get(x) for x in majors)].append(output)
        for place, outputs in by_place.items():

            def is_there(value: ir.Value, place: object = place) -> bool:
                return fits_numpy(value) and own.nearest_majors(own.origins(value)) == place

            twins = list(filter(is_there, graph.outputs))
            named = match_by_name(outputs, twins) if len(twins) > 1 else {}
            free = [twin for twin in twins if twin not in named.values()]
            for output in outputs:
                if output in named:
                    yield _around_softmax(named[output], output)
                elif free:
                    ends = [_around_softmax(twin, output, quietly=True) for twin in free]
                    yield _around_softmax(free.pop(self._closest(ends, sample)), output)
                else:  # the target is the first part of the source, or else is wired otherwise
                    inner = [value for node in graph for value in node.outputs if is_there(value)]
                    ends = [End(value, output) for value in inner or graph.outputs]
                    yield ends[self._closest(ends, sample)]

    def _closest(self, ends: Sequence[End], sample: Sample) -> int:
        if len(ends) == 1:
            return 0
        errors = self._errors(ends, sample, np.asarray)
        return int(np.argmin(errors)) if min(errors) < math.inf else len(ends) - 1

    def _errors(
        self, ends: Sequence[End], sample: Sample, view: Callable[[Array], Array]
    ) -> list[float]:
        source, target, _ = self.cut(ends)
        [wanted], [found] = source.run([sample]), target.run([sample])
        return [
            difference(view(as_type(found[name], wanted[name].dtype)), view(wanted[name])).error
            for name in source.outputs
        ]

    def _before_unfilled(self) -> Iterator[End]:
        children = self._places[1].children
        for source, target in self.layers:
            if any(child.result.name in self._unfilled for child in children[target]):
                yield End(source.result, target.result, is_inner=True)

    def _before_other_shapes(self) -> Iterator[End]:
        """A pool with another stride shows only in the size of the dense layer after it."""
        for target, source in self._plan.matching.shape_mismatches.items():
            if target.kind == source.kind == DENSE and self._is_known(target.inputs[0]):
                yield End(source.inputs[0], target.inputs[0], is_inner=True)


def _around_softmax(source: ir.Value, target: ir.Value, *, quietly: bool = False) -> End:
    """A model for training often leaves the last softmax out."""
    logits = _logits(source), _logits(target)
    if (logits[0] is None) == (logits[1] is None):
        return End(source, target)
    if not quietly:
        side = "source" if logits[0] else "target"
        events.warn(f"Only the {side} ends in a softmax, so {target.name} was compared before it.")
    return End(logits[0] or source, logits[1] or target)


def _logits(value: ir.Value) -> ir.Value | None:
    node = upstream_of(value, *RESHAPES).producer()
    return required(node) if node and is_op(node, *_SOFTMAX) else None


def _result(model: ir.Model, value: ir.Value, end: End) -> ir.Value:
    """A tensor of its own, without the axes of size 1 that the other side may lack."""
    b, maker = Builder(model), value.producer()
    with b.layer(metadata.layer_name(maker) if maker else ""):
        if end.is_inner and (order := feature_order(value)) is not None:
            value = b.Gather(value, np.argsort(order), axis=1)
        return b.Identity(value) if rank(end.source) == rank(end.target) else b.Squeeze(value)
