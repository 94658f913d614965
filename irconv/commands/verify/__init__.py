"""`verify`: compare any two models, or a model and recorded tensors."""

from __future__ import annotations

import irconv
from irconv.commands.inspect import layers_of
from irconv.commands.job import run_job
from irconv.commands.reproducer.command import Command
from irconv.commands.reproducer.search import Suspect
from irconv.commands.verify.checks import compare_models, compare_recorded
from irconv.commands.verify.models import Model, edited, like_its_conversion, open_models
from irconv.commands.verify.verdict import ModelsDifferError, Verdict
from irconv.errors import InputError
from irconv.options import Checking, Editing, Reading, Writing
from irconv.page.document import Page


def verify(
    a: Reading, b: Reading | None, editing: Editing, checking: Checking, writing: Writing
) -> Verdict:
    """Raises `ModelsDifferError` on a mismatch, after the report is written."""
    if b is None and not checking.expect:
        raise InputError("Name a second model, or give recorded outputs with --expect.")
    if b is None and editing != Editing():
        raise InputError("--swap-rb, --mean and --std say what B takes, and there is no B.")
    with run_job(checking, writing, [], force=None) as job:
        job.protect(a.source, b and b.source)
        job.reproducer.suspects += [Suspect(x, [Command("verify", {})]) for x in (a, b) if x]
        a = like_its_conversion(a, b) if b else a
        first, *copies = open_models("A", a, hints=a)
        reference = edited(first, editing)
        others = open_models("B", b, hints=a) if b else []
        models = [first, *copies, *others]
        job.protect(*(file for model in (reference, *models) for file in model.files))
        verdict = Verdict(
            irconv=irconv.__version__,
            models={model.label: model.facts for model in models},
            comparisons=job.checklist.comparisons,
            not_checked=[check for model in models for check in model.not_checked],
            warnings=job.warnings,
        )
        shown = reference, (others or [first])[0]
        with job.reporting(verdict, lambda: _page(verdict, *shown), json_on_mismatch=True):
            if checking.expect:
                compare_recorded(first, checking.expect, checking, job.checklist)
            for pair in [*((first, x) for x in copies), *((reference, x) for x in others)]:
                compare_models(*pair, checking, job.checklist)
            if verdict.mismatch:
                raise ModelsDifferError(verdict)
            for found in verdict.comparisons:
                found.require_conclusion()
            verdict.coverage = job.checklist.coverage
    return verdict


def _page(verdict: Verdict, a: Model, b: Model) -> Page:
    """The table has the layers of `a`. How `b` was converted is shown if irconv wrote it."""
    origin = b.origin
    return Page(
        title=f"{b.name} against {verdict.comparisons[0].want if b is a else a.name}",
        subtitle="; ".join(
            f"{label}: {facts['format']}, run by {facts['run by']}"
            for label, facts in verdict.models.items()
        ),
        checks=[*(found.as_check() for found in verdict.comparisons), *verdict.not_checked],
        comparisons=verdict.comparisons,
        coverage=verdict.coverage,
        layers=layers_of(a.subject.model) if a.subject.has_layers else [],
        warnings=verdict.warnings,
        conversion=origin.report if origin else None,
        usage=origin.backend.usage(origin.path, origin.report) if origin else "",
    )
