"""Which of the ways in which a file may arrange its weights' axes is the source's."""

from __future__ import annotations

from collections.abc import Iterable

from irconv.commands.transplant.layers import Network, WeightLayer
from irconv.commands.transplant.matching import match
from irconv.commands.transplant.matching.pairs import AmbiguousError, Choices, Matching
from irconv.commands.transplant.recipe import Recipe
from irconv.commands.transplant.source import Source
from irconv.errors import InputError
from irconv.weight_formats import Convention


def sole_network(source: Source) -> Network:
    """With no target to fit, the file or the recipe must tell."""
    found = list(source.networks())
    layers = [layer for _, network in found for layer in network.layers]
    _require_one_arrangement([convention for convention, _ in found], layers)
    return found[0][1]


def best_match(
    source: Source, target: Network, recipe: Recipe, choices: Choices
) -> tuple[Network, Matching]:
    """Where a file does not say how its weights lie, the way in which most of them fit."""
    tried: list[tuple[Convention | None, Network, Matching]] = []
    doubts: list[AmbiguousError] = []
    for convention, network in source.networks():
        try:
            tried.append((convention, network, match(network, target, recipe, choices)))
        except AmbiguousError as error:
            doubts.append(error)
    most = max((len(matching.pairs) for _, _, matching in tried), default=0)
    best = [entry for entry in tried if len(entry[2].pairs) == most]
    if doubts and (not best or most < len(best[0][1].layers)):
        raise doubts[0]
    _, network, matching = best[0]
    _require_one_arrangement([entry[0] for entry in best], matching.pairs.values())
    return network, matching


def _require_one_arrangement(
    choices: list[Convention | None], layers: Iterable[WeightLayer]
) -> None:
    ranks = {min(len(layer.shape), 3) for layer in layers if layer.is_major}
    for key, rank, what in ("filters", 3, "filters"), ("dense", 2, "dense layers' weights"):
        values = sorted({getattr(choice, key) for choice in choices if choice})
        if len(values) > 1 and rank in ranks:
            candidates = " and ".join(f'`{key} = "{value}"`' for value in values)
            raise InputError(
                f"The order of the axes in the source's {what} is ambiguous.\n"
                f"The candidates: {candidates}. Put one in a recipe."
            )
