"""Compare a candidate with a reference: the one checker of every command."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence, Set
from contextlib import suppress

import numpy as np

from irconv import events
from irconv.checking import hidden
from irconv.checking.coverage.parts import tally
from irconv.checking.coverage.reach import reach_of
from irconv.checking.coverage.survey import Survey
from irconv.checking.coverage.weights import Damage
from irconv.checking.decisions import is_random
from irconv.checking.judging import Findings, judge
from irconv.checking.locating import Examination
from irconv.checking.measures import Difference, Measure, pooled
from irconv.checking.pair import Pair, Pairing, Trial, by_name
from irconv.checking.ports import own_name
from irconv.checking.results import Comparison, Fault, Output, Step
from irconv.checking.samples.search import hides_weights
from irconv.checking.subject import Recording, Sample, Subject
from irconv.graph.dataflow import downstream
from irconv.graph.dims import dims
from irconv.graph.metadata import is_watched, layer_name
from irconv.graph.read import Array
from irconv.limits import LimitError
from irconv.runtime.partition import segment_count
from irconv.runtime.sessions import CannotRunError
from irconv.wording import counted, some_of

_MOST_SETTINGS = 4
_MOST_PROBES, _MOST_NESTING = 32, 3


def compare(
    reference: Subject,
    candidate: Subject,
    samples: Sequence[Sample],
    pairing: Pairing = by_name,
    measure: Measure | None = None,
    *,
    with_depth: bool = False,
) -> Comparison:
    """Compare the outputs, and earlier tensors where those would hide a fault.

    The two must have the same inputs and outputs: see `pair_ports`. Inner tensors are paired only
    if they are needed. Raises `CannotRunError` if a side does not run.
    """
    measure = measure or Measure(reference.model, candidate.model)
    return _Checker(reference, candidate, samples, pairing, measure).run(with_depth=with_depth)


class _Checker:
    def __init__(
        self,
        reference: Subject,
        candidate: Subject,
        samples: Sequence[Sample],
        pairing: Pairing,
        measure: Measure,
        decided: Sequence[str] = (),
        nesting: int = 0,
        unlike: Set[str] = frozenset(),
    ) -> None:
        """The last three are for a probe: the decisions that it tests, how deep it lies, and the
        tensors that differed on the samples and did no harm, as reordered channels do."""
        self._decided, self._nesting, self._unlike = decided, nesting, unlike
        self.survey: Survey | None = None
        self._reference, self._candidate, self._samples = reference, candidate, samples
        self._pairing, self._measure = pairing, measure
        self._outputs = [name for name in reference.outputs if name not in measure.skipped]
        self._drawn = downstream(reference.model, is_random).intersection(self._outputs)
        self._own_names = {port.name: own_name(port) for port in candidate.model.graph.outputs}
        descriptions = list(dict.fromkeys(sample.description for sample in samples))
        self._found = Comparison(candidate.label, reference.label, 0, descriptions, [])

    def run(self, *, with_depth: bool) -> Comparison:
        found, measure = self._found, self._measure
        events.step(f"Checking the {found.name}")
        trials = self._run_outputs()
        earlier = self._add_earlier_tensors(trials)
        names, found.scope = [*earlier, *self._outputs], self._scope(earlier)
        if measure.is_pooled:
            trials = [self._pooled(trials, names)]
        differences = [{name: x.difference(name, measure) for name in names} for x in trials]
        found.outputs = [
            self._output(name, max((each[name] for each in differences), key=lambda x: x.worst))
            for name in self._outputs
        ]

        findings = []
        for trial, each in zip(trials, differences, strict=True):
            findings.append(self._judge(trial, each))
            if faults := findings[-1].faults:
                found.trial = trial
                self._enter_mismatch(trial.sample, faults)
                return found
        self._conclude(trials, names, findings)
        if self._covers and not found.inconclusive:
            self._compare_the_rest(names)
        if with_depth and found.agrees:
            self._examine(self._clearest_sample, ())
        return found

    @property
    def _covers(self) -> bool:
        return self._measure.covers and not isinstance(self._reference, Recording)

    def _compare_the_rest(self, compared: Sequence[str]) -> None:
        """What the samples have not reached: weights by their elements, and layers by probes."""
        found, first = self._found, self._clearest_sample
        samples = [first, *(sample for sample in self._samples if sample is not first)]
        try:
            if not self._pair.graph.has_layers:
                return
            self.survey = survey = Survey(self._pair, samples, compared)
        except CannotRunError as error:
            found.remarks.append(f"the coverage was not measured: {error}")
            return
        if self._nesting > _MOST_NESTING:
            return
        if damage := survey.damaged_weight(self._measure):
            self._enter_damage(damage)
            return
        unlike = self._unlike | (self._pair.shared.keys() - self._pair.agreeing)
        for probe in itertools.islice(survey.probes(self._decided), _MOST_PROBES):
            decided = [*self._decided, *probe.decided]
            # What follows a decision or lies in a branch may hide parts of its own.
            nesting = self._nesting + 1 if probe.decided or probe.branches else _MOST_NESTING + 1
            sides = probe.reference, probe.candidate
            checker = _Checker(
                *sides, probe.samples, self._pairing, self._measure, decided, nesting, unlike
            )
            with suppress(CannotRunError, LimitError):
                if not (result := checker.run(with_depth=False)).agrees:
                    self._enter_probe(result)
                    return
                if checker.survey:
                    survey.credit(probe, checker.survey)
        found.coverage = tally(survey.parts, survey.missed)

    def _enter_damage(self, damage: Damage) -> None:
        found, layer = self._found, layer_name(damage.weight.consumers()[0])
        found.agrees, found.error = False, damage.error
        found.tolerance = damage.tolerance(self._measure)
        found.fault = Fault(Step(layer, layer, 0.0, None), [], [], damage.describe())
        found.evidence = ["No sample showed this: the weights were compared element by element."]

    def _enter_probe(self, result: Comparison) -> None:
        found = self._found
        found.agrees, found.error, found.tolerance = False, result.error, result.tolerance
        found.fault, found.depth, found.segment = result.fault, result.depth, result.segment
        found.evidence = result.evidence
        found.remarks = ["the samples do not show this, so the layer was run by itself"]

    @functools.cached_property
    def _clearest_sample(self) -> Sample:
        return min(self._samples, key=lambda sample: any(map(hides_weights, sample.inputs)))

    @functools.cached_property
    def _pair(self) -> Pair:
        pair = self._pairing(self._reference, self._candidate, self._clearest_sample)
        for side in pair.reference, pair.candidate:
            self._measure.add(side.model)
        return pair

    def _run_outputs(self) -> list[Trial]:
        names, samples = self._reference.outputs, self._samples
        for side in (self._reference, self._candidate) if self._covers else ():
            if side.is_graph and not all(map(side.has_run, samples)):
                with suppress(CannotRunError):  # one session then gives its outputs too
                    reach_of(side, samples)
        sides = self._reference.run(samples), self._candidate.run(samples, names)
        return [
            Trial(self._reference, sample, dict(reference), dict(candidate), is_reference=True)
            for sample, reference, candidate in zip(samples, *sides, strict=True)
        ]

    def _add_earlier_tensors(self, trials: Sequence[Trial]) -> list[str]:
        """The watched ones, and those before the outputs that cannot show a fault."""
        reference, samples, skipped = self._reference, self._samples, self._measure.skipped
        outputs = hidden.silent_outputs(reference, samples, skipped)
        watched = [name for name, value in reference.values.items() if is_watched(value)]
        if not (outputs or watched or hidden.has_hiding_step(reference.model)):
            return []
        try:
            pair = self._pair
            among = pair.shared.keys() - skipped - self._unlike - set(reference.outputs)
            wanted = [*watched, *hidden.earlier_tensors(pair.graph, samples, outputs, among)]
            if not (names := [name for name in dict.fromkeys(wanted) if name in among]):
                return []
            observed, computed = pair.other.run(samples, names), pair.graph.run(samples, names)
        except CannotRunError as error:
            self._found.remarks.append(f"the tensors before the outputs are not available: {error}")
            return []
        for trial, inner in zip(trials, map(pair.trial, samples, computed, observed), strict=True):
            ordered = inner if inner.is_reference else inner.reversed(reference)
            trial.computed |= {name: ordered.computed[name] for name in names}
            trial.observed |= {name: ordered.observed[name] for name in names}
        return names

    def _scope(self, earlier: Sequence[str]) -> str:
        samples = counted(len(self._samples), "sample")
        if self._measure.is_pooled:
            text = f"root mean square on {samples} of {self._samples[0].description}"
            return f"{text}; measured at {some_of(earlier)}" if earlier else text
        sizes = {tuple(array.shape for array in sample.inputs) for sample in self._samples}
        text = samples + " of different sizes" * (len(sizes) > 1)
        text += f", with {counted(len(earlier), 'earlier tensor')}" * bool(earlier)
        count = segment_count(self._reference.model)
        return text + f"; onnxruntime ran segment by segment, {count} in all" * (count > 1)

    def _pooled(self, trials: Sequence[Trial], names: Sequence[str]) -> Trial:
        """All samples as one. A mismatch is then examined on the one that differs most."""

        def error(trial: Trial) -> float:
            return max((trial.difference(name, self._measure).error for name in names), default=0)

        sides = (
            pooled([x.computed for x in trials], names),
            pooled([x.observed for x in trials], names),
        )
        return Trial(self._reference, max(trials, key=error).sample, *sides, is_reference=True)

    def _judge(self, trial: Trial, differences: dict[str, Difference]) -> Findings:
        measure = self._measure
        faults = {name: each for name, each in differences.items() if measure.is_fault(name, each)}
        errors = {name: each.error for name, each in differences.items() if name not in faults}
        if measure.is_pooled or not (faults or self._drawn):
            return Findings(faults, errors)
        try:
            pair = self._pair
        except CannotRunError:
            return Findings(faults, errors)
        real = trial.reversed(pair.graph) if pair.graph is pair.candidate else trial.of(pair.graph)
        return judge(pair, real, list(differences), measure)

    def _conclude(
        self, trials: Sequence[Trial], names: Sequence[str], findings: Sequence[Findings]
    ) -> None:
        """Enter the error that came closest to its limit. A comparison of nothing is no pass."""
        found, measure = self._found, self._measure
        found.remarks += dict.fromkeys(remark for each in findings for remark in each.remarks)
        results = {name: [trial.computed[name] for trial in trials] for name in names}
        always_empty = {v.name for v in self._reference.model.graph.outputs if 0 in (dims(v) or ())}
        void = {n for n in names if n not in always_empty and not any(map(_has_number, results[n]))}
        limits = [
            (error, measure.tolerance(name))
            for each in findings
            for name, error in each.errors.items()
            if name not in void
        ] or [
            (excused.error, excused.allowed or 0)
            for each in findings
            for excused in each.excused.values()
            if not excused.is_unsure
        ]
        if limits:
            found.error, found.tolerance = max(limits, key=lambda x: x[0] / (x[1] or 1))
        else:
            found.inconclusive = "; ".join(["no values were left to compare", *found.remarks])
        if all(map(_is_all_zeros, self._samples)):
            found.inconclusive = f"{found.samples[0]} holds only zeros, which hide the weights"
        for name in names:
            if hidden.is_all_nan(results[name]):
                found.inconclusive = f"{name} is NaN throughout, on every sample"
            elif all(name in each.excused and each.excused[name].is_unsure for each in findings):
                found.inconclusive = findings[0].excused[name].remark

    def _enter_mismatch(self, sample: Sample, faults: dict[str, Difference]) -> None:
        found = self._found
        name = next((name for name in self._outputs if name in faults), next(iter(faults)))
        worst = self._output(name, faults[name])
        found.agrees, found.error, found.tolerance = False, worst.error, worst.tolerance
        found.evidence = [worst.describe(), f"Checked on {sample.description}."]
        if all(output.error <= output.tolerance for output in found.outputs):
            found.remarks.append("the outputs hide this: they are saturated, constant or indices")
        self._examine(sample, list(faults))

    def _examine(self, sample: Sample, faulty: Sequence[str]) -> None:
        """Enter the error of each layer, and the first one that makes these tensors differ."""
        events.step("Comparing the layers")
        found = self._found
        try:
            examination = Examination(self._pair, sample, faulty, self._measure)
            found.fault = examination.first_fault()
        except CannotRunError as error:
            found.remarks.append(f"the layers were not compared: {error}")
            return
        found.depth, found.segment = list(examination.steps.values()), examination.segment
        if faulty and found.fault is None:
            found.remarks.append("in onnxruntime their layers agree one by one")

    def _output(self, name: str, found: Difference) -> Output:
        own, tolerance = self._own_names.get(name, name), self._measure.tolerance(name)
        return Output(name, own, found.worst, found.reason, tolerance)


def _has_number(result: Array) -> bool:
    if not isinstance(result, np.ndarray):
        return True
    return bool(np.isfinite(result).any() if result.dtype.kind == "f" else result.size)


def _is_all_zeros(sample: Sample) -> bool:
    """Apart from inputs so small that they are sizes or settings."""
    data = [x for x in sample.inputs if x.size > _MOST_SETTINGS] or [
        x for x in sample.inputs if x.size > 1
    ]
    return (
        sample.is_given and bool(data) and all(x.dtype.kind in "iuf" and not x.any() for x in data)
    )
