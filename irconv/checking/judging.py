"""Decide whether tensors that differ, or are random, show a fault.

Wherever the other side shows its inner tensors, the graph is given those. So the layers before and
after a near tie, a random number or amplified rounding are still compared.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from irconv.checking import decisions
from irconv.checking.excuses import EXCUSES, TIES, Excused, Faults
from irconv.checking.measures import Measure
from irconv.checking.pair import Pair, Trial
from irconv.checking.segments import in_batches
from irconv.checking.subject import Sample
from irconv.graph.dataflow import downstream, upstream
from irconv.graph.read import is_op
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
        if not found.faults and real.faults(left, measure):
            left = _follow_levels(pair, real, left, measure, found)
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
    drawn = downstream(pair.graph.model, decisions.is_random).intersection(names)
    settled = drawn | _reproduced(whole, real, names, measure)
    if drawn & found.errors.keys():
        found.remarks.append("both used the same random numbers")
    if real.faults((settled - drawn) & found.errors.keys(), measure):
        found.remarks.append(TIES)
    return [name for name in names if name not in settled]


def _follow_levels(
    pair: Pair, real: Trial, names: Sequence[str], measure: Measure, found: Findings
) -> list[str]:
    """Give the graph the other side's quantised tensors, which its integer kernels compute too.

    In floats the layers have agreed. A kernel's own rounding may be a level off, in any direction.
    """
    rounding = (node.outputs[0] for node in pair.graph.model.graph if is_op(node, "QuantizeLinear"))
    levels = [x.name for x in rounding if x.name and x.name in pair.shared]
    ends = list(dict.fromkeys([*levels, *names]))
    if not levels or pair.other.is_graph:
        return list(names)
    whole = pair.trace(real.sample, ends)
    alone = pair.isolate(whole, ends, pair.starts(ends, levels))
    gaps = (
        np.abs(alone.computed[x].astype(int) - alone.observed[x]).max(initial=0) for x in levels
    )
    if any(alone.computed[x].shape != alone.observed[x].shape for x in levels) or max(gaps) > 1:
        return list(names)
    others = [name for name in names if name not in levels]
    settled = _reproduced(whole, real, names, measure) - alone.faults(others, measure).keys()
    found.errors |= {x: 0 if x in levels else alone.difference(x, measure).error for x in settled}
    found.remarks += ["each integer kernel is at most one level off"] * bool(settled)
    return [name for name in names if name not in settled]


def _reproduced(again: Trial, first: Trial, names: Sequence[str], measure: Measure) -> set[str]:
    """The tensors that stay the same on both sides when those show further ones."""
    sides = (again.computed, first.computed), (again.observed, first.observed)
    return {
        name
        for name in names
        if not any(
            measure.is_fault(name, measure.difference(name, x[name], y[name])) for x, y in sides
        )
    }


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
