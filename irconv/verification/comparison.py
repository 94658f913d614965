"""Compare two sides on some samples: a `Check` if they agree, a `MismatchError` if not."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from contextlib import suppress

from irconv import events
from irconv.errors import MismatchError
from irconv.graph.read import Array, is_op
from irconv.graph.runtime import CannotRunError
from irconv.report import Check
from irconv.verification.blind import hidden_by_softmax
from irconv.verification.depth import note_profile
from irconv.verification.locate import first_difference
from irconv.verification.measure import Difference, behind, default_tolerance, difference, exceeds
from irconv.verification.noise import rounding_noise
from irconv.verification.steps import QUANTISERS, is_random, is_step
from irconv.verification.subject import Sample, Subject, Tensors
from irconv.verification.ties import Follower, cannot_follow, deciding_tensors, hang_on_ties

_NOISE_MARGIN = 8
_TIES = "near ties fell differently"


def compare(
    got: Subject,
    want: Subject,
    samples: Sequence[Sample],
    earlier: Sequence[str] = (),
    tolerance: float | None = None,
) -> Check:
    """Compare the outputs, and the `earlier` tensors that both have. One side must be a graph.

    Raises `CannotRunError` if a side does not run.
    """
    return _Comparison(got, want, tolerance).check(samples, earlier)


class _Comparison:
    def __init__(self, got: Subject, want: Subject, tolerance: float | None) -> None:
        self._got, self._want = got, want
        self._graph, self._other = (want, got) if want.is_graph else (got, want)
        self._is_strict = tolerance is not None
        self._tolerance = (
            default_tolerance(got.model, want.model) if tolerance is None else tolerance
        )
        self._shared = self._graph.shared_with(self._other)
        self._drawn = behind(self._graph.model, is_random)
        self._fused: set[str] = set()
        """What changes once inner tensors are shown, as that turns integer kernels off."""
        self._errors: list[float] = []
        self._remarks: dict[str, None] = {}

    def check(self, samples: Sequence[Sample], earlier: Sequence[str]) -> Check:
        name = f"{self._got.label} against {self._want.label}"
        events.step(f"Checking the {name}")
        inner = [tensor for tensor in earlier if tensor in self._shared]
        self._graph.run(samples, [*self._want.outputs, *inner])
        self._other.run(samples, inner if self._other.is_graph else ())
        inner = self._obtain(samples, [*inner, *self._doubtful_logits(samples)])
        for sample in samples:
            try:
                self._check_sample(sample, [*inner, *self._want.outputs])
            except MismatchError:
                note_profile(self._got, self._want, sample, self._tolerance, None)
                raise
        check = self._summary(name, samples, inner)
        note_profile(self._got, self._want, samples[0], self._tolerance, check)
        return check

    def _summary(self, name: str, samples: Sequence[Sample], inner: Sequence[str]) -> Check:
        if not self._errors:
            return Check(name, detail="; ".join(["nothing was left to compare", *self._remarks]))
        sizes = {tuple(array.shape for array in sample.inputs) for sample in samples}
        summary = _count(len(samples), "sample") + " of different sizes" * (len(sizes) > 1)
        if inner:
            summary += f", with {_count(len(inner), 'earlier tensor')}"
        return Check(name, max(self._errors), self._tolerance, "; ".join([summary, *self._remarks]))

    def _doubtful_logits(self, samples: Sequence[Sample]) -> list[str]:
        names = [
            hidden_by_softmax(value, theirs[name], mine[name], self._tolerance)
            for mine, theirs in zip(self._graph.run(samples), self._other.run(samples), strict=True)
            for name in self._want.outputs
            if (value := self._graph.values.get(name))
        ]
        return [name for name in names if name and name in self._shared]

    def _obtain(self, samples: Sequence[Sample], inner: Sequence[str]) -> list[str]:
        """Compute inner tensors on both sides, and return those that are to be had."""
        inner = [name for name in dict.fromkeys(inner) if name not in self._want.outputs]
        try:
            self._other.run(samples, inner)
        except CannotRunError as error:
            self._remark(f"earlier tensors would tell more, but are not to be had: {error}")
            return []
        self._graph.run(samples, inner)
        return inner

    def _check_sample(self, sample: Sample, names: Sequence[str]) -> None:
        [mine], [theirs] = self._graph.run([sample]), self._other.run([sample])
        errors = [self._difference(mine[name], theirs[name]).error for name in names]
        if self._drawn.isdisjoint(names) and not any(exceeds(e, self._tolerance) for e in errors):
            self._errors += errors
        else:
            self._explain(sample, names, mine, theirs)

    def _explain(
        self, sample: Sample, names: Sequence[str], mine: Tensors, theirs: Tensors
    ) -> None:
        """Raise a mismatch, unless ties, random numbers or rounding account for all errors."""
        graph, followed = self._graph, list[str]()
        if any(self._fault(graph, name, mine[name], theirs[name]) for name in names):
            with suppress(CannotRunError):
                graph, mine, theirs, followed = self._follow(sample, names, mine, theirs)
        model, known = self._graph.model, set(followed)
        on_its_own = {node for node in model.graph.all_nodes() if cannot_follow(node, model, known)}
        drawn = behind(model, lambda node: node in on_its_own and is_random(node))
        stepped = behind(model, lambda node: node in on_its_own and is_step(node))

        faults: dict[str, Difference] = {}
        for name in dict.fromkeys([*followed, *names]):
            if name in drawn and _is_alike(mine[name], theirs[name]):
                self._remark(f"{name} is random, and its values were not compared")
            elif fault := self._fault(graph, name, mine[name], theirs[name]):
                faults[name] = fault
            elif (error := self._difference(mine[name], theirs[name]).error) <= self._tolerance:
                self._errors.append(error)
        noisy: list[str] = []
        with suppress(CannotRunError):
            noisy = self._mere_noise(graph, sample, faults, faults.keys() - stepped)
        faults = {name: fault for name, fault in faults.items() if name not in noisy}
        stepped |= self._fused & behind(model, lambda node: is_op(node, *QUANTISERS))
        if faults and not (faults.keys() <= stepped and self._are_ties(sample, faults, theirs)):
            raise self._mismatch(graph, sample, faults)
        if faults or (followed and not noisy):
            self._remark("both used the same random numbers" if self._drawn - drawn else _TIES)

    def _follow(
        self, sample: Sample, names: Sequence[str], mine: Tensors, theirs: Tensors
    ) -> tuple[Subject, Tensors, Tensors, list[str]]:
        """The graph, made to decide as the other side did, with both sides' tensors."""
        if deciding := deciding_tensors(self._graph, set(self._shared)):
            traced = self._other.open([*deciding, *names])(sample)
            follower = Follower(self._graph, sample, {name: traced[name] for name in deciding})
            if follower.is_changed:
                # Random numbers are drawn anew in each run; all else is as first computed.
                kept = {name: theirs[name] for name in theirs.keys() - self._drawn}
                self._fused = {n for n in names if difference(traced[n], theirs[n]).error}
                return follower, follower.open([*deciding, *names])(sample), traced | kept, deciding
        return self._graph, mine, theirs, []

    def _are_ties(self, sample: Sample, faults: dict[str, Difference], theirs: Tensors) -> bool:
        try:
            differing = {name: theirs[name] for name in faults}
            return hang_on_ties(self._graph, sample, differing, self._tolerance)
        except CannotRunError:
            return False

    def _difference(self, mine: Array, theirs: Array) -> Difference:
        return difference(theirs, mine) if self._graph is self._want else difference(mine, theirs)

    def _mere_noise(
        self, graph: Subject, sample: Sample, faults: dict[str, Difference], smooth: set[str]
    ) -> list[str]:
        """The faults that rounding alone explains. What the user asked for is not excused."""
        names = smooth - set(self._want.outputs if sample.is_given else ())
        measured = [name for name in faults if name in names and math.isfinite(faults[name].error)]
        if self._is_strict or not measured:
            return []
        noise = rounding_noise(graph, sample, measured)
        excused = [name for name in measured if faults[name].error <= _NOISE_MARGIN * noise[name]]
        if excused:
            worst = max(excused, key=noise.__getitem__)
            self._remark(
                f"left out: {_count(len(excused), 'tensor')} on {sample.description}, where "
                f"rounding alone moves {worst} by {noise[worst]:.0e}"
            )
        return excused

    def _fault(self, graph: Subject, name: str, mine: Array, theirs: Array) -> Difference | None:
        found = self._difference(mine, theirs)
        if not exceeds(found.error, self._tolerance):
            return None
        return None if isinstance(graph, Follower) and graph.allows(name, mine, theirs) else found

    def _mismatch(
        self, graph: Subject, sample: Sample, faults: dict[str, Difference]
    ) -> MismatchError:
        events.step("Looking for the first layer that differs")
        order = {name: index for index, name in enumerate(self._graph.values)}
        name = min(faults, key=lambda name: order.get(name, -1))
        before = [n for n in self._shared if order[n] < order.get(name, 0) and n not in self._drawn]
        found, judge = (name, faults[name]), functools.partial(self._fault, graph)
        with suppress(CannotRunError):
            found = first_difference(graph, self._other, sample, before, judge) or found
        layer = self._graph.layer_of(found[0])
        lines = [
            f"The {self._got.label} differs from the {self._want.label}, first at the layer "
            f"{layer}: {self._describe(*found)}."
        ]
        if outputs := [n for n in self._want.outputs if n in faults and n != found[0]]:
            lines.append(f"Further on, {self._describe(outputs[0], faults[outputs[0]])}.")
        lines.append(f"Checked on {sample.description}. Nothing was written.")
        return MismatchError("\n".join(lines), layer)

    def _describe(self, name: str, found: Difference) -> str:
        excess = f"has an error of {found.error:.1e}, and {self._tolerance:g} is allowed"
        return f"the tensor {name} {found.reason or excess}"

    def _remark(self, text: str) -> None:
        self._remarks[text] = None


def _is_alike(mine: Array, theirs: Array) -> bool:
    return (mine.dtype, mine.ndim) == (theirs.dtype, theirs.ndim)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
