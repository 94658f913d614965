"""Cut the same segments out of both sides, and give them inputs that are made up for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from irconv.checking.coverage import inner
from irconv.checking.coverage.parts import Part, branch
from irconv.checking.coverage.reach import Observed, bends_of, observe
from irconv.checking.decisions import is_random, is_selection, is_step, threshold_of
from irconv.checking.measures import default_tolerance
from irconv.checking.noise import HEADROOM, nudge_noise
from irconv.checking.pair import Pair
from irconv.checking.segments import cut, given_name, in_batches
from irconv.checking.subject import (
    Sample,
    Subject,
    in_own_layout,
    in_source_layout,
    is_float,
    sample_type,
)
from irconv.graph.dataflow import downstream, upstream
from irconv.graph.dims import set_dims
from irconv.graph.edit import inline_branch, remove_unused
from irconv.graph.read import Array, attr, is_op, is_used, reads, required
from irconv.limits import LimitError
from irconv.runtime.sessions import CannotRunError
from irconv.wording import some_of

_FAINT = (1e-2, 1e-4)
_MOST_SAMPLES = 9
_MOST_SPLITS = 12
"""How often segments that do not run together are tried in halves."""

Item = TypeVar("Item")
Made = Mapping[str, Sequence[Array]]
"""For each tensor, in its own layout, the values that it takes in turn."""


@dataclass
class Probe:
    """Two small models, to be compared as the whole ones were."""

    reference: Subject
    candidate: Subject
    samples: Sequence[Sample]
    decided: list[str] = field(default_factory=list)
    """The results of the decisions that it tests."""
    branches: list[Part] = field(default_factory=list)
    """Those that it takes."""


class Prober:
    def __init__(self, pair: Pair, sample: Sample) -> None:
        self._pair, self._sample, self._splits = pair, sample, 0
        graph = pair.graph.model.graph
        own, other = (side.prepare(sample.inputs) for side in (pair.graph, pair.other))
        self.inputs = {
            port.name or "": x
            for port, x, twin in zip(graph.inputs, own, other, strict=True)
            if x is twin or np.array_equal(x, twin)
        }
        """Those that both sides take alike, which an edited one is not."""
        arrays = zip(graph.inputs, own, strict=True)
        data = [port for port, x in arrays if is_float(port) and len(np.unique(x.flat[:64])) > 2]
        self._continuous, unbounded = inner.continuous_and_unbounded(pair.graph.model, data)
        self._values = pair.values | {port.name or "": port for port in graph.inputs}
        self._agreeing = pair.agreeing | self.inputs.keys()
        self._observed: dict[str, Observed] = {}
        self.cuts = unbounded & pair.agreeing
        """Where segments may begin."""
        self._stops = self.cuts | pair.agreeing.intersection(pair.graph.outputs)
        operands = (x.name for node in graph if self.is_decision(node) for x in _decided(node))
        wanted = self._stops | pair.agreeing.intersection(operands)
        self.ends = [name for name in pair.shared if name in wanted]
        """Where they may end."""

    def is_decision(self, node: ir.Node) -> bool:
        """Whether it holds a limit that samples are unlikely to come near."""
        if is_op(node, "NonMaxSuppression"):
            return True
        return bool((found := threshold_of(node)) and found[0].name in self._continuous)

    def of_layers(self, ends: Sequence[str]) -> Iterator[Probe]:
        """The segments before these tensors, on activations of the usual size and larger ones."""

        def excite(some: Sequence[str]) -> Probe:
            starts = self._starts(some, self.cuts)
            nodes = upstream((self._values[name] for name in some), set(starts)).nodes
            bends = [bend for node in nodes for bend in bends_of(node)]
            seen = enumerate(self._observe(starts).items())
            return self._probe(some, {n: inner.activations(x, bends, i) for i, (n, x) in seen})

        for batch in in_batches(self._pair.graph, ends, [self._sample] * 4):
            yield from self._runnable(batch, excite)

    def of_faint_inputs(self) -> Iterator[Probe]:
        """The whole model on near silence, where an epsilon tells."""
        names = [name for name in self.inputs if name in self._continuous]
        arrays = {name: in_own_layout(self._values[name], self.inputs[name]) for name in names}
        made = {name: [x * factor for factor in _FAINT] for name, x in arrays.items()}
        ends = [name for name in self._pair.graph.outputs if name in self._agreeing]
        yield from self._runnable(
            [ends] if made and ends else [], lambda _: self._probe(ends, made)
        )

    def of_decisions(self, nodes: Sequence[ir.Node]) -> Iterator[Probe]:
        """A decision that follows another is left to the check of that one's probe.

        One that follows random numbers is left to the samples: no segment after it has an end.
        """
        chosen, followers = [], set[ir.Node]()
        drawn = downstream(self._pair.graph.model, is_random)
        for node in (node for node in nodes if node.outputs[0].name not in drawn):
            if node not in followers and {x.name for x in _decided(node)} <= self._agreeing:
                chosen.append(node)
                followers |= self._after([node])[0]
        yield from self._runnable(chosen, self._decide)

    def of_limits(self, nodes: Sequence[ir.Node]) -> Iterator[Probe]:
        """Comparisons of a size or a setting with an integer, each by itself."""

        def straddle(some: Sequence[ir.Node]) -> Probe | None:
            made: dict[str, list[Array]] = defaultdict(list)
            limits = [(x.name or "", int(n)) for x, n in filter(None, map(threshold_of, some))]
            seen = self._observe(name for name, _ in limits)
            for name, limit in limits:
                numbers = range(max(limit - 1, 0), limit + 2)
                made[name] += [np.full(seen[name].shape, number) for number in numbers]
            ends = [node.outputs[0].name or "" for node in some]
            is_alike = made.keys() == set(self._starts(ends, made.keys()))
            return self._probe(ends, made) if is_alike and all(made.values()) else None

        def is_shared(node: ir.Node) -> bool:
            return all(x.name in self._agreeing for x in (*_decided(node), *node.outputs))

        yield from self._runnable(list(filter(is_shared, nodes)), straddle)

    def of_branches(self, nodes: Sequence[ir.Node], is_true: bool) -> Iterator[Probe]:
        """These Ifs, forced to one side."""

        def force(some: Sequence[ir.Node]) -> Probe | None:
            seen = self._observe(required(node).name or "" for node in some)
            made = {name: [np.full(x.shape, is_true)] for name, x in seen.items()}
            if probe := self._following(some, made, is_true):
                key = "then_branch" if is_true else "else_branch"
                probe.branches += [branch(node, attr(node, key)) for node in some]
            return probe

        yield from self._runnable([x for x in nodes if required(x).name in self._agreeing], force)

    def _decide(self, nodes: Sequence[ir.Node]) -> Probe | None:
        made: dict[str, list[Array]] = defaultdict(list)
        seen = self._observe(x.name or "" for node in nodes for x in _decided(node))
        if any(each.span.is_empty for each in seen.values()):
            return None
        for node in nodes:
            names = [value.name or "" for value in _decided(node)]
            if found := threshold_of(node):
                made[names[0]] += inner.around(seen[names[0]], found[1])
                continue
            for scene in inner.detections(node, seen[names[0]], seen[names[1]]):
                for name, array in zip(names, scene, strict=True):
                    made[name].append(array)
        if probe := self._following(nodes, made):
            probe.decided += [node.outputs[0].name or "" for node in nodes]
        return probe

    def _following(
        self, nodes: Sequence[ir.Node], made: Made, forced: bool | None = None
    ) -> Probe | None:
        """These nodes and what follows them. All else that this reads is as on the sample."""
        followers, ends = self._after(nodes)
        within = {value.name for node in followers for value in node.outputs}
        starts = self._starts(ends, (self.cuts - within) | made.keys())
        if not made.keys() <= set(starts):
            return None
        others = [name for name in starts if name not in made]
        [real] = self._pair.graph.run([self._sample], others)
        usual = {name: [in_own_layout(self._values[name], real[name])] for name in others}
        return self._probe(ends, {**made, **usual}, forced, told=list(made))

    def _after(self, nodes: Iterable[ir.Node]) -> tuple[set[ir.Node], list[str]]:
        """The nodes up to the next ends, and those. After a selection, no tensor keeps its size."""
        followers, ends = set(nodes), list[str]()
        unfinished, resized = set[ir.Value](), set[ir.Value]()
        for node in self._pair.graph.model.graph:
            if node not in followers and unfinished.isdisjoint(reads(node)):
                continue
            followers.add(node)
            if is_selection(node) or not resized.isdisjoint(reads(node)):
                resized.update(node.outputs)
            for value in node.outputs:
                is_end = value.name in self._stops
                if is_end and (value not in resized or value.is_graph_output()):
                    ends.append(value.name or "")
                if not is_end or value in resized:
                    unfinished.add(value)
        return followers, ends

    def _starts(self, ends: Sequence[str], cuts: Collection[str]) -> list[str]:
        """The nearest cuts that both sides compute each end from."""
        own, other = self._values, self._pair.other.values
        while lone := {
            start
            for end in (ends if self._pair.other.shows_graph else ())
            for start in upstream([own[end]], cuts).starts ^ upstream([other[end]], cuts).starts
        }:
            cuts = set(cuts) - lone
        return sorted(upstream((own[name] for name in ends), cuts, reads).starts)

    def _observe(self, names: Iterable[str]) -> dict[str, Observed]:
        wanted = list(names)
        self._observed |= observe(self._pair.graph, set(wanted) - set(self._observed), self._sample)
        return {name: self._observed[name] for name in wanted}

    def _probe(
        self, ends: Sequence[str], made: Made, forced: bool | None = None, told: Sequence[str] = ()
    ) -> Probe:
        sides, count = (self._pair.reference, self._pair.candidate), len(self._sample.inputs)
        models = [cut(side.model, ends, list(made)) for side in sides]
        for model in models:
            ranks = {given_name(name): arrays[0].ndim for name, arrays in made.items()}
            for port in (x for x in model.graph.inputs if x.shape is None and x.name in ranks):
                set_dims(port, [None] * ranks[port.name or ""])
            if forced is not None:
                _force(model, [given_name(name) for name in told], forced)
        ports = zip(*(model.graph.inputs for model in models), strict=True)
        used = [index for index, twins in enumerate(ports) if any(map(is_used, twins))]
        subjects = (_piece(*each, count, used) for each in zip(sides, models, strict=True))

        words = f"synthetic values of {some_of(told or made)}" if made else self._sample.description
        samples = []
        for turn in range(min(max(map(len, made.values()), default=1), _MOST_SAMPLES)):
            given = (self._fitted(name, x[turn % len(x)]) for name, x in made.items())
            samples.append(Sample([*self._sample.inputs, *given], words))
        return Probe(next(subjects), next(subjects), samples)

    def _fitted(self, name: str, array: Array) -> Array:
        value = self._values[name]
        return in_source_layout(value, np.asarray(array, sample_type(value)))

    def _runnable(
        self, items: Sequence[Item], build: Callable[[Sequence[Item]], Probe | None]
    ) -> Iterator[Probe]:
        """As few probes as can be, with the samples on which the graph gives numbers."""
        probe, usable = None, []
        with suppress(CannotRunError):
            if items and (probe := build(items)):
                is_reference = self._pair.graph is self._pair.reference
                usable = _usable(
                    probe.reference if is_reference else probe.candidate, probe.samples
                )
        is_whole = probe is not None and len(usable) == len(probe.samples)
        if not is_whole and len(items) > 1 and self._splits < _MOST_SPLITS:
            self._splits += 1
            yield from self._runnable(items[: len(items) // 2], build)
            yield from self._runnable(items[len(items) // 2 :], build)
        elif probe and usable:
            probe.samples = usable
            yield probe


def _decided(node: ir.Node) -> list[ir.Value]:
    found = threshold_of(node)
    return [found[0]] if found else [required(node, 0), required(node, 1)]


def _force(model: ir.Model, conditions: Collection[str], is_true: bool) -> None:
    """The branches' nodes join the main graph, where checks can see and cut them."""
    for node in model.graph:
        if is_op(node, "If") and required(node).name in conditions:
            inline_branch(model, node, is_true)
    remove_unused(model)


