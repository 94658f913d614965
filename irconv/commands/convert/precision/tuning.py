"""Find a quantisation whose error is within the tolerance: by other ranges, then fewer layers."""

from __future__ import annotations

import bisect
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping

from irconv import events
from irconv.passes.quantise import Plan, Range
from irconv.report import KeptLayer

Error = Callable[[Plan], float]

_MARGIN = 0.8
"""Of the tolerance. Samples that the calibration has not seen come out a little worse."""


@dataclasses.dataclass(frozen=True)
class Tuned:
    plan: Plan
    method: str = "minimum and maximum"
    kept: tuple[KeptLayer, ...] = ()


def tune(
    plan: Plan,
    other_ranges: Iterable[tuple[str, dict[str, Range]]],
    layers: Mapping[str, int],
    error: Error,
    rough_error: Error,
    tolerance: float,
) -> Tuned:
    """`layers` may be kept in floats, and have so many weights. `rough_error` takes fewer samples.

    If nothing reaches the tolerance, no layer is kept, and the check tells how far off it is.
    """
    goal, best = _MARGIN * tolerance, Tuned(plan)
    if (least := error(plan)) <= goal:
        return best
    for method, ranges in other_ranges:
        events.step(f"Trying ranges by {method}")
        if (found := error(other := dataclasses.replace(plan, ranges=ranges))) < least:
            best, least = Tuned(other, method), found
    if least <= goal or plan.ports:
        return best

    def keeping(names: Iterable[str]) -> Plan:
        return dataclasses.replace(best.plan, kept=plan.kept.union(names))

    costs = {}
    for number, name in enumerate(layers, 1):
        events.step(f"Measuring what int8 costs in layer {number} of {len(layers)}")
        costs[name] = rough_error(keeping(layers.keys() - {name}))
    ranked = sorted(layers, key=costs.__getitem__, reverse=True)
    counts = [count for count in range(1, len(ranked)) if _is_minority(ranked[:count], layers)]
    with_kept = functools.cache(lambda count: error(keeping(ranked[:count])))
    if not counts or with_kept(counts[-1]) >= min(least, tolerance):
        return best
    limit = max(goal, with_kept(counts[-1]))
    count = counts[bisect.bisect_left(counts, True, key=lambda count: with_kept(count) <= limit)]
    kept = tuple(KeptLayer(name, costs[name]) for name in ranked[:count])
    return Tuned(keeping(ranked[:count]), best.method, kept)


def _is_minority(names: list[str], layers: Mapping[str, int]) -> bool:
    """A model that is mostly in floats is not what was asked for."""
    weights = sum(layers[name] for name in names)
    return 2 * len(names) <= len(layers) or 2 * weights <= sum(layers.values())
