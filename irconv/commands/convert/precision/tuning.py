"""Find a quantisation whose error is within the tolerance: by other ranges, then fewer layers."""

from __future__ import annotations

import bisect
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence

from irconv import events
from irconv.passes.quantise import Plan, Range
from irconv.report import LayerCost

from .trials import Trials

_MARGIN = 0.8
"""Of the tolerance. Samples that the calibration has not seen come out a little worse."""


@dataclasses.dataclass(frozen=True)
class Tuned:
    plan: Plan
    method: str = "minimum and maximum"
    kept: Sequence[LayerCost] = ()
    costliest: Sequence[LayerCost] = ()
    """If the error is past the tolerance: all layers, the worst first."""


def tune(
    plan: Plan,
    other_ranges: Iterable[tuple[str, dict[str, Range]]],
    layers: Mapping[str, int],
    trials: Trials,
    tolerance: float,
) -> Tuned:
    """`layers` may be kept in floats, and have so many weights.

    No layer is kept if that would not reach the tolerance, or if the ports are integers.
    """
    goal, best, error = _MARGIN * tolerance, Tuned(plan), trials.error
    if (least := error(plan)) <= goal:
        return best
    for method, ranges in other_ranges:
        events.step(f"Trying ranges by {method}")
        if (found := error(other := dataclasses.replace(plan, ranges=ranges))) < least:
            best, least = Tuned(other, method), found
    if least <= (tolerance if plan.ports else goal):
        return best

    def keeping(names: Iterable[str]) -> Plan:
        return Plan(best.plan.ranges, plan.kept.union(names))

    costs = []
    for number, name in enumerate(layers, 1):
        events.step(f"Measuring what int8 costs in layer {number} of {len(layers)}")
        costs.append(LayerCost(name, error(keeping(layers.keys() - {name}), is_rough=True)))
    costs.sort(key=lambda cost: cost.error, reverse=True)
    ranked = [cost.name for cost in costs]
    counts = [count for count in range(1, len(ranked)) if _is_minority(ranked[:count], layers)]
    with_kept = functools.cache(lambda count: error(keeping(ranked[:count])))
    if plan.ports or not counts or with_kept(counts[-1]) >= min(least, tolerance):
        return dataclasses.replace(best, costliest=costs if least > tolerance else ())
    limit = max(goal, with_kept(counts[-1]))
    count = counts[bisect.bisect_left(counts, True, key=lambda count: with_kept(count) <= limit)]
    return Tuned(keeping(ranked[:count]), best.method, costs[:count])


def _is_minority(names: list[str], layers: Mapping[str, int]) -> bool:
    """A model that is mostly in floats is not what was asked for."""
    weights = sum(layers[name] for name in names)
    return 2 * len(names) <= len(layers) or 2 * weights <= sum(layers.values())
