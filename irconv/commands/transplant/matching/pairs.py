"""The layers that are matched so far."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from irconv.commands.transplant.layers import DENSE, RECURRENT, WeightLayer
from irconv.commands.transplant.tables import long_axes
from irconv.errors import InputError


class AmbiguousError(InputError):
    def __init__(self, what: str, candidates: Iterable[object]) -> None:
        super().__init__(
            f"{what} is ambiguous. The candidates: {', '.join(map(str, candidates))}.\n"
            "Settle it in a recipe, under [rename] or in `drop`."
        )


Choices = Mapping[int, int]
"""For a tie's index, the candidate to take."""


@dataclass(frozen=True)
class Tie:
    """Source layers that all fit one of the target's, and that the graphs do not tell apart."""

    index: int
    target: WeightLayer
    candidates: Sequence[WeightLayer]
    place: Hashable
    """Equal for the ties of layers that read the same."""
    is_named: bool
    """Whether a name, or the order of the outputs, speaks for one."""


@dataclass
class Matching:
    method: str
    pairs: dict[WeightLayer, WeightLayer] = field(default_factory=dict)
    """The source layer of each target layer."""
    shape_mismatches: dict[WeightLayer, WeightLayer] = field(default_factory=dict)
    """Likewise, where the place or the name is the same and the weights do not fit."""
    dropped: set[WeightLayer] = field(default_factory=set)
    """The source layers that the recipe drops."""
    withheld: set[WeightLayer] = field(default_factory=set)
    """Those that it renames to something that the target lacks."""
    ties: list[Tie] = field(default_factory=list)
    neighbours: dict[WeightLayer, Sequence[WeightLayer]] = field(default_factory=dict)
    """For a target layer without a match, the source's layers at its place."""
    placeless: set[WeightLayer] = field(default_factory=set)
    """The layers of either side that follow one without a match."""

    def add(self, source: WeightLayer, target: WeightLayer) -> None:
        (self.pairs if fits(source, target) else self.shape_mismatches)[target] = source

    def free_sources(self, layers: Iterable[WeightLayer]) -> list[WeightLayer]:
        taken = {
            *self.pairs.values(),
            *self.shape_mismatches.values(),
            *self.dropped,
            *self.withheld,
        }
        return [layer for layer in layers if layer not in taken]

    def free_targets(self, layers: Iterable[WeightLayer]) -> list[WeightLayer]:
        return [
            layer
            for layer in layers
            if layer not in self.pairs and layer not in self.shape_mismatches
        ]

    def pair_norms(self) -> None:
        """The norms that follow two matched layers belong together, whatever they are called."""
        free = set(self.free_sources(x.norm for x in self.pairs.values() if x.norm))
        for target, source in list(self.pairs.items()):
            if source.norm in free and target.norm and self.free_targets([target.norm]):
                self.add(source.norm, target.norm)


def fits(source: WeightLayer, target: WeightLayer) -> bool:
    """Whether the weights have the same meaning and size. Strides and such are for the check."""
    if source.table and target.table:
        return source.table.fills(target.table)
    source_shape, target_shape = source.shape, target.shape
    is_guessed = source.is_sketch or target.is_sketch
    if not source.is_major or not target.is_major:
        is_alike = source.is_major == target.is_major and (is_guessed or source.kind == target.kind)
        return is_alike and long_axes(source_shape) == long_axes(target_shape)
    if {source.kind, target.kind} == {DENSE, "Conv"}:  # a window over all that there is
        return source_shape[0] == target_shape[0] and math.prod(source_shape) == math.prod(
            target_shape
        )
    if source.kind != target.kind and (not is_guessed or {source.kind, target.kind} & {*RECURRENT}):
        return False
    shared = source.weights.keys() & target.weights.keys()
    sizes = [
        (source.weights[role].const_value, target.weights[role].const_value) for role in shared
    ]
    return source_shape == target_shape and all(a and b and a.size == b.size for a, b in sizes)
