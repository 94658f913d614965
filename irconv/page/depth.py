"""The errors of all comparisons along one axis of layers, for the plot and the table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from irconv.checking.results import Comparison, Step
from irconv.page.plot import Curve


class Depth:
    def __init__(self, comparisons: Sequence[Comparison], listed: Sequence[str]) -> None:
        """`listed` are the layers of the table, whose names and order are preferred."""
        self._listed = set(listed)
        measured = dict.fromkeys(self._name(step) for found in comparisons for step in found.depth)
        self.layers = _merged([name for name in listed if name in measured], list(measured))
        self._positions = {name: index for index, name in enumerate(self.layers)}
        self.curves = [
            Curve(found.name, self._largest((step, step.accumulated) for step in found.depth))
            for found in comparisons
            if found.depth
        ]
        self.errors = {
            name: max(curve.errors.get(index, 0) for curve in self.curves)
            for name, index in self._positions.items()
        }
        self.tolerance, self.marked = 0.0, None
        if comparisons:
            shown = next((found for found in comparisons if not found.agrees), comparisons[-1])
            alone = self._largest((x, x.isolated) for x in shown.depth if x.isolated is not None)
            self.curves.append(Curve(f"{shown.name}, in isolation", alone, is_joined=False))
            self.tolerance = shown.tolerance
            self.marked = self._positions[self._name(shown.fault.step)] if shown.fault else None

    def _name(self, step: Step) -> str:
        """A pass may have merged a layer into another."""
        is_merged = step.layer not in self._listed and step.other_layer in self._listed
        return step.other_layer if is_merged else step.layer

    def _largest(self, errors: Iterable[tuple[Step, float]]) -> dict[int, float]:
        found: dict[int, float] = {}
        for step, error in errors:
            position = self._positions[self._name(step)]
            found[position] = max(error, found.get(position, 0))
        return found


def _merged(known: list[str], measured: Sequence[str]) -> list[str]:
    """A layer that a pass added goes after the one that was measured before it."""
    seen = set(known)
    for index, layer in enumerate(measured):
        if layer not in seen:
            known.insert(known.index(measured[index - 1]) + 1 if index else 0, layer)
    return known
