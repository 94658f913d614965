"""Where two sides agree on the samples: what that has shown, and what is left to compare."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Sequence

import onnx_ir as ir

from irconv.checking.coverage.parts import Part, branch, parts_of, possible_bodies, stored_behind
from irconv.checking.coverage.probes import Probe, Prober
from irconv.checking.coverage.reach import Walk, everything, reach_of
from irconv.checking.coverage.structure import Structure, Twins
from irconv.checking.coverage.weights import Damage, Weights, damage
from irconv.checking.decisions import conditions, is_selection, threshold_of
from irconv.checking.measures import Measure
from irconv.checking.pair import Pair
from irconv.checking.subject import Access, Sample, is_float
from irconv.graph.dataflow import upstream
from irconv.graph.read import is_op, is_stored, required, subgraphs

_LOOKING_UP = ("Gather", "GatherElements", "GatherND", "Slice")
_WITH_EPSILON = (
    *("GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"),
    *("Div", "Log", "Reciprocal", "Sqrt"),
)


class Survey:
    def __init__(self, pair: Pair, samples: Sequence[Sample], compared: Collection[str]) -> None:
        """The first sample gives synthetic tensors their sizes."""
        self._pair = pair = pair.opened()
        self._samples, self._weights = samples, Weights()
        self._prober = Prober(pair, samples[0])
        self._all = everything(pair.graph.model)
        self._segments = {
            end: upstream([pair.values[end]], self._prober.cuts).nodes for end in self._prober.ends
        }
        self._unequal = self._compare_structure()
        """For each segment that is not the same on both sides: its weights, if only they differ."""
        self._differing = self._nodes(self._unequal)
        is_known = pair.other.shows_graph and _opset(pair.graph.model) == _opset(pair.other.model)
        self._same = self._nodes(self._segments) - self._differing if is_known else set()

        self._reached = self._all
        if not (pair.other.is_graph and self._same.issuperset(self._all.nodes)):
            known = [*compared, *(pair.agreeing if pair.is_loose else ())]
            self._reached = reach_of(pair.graph, samples).influencing(known)
        self.parts = self._all.parts()
        self.missed = self._missed()

    def _compare_structure(self) -> dict[str, list[Twins] | None]:
        pair = self._pair
        if not pair.other.shows_graph:
            return {}
        structure = Structure(
            self._prober.cuts | self._prober.inputs.keys(), self._weights.are_equal
        )
        found = {
            end: structure.differences(pair.values[end], pair.other.values[end])
            for end in self._segments
        }
        return {end: each for end, each in found.items() if each != []}

    def _nodes(self, ends: Iterable[str]) -> set[ir.Node]:
        return {inner for end in ends for node in self._segments[end] for inner in _within(node)}

    def _missed(self) -> set[Part]:
        """A layer needs all its nodes to be reached, and a weight one of its readers."""
        reached = set(self._reached.bodies)
        bodies = [x for x in self._all.bodies if x not in reached and x[0] not in self._same]
        is_seen = {x: x in self._reached.nodes or x in self._same for x in self._all.nodes}
        read = {x for x in parts_of(filter(is_seen.get, is_seen)) if x.kind == "weight"}
        return Walk({x: None for x in is_seen if not is_seen[x]}, bodies).parts().keys() - read

    def credit(self, probe: Probe, inner: Survey) -> None:
        """Count what a probe has reached."""
        self.missed -= {*probe.branches, *(inner.parts.keys() - inner.missed)}

    def damaged_weight(self, measure: Measure) -> Damage | None:
        """A difference that the samples could not show, and that nothing else makes up for."""
        pair, model = self._pair, self._pair.graph.model
        is_artifact = pair.other is pair.candidate and not pair.other.is_graph
        looking_up = (node for node in self._all.nodes if is_op(node, *_LOOKING_UP))
        tables = {table: x for x in looking_up if (table := stored_behind(required(x)))}
        found: list[Damage] = []
        if others := pair.other.weights():
            stored = filter(is_stored, model.graph.initializers.values())
            equal, found = self._weights.compare(stored if is_artifact else tables, others.items())
            self.missed -= {Part("weight", value.name or "") for value in equal}
            # Samples read few rows of a table, so only this comparison covers one.
            left = (x.name or "" for x in tables.keys() - equal if tables[x] not in self._same)
            self.missed |= self.parts.keys() & {Part("weight", name) for name in left}
        if not is_artifact:
            found = [each for each in found if self._goes_unnoticed(tables[each.weight])]
        for twins in self._unequal.values() if pair.is_loose else ():
            match twins:
                case [(own, other)] if other.const_value and (x := damage(own, other.const_value)):
                    found.append(x)
        is_exact = is_artifact and not measure.is_strict
        return next((x for x in found if is_exact or x.error > x.tolerance(measure)), None)

    def _goes_unnoticed(self, node: ir.Node) -> bool:
        """Whether the first paired results agree. Else a later layer undoes the difference."""
        pending, seen = list(node.outputs), set[ir.Value]()
        while pending:
            if (value := pending.pop()).name not in self._pair.shared:
                results = {x for reader in value.consumers() for x in reader.outputs} - seen
                pending += results
                seen |= results
            elif value.name not in self._pair.agreeing:
                return False
        return node.graph is self._pair.graph.model.graph

    def probes(self, decided: Collection[str]) -> Iterator[Probe]:
        """`decided` has the results of the decisions that are being tested already."""
        pair, prober = self._pair, self._prober
        if min(pair.graph.access, pair.other.access) < Access.ANY_GRAPH:
            return
        nodes = [node for node in pair.graph.model.graph if node in self._all.nodes]
        for is_true, key in (True, "then_branch"), (False, "else_branch"):
            branching = [node for node in nodes if is_op(node, "If") and self._needs(node, key)]
            yield from prober.of_branches(branching, is_true)
        decisions = (x for x in nodes if prober.is_decision(x) and x.outputs[0].name not in decided)
        yield from prober.of_decisions([x for x in decisions if self._is_doubtful(x)])
        limits = (x for x in conditions(pair.graph.model) if _has_integer_limit(x))
        yield from prober.of_limits([x for x in limits if self._is_doubtful(x)])
        yield from prober.of_layers(self._layers_to_probe(nodes))
        if self._is_foreign and any(is_op(node, *_WITH_EPSILON) for node in self._differing):
            yield from prober.of_faint_inputs()

    def _is_unreached(self, node: ir.Node) -> bool:
        """An artifact's runtime may be wrong even where its graph is right."""
        is_proven = node in self._same and self._pair.other.is_graph
        return node in self._all.nodes and node not in self._reached.nodes and not is_proven

    def _is_doubtful(self, node: ir.Node) -> bool:
        return (
            not self._pair.other.shows_graph or node in self._differing or self._is_unreached(node)
        )

    def _needs(self, node: ir.Node, key: str) -> bool:
        body = node.attributes[key].as_graph()
        if body not in possible_bodies(node):
            return False
        is_untaken = branch(node, body) in self.missed
        inner = list(body.all_nodes())
        has_limit = any(threshold_of(x) or is_selection(x) or is_op(x, "If") for x in inner)
        return (
            is_untaken
            or (node in self._differing and self._is_foreign)
            or (has_limit and self._is_doubtful(node))
            or any(map(self._is_unreached, inner))
        )

    @functools.cached_property
    def _is_foreign(self) -> bool:
        """Whether the graphs should be alike. Between a conversion's own, most segments differ."""
        pair = self._pair
        return pair.is_loose or (pair.other is pair.candidate and not pair.other.is_graph)

    def _layers_to_probe(self, nodes: Sequence[ir.Node]) -> list[str]:
        pair, ends = self._pair, set[str | None]()
        floats = [node for node in nodes if is_float(node.outputs[0])]
        wanted = set(filter(self._is_unreached, floats))
        if self._reached is not self._all:
            reach = reach_of(pair.graph, self._samples)
            narrow = {node for node in floats if node not in self._same and reach.is_narrow(node)}
            own = {x for x in narrow if not pair.is_loose and x.outputs[0].name in pair.shared}
            ends, wanted = {node.outputs[0].name for node in own}, wanted | (narrow - own)
        for end, segment in self._segments.items():
            if (end in self._unequal and self._is_foreign) or not wanted.isdisjoint(segment):
                ends.add(end)

        def is_cheap(end: str) -> bool:
            """Noise lets half of all boxes pass, and generated code may take each in turn."""
            selects = any(map(is_selection, upstream([pair.values[end]], self._prober.cuts).nodes))
            return not selects or (end in self._unequal and self._is_foreign)

        return [name for name in pair.shared if name in ends and is_cheap(name)]


def _within(node: ir.Node) -> Iterator[ir.Node]:
    yield node
    for body in subgraphs(node):
        yield from body.all_nodes()


def _has_integer_limit(node: ir.Node) -> bool:
    return bool((found := threshold_of(node)) and (kind := found[0].dtype) and kind.is_integer())


def _opset(model: ir.Model) -> int | None:
    return model.opset_imports.get("")
