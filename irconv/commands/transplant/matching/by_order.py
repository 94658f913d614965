"""Match the groups of an unnamed list with the target's layers, in order and by shape."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import onnx_ir as ir

from irconv.commands.transplant.layers import Network, WeightLayer
from irconv.graph.read import reads

from .pairs import AmbiguousError, Matching, fits


def match_by_order(
    matching: Matching, source: Network, target: Network, *, is_stated: bool
) -> None:
    """`is_stated`: a recipe describes the list, and so vouches for the target's order."""
    once = {tuple(layer.keys): layer for layer in reversed(target.layers)}
    listed = [layer for layer in target.layers if once[tuple(layer.keys)] is layer]
    sources = [layer for layer in matching.free_sources(source.layers) if layer.is_major]
    targets = [layer for layer in matching.free_targets(listed) if layer.is_major]
    if not target.is_ordered:
        _match_by_shape(matching, sources, targets)
        return
    pairs = list(zip(sources, targets, strict=False))
    if len(sources) != len(targets):  # after a mismatch, nothing says that the two are in step
        fitting = len(list(itertools.takewhile(lambda pair: fits(*pair), pairs)))
        pairs = pairs[: fitting + 1]
    if not is_stated:
        _refuse_shifts(sources, targets)
        if target.has_graph:
            _refuse_parallels(target, [pair for pair in pairs if fits(*pair)])
    for pair in pairs:
        matching.add(*pair)


def _match_by_shape(
    matching: Matching, sources: Sequence[WeightLayer], targets: Sequence[WeightLayer]
) -> None:
    for source in sources:
        places = [target for target in targets if fits(source, target)]
        if len(places) > 1:
            raise AmbiguousError(f"The target has no order, so the place of {source}", places)
        for place in places:
            if place in matching.pairs:
                raise AmbiguousError(f"The source of {place}", [matching.pairs[place], source])
            matching.add(source, place)


def _refuse_shifts(sources: Sequence[WeightLayer], targets: Sequence[WeightLayer]) -> None:
    """The shorter side may fit the longer one at several places."""
    if not sources or not targets:
        return
    surplus = len(targets) - len(sources)
    starts = [(0, n) if surplus > 0 else (n, 0) for n in range(abs(surplus) + 1)]
    fitting = [(i, j) for i, j in starts if all(map(fits, sources[i:], targets[j:]))]
    if len(fitting) > 1:
        options = (f"{sources[i]} into {targets[j].name}" for i, j in fitting)
        raise AmbiguousError("Where the list begins", options)


def _refuse_parallels(target: Network, pairs: Sequence[tuple[WeightLayer, WeightLayer]]) -> None:
    """Of two layers side by side, either may have been listed first."""
    bits = {layer.node: 1 << index for index, (_, layer) in enumerate(pairs)}
    before: dict[ir.Value, int] = {}
    for node in target.model.graph.all_nodes():
        seen = bits.get(node, 0)
        for value in reads(node):
            seen |= before.get(value, 0)
        before.update(dict.fromkeys(node.outputs, seen))
    for (source, first), (_, second) in itertools.combinations(pairs, 2):
        if fits(source, second) and not before[second.node.outputs[0]] & bits[first.node]:
            raise AmbiguousError(f"The place of {source}", [first, second])
