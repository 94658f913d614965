"""`verify`: compare any two models, or a model and recorded tensors.

sides, ports    read each model, run it as it is on disk, and pair the inputs and outputs
traces          bring both graphs into one form, and compute all their tensors
pairing         find the tensors that both have
locating        measure each layer, alone and in its place, and choose the one at fault
causes          try the changes that might make that layer agree
"""

from __future__ import annotations

from pathlib import Path

import irconv
from irconv import events, page
from irconv.diffing.models import compare_models
from irconv.diffing.recorded import compare_recorded
from irconv.diffing.sides import edited, open_sides
from irconv.diffing.verdict import ModelsDifferError, Verdict
from irconv.errors import InputError
from irconv.files.snapshot import check_unchanged, snapshot
from irconv.files.staging import check_report_destination, staged_report
from irconv.options import Checking, Editing, Reading, check_report_name


def verify(
    a: Reading, b: Reading | None, editing: Editing, checking: Checking, report: Path | None
) -> Verdict:
    """Raises `ModelsDifferError` on a mismatch, after the report is written."""
    if b is None and not checking.expect:
        raise InputError("Name a second model, or give recorded outputs with --expect.")
    if b is None and editing != Editing():
        raise InputError("--swap-rb, --mean and --std say what B takes, and there is no B.")
    check_report_name(report)
    with events.collected_warnings() as warnings, snapshot():
        sides = open_sides("A", a, hints=a)
        first = reference = second = sides[0]
        pairs = [(first, copy) for copy in sides[1:]]
        if b:
            reference, others = edited(first, editing), open_sides("B", b, hints=a)
            pairs += [(reference, side) for side in others]
            sides, second = [*sides, *others], others[0]
        sources = [file for side in (reference, *sides) for file in side.files]
        sources += filter(None, [checking.sample, checking.expect])
        if report:
            check_report_destination(report, sources, force=None)
        with_depth = page.is_page(report)
        comparisons = [compare_models(*pair, checking, with_depth=with_depth) for pair in pairs]
        if checking.expect:
            comparisons.insert(0, compare_recorded(first, checking.expect, checking))
        check_unchanged()
    verdict = Verdict(
        irconv=irconv.__version__,
        models={side.label: side.facts for side in sides},
        comparisons=comparisons,
        not_checked=[check for side in sides for check in side.not_checked],
        warnings=warnings,
    )
    if report:
        text = verdict.to_json()
        if with_depth:
            from irconv.page.verification import page_of

            text = page_of(verdict, reference, second).to_html()
        with staged_report(report, sources, force=None) as path:
            path.write_text(text, encoding="utf-8", errors="replace")
    if verdict.mismatch:
        raise ModelsDifferError(verdict)
    return verdict