def _piece(side: Subject, model: ir.Model, count: int, used: Sequence[int]) -> Subject:
    """A sample has the whole's `count` inputs, then the synthetic ones. Only `used` are read."""

    def prepare(inputs: Sequence[Array]) -> list[Array]:
        arrays = [*side.prepare(inputs[:count]), *inputs[count:]]
        return [arrays[index] for index in used]

    ports = [model.graph.inputs[index] for index in used]
    model.graph.inputs.clear()
    model.graph.inputs.extend(ports)
    load = None if side.is_graph else side.load
    return Subject(side.label, model, load, prepare=prepare, access=side.access)


def _usable(graph: Subject, samples: Sequence[Sample]) -> list[Sample]:
    """Frameworks differ in what they make of NaN, and in where they overflow.

    A loop that feeds its own decisions back may be chaotic on synthetic values.
    """
    run, usable, main = graph.open(), [], graph.model.graph
    looped = downstream(graph.model, lambda node: is_step(node) and node.graph is not main)
    looped &= set(graph.outputs) & downstream(graph.model, lambda node: is_op(node, "Loop", "Scan"))
    steady = default_tolerance(graph.model) / HEADROOM
    for sample in samples:
        with suppress(CannotRunError, LimitError):
            results = run(sample)
            floats = (x for x in results.values() if isinstance(x, np.ndarray))
            is_finite = all((x < np.inf).all() for x in floats if x.dtype.kind == "f")
            if results and is_finite and nudge_noise(run, sample, looped, results) <= steady:
                graph.remember(sample, results)
                usable.append(sample)
    return usable
