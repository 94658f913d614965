"""Decide whether tensors that differ, or are random, show a fault.

Wherever the other side shows its inner tensors, the graph is given those. So the layers before and
after a near tie, a random number or amplified rounding are still compared.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from contextlib import suppress

from irconv.checking import decisions
from irconv.checking.excuses import EXCUSES, TIES, Excused, Faults
from irconv.checking.measures import Measure
from irconv.checking.pair import Pair, Trial
from irconv.checking.segments import in_batches
from irconv.checking.subject import Sample
from irconv.graph.dataflow import downstream, upstream
from irconv.runtime.sessions import CannotRunError


@dataclasses.dataclass
class Findings:
    """What became of the tensors that were compared on one sample."""

    faults: Faults = dataclasses.field(default_factory=dict)
    errors: dict[str, float] = dataclasses.field(default_factory=dict)
    """Of those that are within their tolerance."""
    excused: dict[str, Excused] = dataclasses.field(default_factory=dict)
    """Those that are not, and are no fault."""
    remarks: list[str] = dataclasses.field(default_factory=list)

    def update(self, other: Findings) -> None:
        self.faults |= other.faults
        self.errors |= {name: max(e, self.errors.get(name, 0)) for name, e in other.errors.items()}
        self.excused |= other.excused
        self.remarks += other.remarks


def judge(pair: Pair, real: Trial, names: Sequence[str], measure: Measure) -> Findings:
    found, left = Findings(), list(names)
    with suppress(CannotRunError):
        left = _follow_decisions(pair, real, names, measure, found)
    if not found.faults:
        found.update(_apply_excuses(real, left, measure))
    if not found.faults and found.excused:
        with suppress(CannotRunError):
            _compare_layers(pair, real.sample, list(found.excused), measure, found)
    found.remarks += [excused.remark for excused in found.excused.values()]
    return found


def _follow_decisions(
    pair: Pair, real: Trial, names: Sequence[str], measure: Measure, found: Findings
) -> list[str]:
    """Give the graph the other side's inputs to each step function, and its choices.

    Returns the tensors which that does not settle, because a side computes them in another way
    once it shows its inner tensors: onnxruntime then runs no integer kernels.
    """
    deciding = [n for n in decisions.deciding_tensors(pair.graph.model) if n in pair.shared]
    ends = list(dict.fromkeys([*deciding, *names]))
    if not (starts := pair.starts(ends, deciding)):
        return list(names)
    whole = pair.trace(real.sample, ends)
    found.update(_apply_excuses(pair.isolate(whole, ends, starts), ends, measure))

    def is_reproduced(name: str) -> bool:
        sides = (whole.computed, real.computed), (whole.observed, real.observed)
        differences = (measure.difference(name, again[name], first[name]) for again, first in sides)
        return not any(measure.is_fault(name, each) for each in differences)

    drawn = downstream(pair.graph.model, decisions.is_random).intersection(names)
    settled = drawn.union(filter(is_reproduced, names))
    if drawn & found.errors.keys():
        found.remarks.append("both used the same random numbers")
    if real.faults((settled - drawn) & found.errors.keys(), measure):
        found.remarks.append(TIES)
    return [name for name in names if name not in settled]


def _compare_layers(
    pair: Pair, sample: Sample, ends: Collection[str], measure: Measure, found: Findings
) -> None:
    """Compare each layer before `ends` by itself: one layer neither draws nor amplifies much."""
    region = upstream(pair.values[name] for name in ends)
    before = {value.name for node in region.nodes for value in node.outputs}
    layers = [name for name in pair.layers if name in before]
    for batch in in_batches(pair.graph, layers, [sample]) if set(layers) - set(ends) else ():
        starts = pair.starts(batch, pair.layers)
        whole = pair.trace(sample, [*batch, *starts])
        alone = _apply_excuses(pair.isolate(whole, batch, starts), batch, measure)
        found.update(Findings(alone.faults, alone.errors))
        if found.faults:
            return
        for name in found.excused.keys() & batch:
            if name not in alone.excused or not alone.excused[name].is_unsure:
                remark = f"{found.excused.pop(name).remark}, so the layers were compared one by one"
                found.remarks.append(remark)


def _apply_excuses(trial: Trial, names: Sequence[str], measure: Measure) -> Findings:
    found, drawn = Findings(), downstream(trial.graph.model, decisions.is_random)
    for name in names:
        each = trial.difference(name, measure)
        if name in drawn or measure.is_fault(name, each):
            found.faults[name] = each
        else:
            found.errors[name] = each.error
    for excuse in EXCUSES:
        with suppress(CannotRunError):
            for excused in list(excuse(trial, found.faults, measure)) if found.faults else ():
                del found.faults[excused.name]
                if excused.is_exact:
                    found.errors[excused.name] = excused.error
                    found.remarks += [excused.remark] * bool(excused.remark)
                else:
                    found.excused[excused.name] = excused
    return found
