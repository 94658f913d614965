"""The comparisons of `verify`: of two models, and of a model with recorded tensors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from irconv import events
from irconv.checking.by_numbers import by_numbers
from irconv.checking.checklist import Checklist
from irconv.checking.ports import pair_ports
from irconv.checking.samples.search import find_samples
from irconv.commands.verify.given import recording_for, sample_for
from irconv.commands.verify.models import Model
from irconv.errors import InputError
from irconv.options import Checking
from irconv.runtime.sessions import CannotRunError

_EDITS = {"swap_rb": "--swap-rb", "normalise_input": "--mean or --std"}


def compare_models(a: Model, b: Model, options: Checking, checklist: Checklist) -> None:
    try:
        reference, candidate = pair_ports(a.subject, b.subject)
    except InputError as error:
        advice = (
            "Choose the outputs with --outputs and --outputs-b, and the sizes with --input-shape"
        )
        raise InputError(f"{error}\n{advice} and --input-shape-b.") from None
    events.step("Finding inputs to check with")
    samples = find_samples(reference, sample_for(reference.model, a.edits, options))
    events.step(f"Running {b.label}")
    for sample in samples:
        advice = "Give inputs that suit both with --sample, and fix their size with --input-shape."
        with _refused(f"{b.label} does not run on {sample.description}, as {a.label} does", advice):
            candidate.run([sample])
    found = checklist.compare(reference, candidate, samples, by_numbers)
    if not found.agrees and not a.edits:
        found.remarks += _remarks_on_edits(a, b)


def compare_recorded(a: Model, path: Path, options: Checking, checklist: Checklist) -> None:
    sample = sample_for(a.subject.model, None, options)
    assert sample is not None
    with _refused(f"{a.label} does not run on {sample.description}"):
        recording = recording_for(a.subject, sample, path)
    checklist.compare(recording, a.subject, [sample])


@contextmanager
def _refused(headline: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except CannotRunError as error:
        raise InputError(f"{headline}: {error}\n{advice}".rstrip()) from None


def _remarks_on_edits(a: Model, b: Model) -> Iterator[str]:
    done = [
        {x.name for x in side.origin.report.passes if x.changed} if side.origin else set()
        for side in (a, b)
    ]
    for name, flag in _EDITS.items():
        if name in done[0] ^ done[1]:
            label = a.label if name in done[0] else b.label
            yield f"{label} was converted with {flag}, so it is meant for other inputs"
