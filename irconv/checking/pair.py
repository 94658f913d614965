"""Two sides whose inner tensors go by the same names, run whole or a segment at a time."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.measures import Difference, Measure
from irconv.checking.segments import Segment, cut, layer_results, without_sizes
from irconv.checking.subject import (
    Recording,
    Sample,
    Subject,
    Tensors,
    as_type,
    in_own_layout,
    is_float,
)
from irconv.graph import metadata
from irconv.graph.dataflow import upstream
from irconv.graph.moves import MOVES
from irconv.graph.read import Array, is_op, is_used, reads

_NUMBERED = re.compile(r"val_\d+")


@dataclasses.dataclass
class Trial:
    """What a graph computed on a sample, beside what was observed on the other side."""

    graph: Subject
    sample: Sample
    computed: Tensors
    observed: Tensors
    is_reference: bool
    """Whether the graph stands for the reference, rather than for the candidate."""

    def of(self, graph: Subject) -> Trial:
        return dataclasses.replace(self, graph=graph)

    def reversed(self, graph: Subject) -> Trial:
        """From the other side, for which `graph` stands."""
        return Trial(graph, self.sample, self.observed, self.computed, not self.is_reference)

    def difference(self, name: str, measure: Measure) -> Difference:
        tensors = self.observed[name], self.computed[name]
        return measure.difference(name, *(tensors if self.is_reference else tensors[::-1]))

    def faults(self, names: Iterable[str], measure: Measure) -> dict[str, Difference]:
        found = {name: self.difference(name, measure) for name in names}
        return {name: each for name, each in found.items() if measure.is_fault(name, each)}


class Pair:
    """One side is the `graph`, which checks may cut and alter. The `other` is only observed."""

    def __init__(
        self, reference: Subject, candidate: Subject, agreeing: Collection[str] | None = None
    ) -> None:
        """`agreeing` is for two models that were paired by their numbers."""
        self.reference, self.candidate = reference, candidate
        self.is_loose = agreeing is not None
        """Whether the two may hold an inner tensor in another type, or with other axes."""
        self.graph = max(reference, candidate, key=_how_open)
        self.other = candidate if self.graph is reference else reference
        self.values = {port.name or "": port for port in self.graph.model.graph.outputs}
        self.values |= self.graph.values
        self.shared = {
            name: value
            for name, value in self.graph.values.items()
            if name in self.other.values and self._is_same(value, self.other.values[name])
        }
        """The inner tensors that mean the same on both sides, in the order of computing."""
        self.agreeing = self.shared.keys() & (self.shared if agreeing is None else agreeing)
        """Those that have one type and shape too, and the same numbers unless there is a fault."""
        results = set(layer_results(self.graph.model))
        self.layers = [
            name
            for name, value in self.shared.items()
            if name in results or (is_float(value) and self._stands_for_its_layer(value))
        ]
        """Those of them at which it is worth cutting."""

    def opened(self) -> Pair:
        """With the other side's own graph, where it has one."""
        if (other := self.other.read_back()) is self.other:
            return self
        return Pair(self.graph, other) if self.graph is self.reference else Pair(other, self.graph)

    def _stands_for_its_layer(self, value: ir.Value) -> bool:
        """A framework may show a layer's result only once it has been transposed or reshaped."""
        node = value.producer()
        unarranged = node.inputs[0] if node and is_op(node, *MOVES) else None
        return bool(unarranged and unarranged.producer() and unarranged.name not in self.shared)

    def _is_same(self, first: ir.Value, second: ir.Value) -> bool:
        """A pass may give a numbered name out again."""
        is_reused = _NUMBERED.fullmatch(first.name or "") and _maker(first) != _maker(second)
        return self.is_loose or (first.dtype == second.dtype and not is_reused)

    def trace(self, sample: Sample, names: Collection[str]) -> Trial:
        """Run both sides anew, so that all random numbers of each are from one run."""
        computed, observed = (side.open(names)(sample) for side in (self.graph, self.other))
        return self.trial(sample, computed, observed)

    def trial(self, sample: Sample, computed: Tensors, observed: Tensors) -> Trial:
        if self.is_loose:
            inner = observed.keys() & computed.keys() - set(self.reference.outputs)
            observed = observed | {name: _like(observed[name], computed[name]) for name in inner}
        return Trial(self.graph, sample, computed, observed, self.graph is self.reference)

    def starts(self, ends: Iterable[str], cuts: Collection[str]) -> list[str]:
        """The nearest of `cuts` before each of `ends`."""
        return sorted(upstream((self.values[name] for name in ends), set(cuts), reads).starts)

    def isolate(self, whole: Trial, ends: Sequence[str], starts: Sequence[str]) -> Trial:
        """Compute `ends` again, from the other side's `starts`. No error is handed on there."""
        graph = Subject(self.graph.label, without_sizes(cut(self.graph.model, ends, starts)))
        given = [whole.observed[name] for name in starts]
        inputs = [*self.graph.prepare(whole.sample.inputs), *given]
        sample = dataclasses.replace(whole.sample, inputs=inputs)
        return Trial(graph, sample, graph.run([sample])[0], whole.observed, whole.is_reference)

    def segment(self, whole: Trial, ends: Sequence[str], starts: Sequence[str]) -> Segment:
        """What `isolate` runs, without the inputs that it does not read."""
        model = cut(self.graph.model, ends, starts)
        ports = model.graph.inputs
        arrays = [*self.graph.prepare(whole.sample.inputs), *(whole.observed[x] for x in starts)]
        read = {port: x for port, x in zip(ports, arrays, strict=True) if is_used(port)}
        ports.clear()
        ports.extend(read)
        inputs = {port.name or "": in_own_layout(port, x) for port, x in read.items()}
        results = {name: in_own_layout(self.values[name], whole.observed[name]) for name in ends}
        return Segment(model, inputs, results, whole.is_reference)

    def layer_names(self, name: str) -> tuple[str, str]:
        """The layer that computes a tensor, in the reference and in the candidate."""
        values = (
            side.values.get(name, self.values[name]) for side in (self.reference, self.candidate)
        )
        first, second = (metadata.layer_name(n) if (n := v.producer()) else name for v in values)
        return first, second


Pairing = Callable[[Subject, Subject, Sample], Pair]
"""Finds the inner tensors that a reference and a candidate share."""


def by_name(reference: Subject, candidate: Subject, sample: Sample) -> Pair:
    """For two forms of one model: a pass keeps a name only while it holds the same numbers."""
    return Pair(reference, candidate)


def _how_open(side: Subject) -> tuple[bool, bool, bool]:
    return side.is_graph, not isinstance(side, Recording), side.has_layers


def _maker(value: ir.Value) -> tuple[str, str | None]:
    node = value.producer()
    assert node is not None
    return node.op_type, node.metadata_props.get(metadata.LAYER)


def _like(array: Array, model: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array
    return as_type(array.reshape(model.shape) if array.size == model.size else array, model.dtype)
