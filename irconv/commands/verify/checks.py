"""The comparisons of `verify`: of two models, and of a model with recorded tensors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from irconv import events
from irconv.checking.by_numbers import by_numbers
from irconv.checking.checklist import Checklist
from irconv.checking.ports import pair_ports
from irconv.checking.samples.further import has_negative_indices
from irconv.checking.samples.search import failures, find_samples
from irconv.checking.subject import Sample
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
    given = sample_for(reference.model, a.edits, options)
    samples = find_samples(reference, given, candidate.model)
    events.step(f"Running {b.label}")
    advice = "Give inputs that suit both with --sample, and fix their size with --input-shape."

    def headline(sample: Sample) -> str:
        return f"{b.label} does not run on {sample.description}, as {a.label} does"

    with _refused(headline(samples[0]), advice):
        failed = failures(candidate, samples)
    # Most frameworks refuse an index that counts from the end, and no user relies on it there.
    unfit = [x for x in failed if not (x.is_further and has_negative_indices(reference.model, x))]
    if all(sample.is_further for sample in unfit):
        taken = [sample for sample in samples if sample not in failed]
        found = checklist.compare(reference, candidate, taken, by_numbers)
        if not found.agrees:
            found.remarks += () if a.edits else _remarks_on_edits(a, b)
            return
        if failed:
            checklist.remark(f"{b.label} takes no negative indices")
    if unfit:  # B takes less than A does, so they are not alike
        raise InputError(f"{headline(unfit[0])}: {failed[unfit[0]]}\n{advice}")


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
