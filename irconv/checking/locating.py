"""Measure each layer, in its place and by itself, and find the first one that is at fault."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from irconv.checking import excuses
from irconv.checking.causes import Suspect, operator_kind
from irconv.checking.decisions import is_random
from irconv.checking.measures import Measure
from irconv.checking.pair import Pair, Trial
from irconv.checking.results import Fault, Step
from irconv.checking.segments import Segment, in_batches
from irconv.checking.subject import Sample
from irconv.graph.dataflow import downstream, upstream
from irconv.graph.metadata import layer_name
from irconv.graph.moves import MOVES
from irconv.runtime.sessions import CannotRunError

_HEALED = 0.01
"""A tensor with less than this part of the tolerance clears all that comes before it."""
_DOMINANT = 0.5


class Examination:
    def __init__(self, pair: Pair, sample: Sample, faulty: Sequence[str], measure: Measure) -> None:
        """`faulty` are the tensors that were found to differ."""
        self._pair, self._sample, self._faulty, self._measure = pair, sample, faulty, measure
        self._drawn = downstream(pair.graph.model, is_random)
        self._cuts = set(pair.layers)
        self.steps: dict[str, Step] = {}
        self.segment: Segment | None = None
        """The layer that `first_fault` found."""
        wanted = {*pair.layers, *faulty}
        names = [name for name in dict.fromkeys([*pair.shared, *faulty]) if name in wanted]
        try:
            for batch in in_batches(pair.graph, names, [sample]):
                self._measure_layers(batch)
        except CannotRunError:  # not every framework shows its inner tensors
            self._cuts, self.steps = set(), {}
            self._measure_layers([name for name in faulty if name in pair.reference.outputs])

    def _measure_layers(self, names: Sequence[str]) -> None:
        whole, starts = self._trace(names)
        isolated: dict[str, float] = {}
        with suppress(CannotRunError):
            isolated = self._errors(self._pair.isolate(whole, names, starts), names)
        for name in names:
            alone = isolated.get(name)
            error = whole.difference(name, self._measure).worst
            accumulated = (alone or 0) if name in self._drawn else error
            self.steps[name] = Step(*self._pair.layer_names(name), accumulated, alone)

    def _trace(self, names: Sequence[str]) -> tuple[Trial, list[str]]:
        starts = self._pair.starts(names, self._cuts)
        return self._pair.trace(self._sample, [*names, *starts]), starts

    def _errors(self, trial: Trial, names: Collection[str]) -> dict[str, float]:
        """What is only chosen or drawn differently has none."""
        errors = {name: trial.difference(name, self._measure).worst for name in names}
        faults = trial.faults(names, self._measure)
        for excuse in excuses.open_choice, excuses.random_values:
            errors |= {each.name: 0.0 for each in excuse(trial, faults, self._measure)}
        return errors

    def first_fault(self) -> Fault | None:
        if (name := self._culprit()) is None:
            return None
        pair, measure, step = self._pair, self._measure, self.steps[name]
        whole, starts = self._trace([name])
        with suppress(CannotRunError):
            alone = self._errors(pair.isolate(whole, [name], starts), [name])[name]
            step = self.steps[name] = dataclasses.replace(step, isolated=alone)
        if isinstance(whole.observed[name], np.ndarray):
            self.segment = pair.segment(whole, [name], starts)
        nodes = upstream([pair.values[name]], self._cuts).nodes
        has_own_graph = pair.other.is_graph and name in pair.other.values
        others = upstream([pair.other.values[name]], self._cuts).nodes if has_own_graph else []
        causes = Suspect(pair, whole, name, starts, others).causes(measure)

        remarks = []
        if reason := whole.difference(name, measure).reason:
            remarks.append(f"Its result {reason}.")
        layers = dict.fromkeys(layer_name(node) for node in nodes if node.op_type not in MOVES)
        if (before := list(layers)[:-1]) and not causes:
            remarks.append(f"It could not be told apart from {', '.join(before[-5:])} before it.")
        own, other = (" ".join(map(operator_kind, region[-8:])) for region in (nodes, others))
        if others and own != other and not causes:
            remarks.append(
                f"There {pair.other.label} computes {other}, and {pair.graph.label} {own}."
            )
        return Fault(step, causes, remarks)

    def _culprit(self) -> str | None:
        """The first layer before the faulty tensors that is wrong by itself, or near the worst."""
        reached, pending = set[str](), list(self._faulty)
        while pending:
            name = pending.pop()
            if name in reached or name not in self.steps:
                continue
            step = self.steps[name]
            error = max(step.accumulated, step.isolated or 0)
            if name in self._drawn or error > _HEALED * self._measure.tolerance(name):
                reached.add(name)
                pending += upstream([self._pair.values[name]], self._cuts).starts
        errors = {
            name: step.accumulated if step.isolated is None else step.isolated
            for name, step in self.steps.items()
            if name in reached
        }
        large = _DOMINANT * max(errors.values(), default=0)
        limits = {name: min(self._measure.tolerance(name), large) for name in errors}
        return next((name for name, error in errors.items() if error > limits[name]), None)
