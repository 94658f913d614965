"""Match the layers of two graphs by their place, from the inputs on. Names only break ties."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from irconv.checking.ports import match_ports
from irconv.commands.transplant.layers import Network, WeightLayer

from .pairs import Choices, Matching, Tie, fits
from .places import Origin, Places

Evidence = Callable[[WeightLayer], object]
_ATTENDING = {"query", "key", "value"}
_DEPTHS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 32, 64)


def match_by_place(matching: Matching, source: Network, target: Network, choices: Choices) -> None:
    _Matcher(matching, source, target).run(choices)


class _Matcher:
    def __init__(self, matching: Matching, source: Network, target: Network) -> None:
        self._matching = matching
        self._layers = target.layers
        self._places = dict.fromkeys(source.layers, Places(source))
        self._places |= dict.fromkeys(target.layers, Places(target))
        self._ids: dict[Origin, Hashable] = {}
        """Equal for the two of a pair."""
        inputs = match_ports(target.model.graph.inputs, source.model.graph.inputs)
        for pairs in inputs, matching.pairs, matching.shape_mismatches:
            for in_source, in_target in pairs.items():
                self._join(in_source, in_target)
        self._sources, self._targets = self._by_parent(source), self._by_parent(target)

    def run(self, choices: Choices) -> None:
        for index, target in enumerate(self._layers):
            if target in self._ids:
                continue
            peers = self._peers(target, self._sources)
            fitting = [source for source in peers if fits(source, target)]
            tied = self._note_tie(index, target, fitting)
            if tied and index in choices:
                self._pair(tied[choices[index] % len(tied)], target)
            elif source := self._choose(target, fitting):
                self._pair(source, target)
            else:
                self._step_over(target, peers)
        unmatched = [layer for layer in self._places if layer not in self._ids]
        self._matching.placeless = {
            part
            for layer in unmatched
            if None in self._place(layer)
            for part in (layer, layer.norm)
            if part
        }

    def _note_tie(
        self, index: int, target: WeightLayer, fitting: Sequence[WeightLayer]
    ) -> Sequence[WeightLayer]:
        tied = _narrowed(target, fitting, self._structure())
        if len({(layer.name, *layer.keys) for layer in tied}) < 2:
            return ()
        is_named = len(self._best(target, tied)) == 1
        place = frozenset(origin.name for origin in self._majors(target))
        self._matching.ties.append(Tie(index, target, tied, place, is_named))
        return tied

    def _choose(self, target: WeightLayer, fitting: list[WeightLayer]) -> WeightLayer | None:
        """The best source, unless there are too few and another layer has a better claim to it."""
        while fitting:
            source = self._best(target, fitting)[0]
            rivals = [x for x in self._peers(source, self._targets) if fits(source, x)]
            if len(rivals) <= len(fitting) or target in self._best(source, rivals):
                return source
            fitting.remove(source)
        return None

    def _step_over(self, target: WeightLayer, peers: Sequence[WeightLayer]) -> None:
        """A layer of another size at the same place: what follows may still match."""
        rivals = {x for source in peers for x in self._peers(source, self._targets)} - {target}
        unmatched = [
            source
            for source in peers
            if _sort(source) == _sort(target) and not any(fits(source, x) for x in rivals)
        ]
        if unmatched and (_sort(target) != "minor" or unmatched[0].kind == target.kind):
            self._pair(self._best(target, unmatched)[0], target)
        else:
            self._matching.neighbours[target] = peers

    def _pair(self, source: WeightLayer, target: WeightLayer) -> None:
        self._join(source, target)
        if self._matching.free_sources([source]):
            self._matching.add(source, target)

    def _join(self, first: Origin, second: Origin) -> None:
        self._ids[first] = self._ids[second] = len(self._ids)

    def _by_parent(self, network: Network) -> dict[Origin | None, list[WeightLayer]]:
        found: dict[Origin | None, list[WeightLayer]] = defaultdict(list)
        for layer in network.layers:
            for parent in self._majors(layer) or [None]:
                found[parent].append(layer)
        return found

    def _peers(
        self, layer: WeightLayer, others: dict[Origin | None, list[WeightLayer]]
    ) -> list[WeightLayer]:
        """The other side's free layers that read what this one reads."""
        wanted = self._place(layer)
        if None in wanted:
            return []
        one = next(iter(wanted), None)
        parent = next((x for x in others if x and self._ids.get(x, -1) == one), None)
        found = [x for x in others[parent] if x not in self._ids and self._place(x) == wanted]
        return [x for x in found if len({x.part, layer.part} & _ATTENDING) < 2]

    def _majors(self, layer: WeightLayer) -> frozenset[Origin]:
        """Embeddings are summed in any order, so what a table is added to does not place it."""
        return frozenset() if layer.table else self._places[layer].majors[layer]

    def _place(self, layer: WeightLayer) -> set[Hashable]:
        return {self._ids.get(parent) for parent in self._majors(layer)}

    def _best(self, layer: WeightLayer, candidates: Sequence[WeightLayer]) -> Sequence[WeightLayer]:
        """Narrow them down by ever weaker evidence."""
        hints: list[Evidence] = [
            lambda x: x.norm is None,
            lambda x: x.name.replace("/", "_").replace(".", "_"),
            self._outputs_reached,
        ]
        return _narrowed(layer, candidates, [*self._structure(), *hints])

    def _structure(self) -> Iterator[Evidence]:
        def signature(depth: int, fine: bool) -> Evidence:
            return lambda x: self._places[x].signature(x, depth, self._ids, fine=fine)

        yield lambda x: x.part
        yield lambda x: {self._ids.get(parent) for parent in self._places[x].parents[x]}
        yield from (signature(depth, fine) for fine in (False, True) for depth in _DEPTHS)

    def _outputs_reached(self, layer: WeightLayer) -> set[int]:
        places, reached = self._places[layer], [layer]
        for each in reached:
            reached += [child for child in places.children[each] if child not in reached]
        return {i for i, origins in enumerate(places.outputs) if origins.keys() & set(reached)}


def _narrowed(
    layer: WeightLayer, candidates: Sequence[WeightLayer], evidence: Iterable[Evidence]
) -> Sequence[WeightLayer]:
    for describe in evidence:
        if len(candidates) < 2:
            break
        wanted = describe(layer)
        candidates = [x for x in candidates if describe(x) == wanted] or candidates
    return candidates


def _sort(layer: WeightLayer) -> str:
    return "table" if layer.table else "major" if layer.is_major else "minor"
