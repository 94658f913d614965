"""Match whole names. Either may have a prefix that the other lacks."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from irconv.commands.transplant.layers import Network, WeightLayer

from .pairs import AmbiguousError, Matching

Parts = tuple[str, ...]


def match_by_name(matching: Matching, sources: Mapping[WeightLayer, str], target: Network) -> None:
    """Equal names first; then `models.0.conv1` with `conv1`; then without each side's prefix."""
    targets = {layer: layer.name for layer in target.all_layers()}
    source_names, target_names = _split(sources), _split(targets)
    for first, second, whole in (
        (source_names, target_names, True),
        (source_names, target_names, False),
        (_without_prefix(source_names), _without_prefix(target_names), True),
        (_without_prefix(source_names), _without_prefix(target_names), False),
    ):
        free_sources = {layer: first[layer] for layer in matching.free_sources(first)}
        free_targets = {layer: second[layer] for layer in matching.free_targets(second)}
        _settle(matching, _candidates(free_sources, free_targets, whole=whole))


def _split(names: Mapping[WeightLayer, str]) -> dict[WeightLayer, Parts]:
    return {layer: tuple(re.split(r"[./]", name)) for layer, name in names.items()}


def _without_prefix(names: Mapping[WeightLayer, Parts]) -> Mapping[WeightLayer, Parts]:
    """A name alone shows no prefix, and `features.0` and `classifier.0` are not both `0`."""
    while len(set(names.values())) > 1 and all(len(parts) > 1 for parts in names.values()):
        if len({parts[0] for parts in names.values()}) > 1:
            break
        names = {layer: parts[1:] for layer, parts in names.items()}
    return names


def _endings(parts: Parts, *, whole: bool) -> list[str]:
    """Keras allows no dots in a name, so `layer1_0_conv1` is `layer1.0.conv1`."""
    return ["_".join(parts[start:]) for start in range(1 if whole else len(parts))]


def _candidates(
    sources: Mapping[WeightLayer, Parts], targets: Mapping[WeightLayer, Parts], *, whole: bool
) -> dict[WeightLayer, list[WeightLayer]]:
    by_name, by_ending = defaultdict(list), defaultdict(list)
    for layer, parts in sources.items():
        by_name["_".join(parts)].append(layer)
        for ending in _endings(parts, whole=whole):
            by_ending[ending].append(layer)
    found = {}
    for target, parts in targets.items():
        endings = _endings(parts, whole=whole)
        named = [*by_ending[endings[0]], *(x for ending in endings[1:] for x in by_name[ending])]
        # A layer and its norm may go by one name.
        if alike := [layer for layer in named if layer.is_major == target.is_major]:
            found[target] = alike
    return found


def _settle(matching: Matching, candidates: Mapping[WeightLayer, list[WeightLayer]]) -> None:
    claims: dict[WeightLayer, list[WeightLayer]] = defaultdict(list)
    for target, sources in candidates.items():
        if _are_several(sources):
            raise AmbiguousError(f"The source of {target}", sources)
        claims[sources[0]].append(target)
    for source, targets in claims.items():
        if _are_several(targets):
            raise AmbiguousError(f"The place of {source}", targets)
        for target in targets:
            matching.add(source, target)


def _are_several(layers: Iterable[WeightLayer]) -> bool:
    """A layer that is called twice is one."""
    return len({(layer.name, *layer.keys) for layer in layers}) > 1
