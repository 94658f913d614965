"""The page for `verify`."""

from __future__ import annotations

from irconv.diffing.sides import Side
from irconv.diffing.verdict import Verdict
from irconv.page.document import Page, layers_of
from irconv.page.plot import Curve
from irconv.report import Check


def page_of(verdict: Verdict, a: Side, b: Side) -> Page:
    """The table has the layers of `a`. How `b` was converted is shown if irconv wrote it."""
    found = verdict.mismatch or verdict.comparisons[-1]
    steps = found.depth
    isolated = {i: step.isolated for i, step in enumerate(steps) if step.isolated is not None}
    checks = [
        Check(f"{each.name}: {x.name}", x.error, each.tolerance, "; ".join(each.samples))
        for each in verdict.comparisons
        for x in each.outputs
    ]
    page = Page(
        title=f"{_name(b)} against {found.want if b is a else _name(a)}",
        subtitle="; ".join(
            f"{label}: {facts['format']}, run by {facts['run by']}"
            for label, facts in verdict.models.items()
        ),
        outcome="agrees" if found.agrees else "differs",
        findings=found.describe(),
        checks=[*checks, *verdict.not_checked],
        layers=layers_of(a.model) if a.has_graph else [],
        warnings=verdict.warnings,
        tolerance=found.tolerance,
        depth=[step.layer for step in steps],
        curves=[
            Curve("accumulated", {i: step.accumulated for i, step in enumerate(steps)}),
            Curve(f"in isolation, fed the tensors of {found.want}", isolated, is_joined=False),
        ],
        marked=steps.index(found.fault.step) if found.fault else None,
        errors={step.layer: step.accumulated for step in steps},
    )
    if b.origin:
        report = b.origin.report
        page.ports = [("input", port) for port in report.inputs]
        page.ports += [("output", port) for port in report.outputs]
        page.passes, page.usage = report.passes, b.origin.backend.usage(b.origin.path, report)
    return page


def _name(side: Side) -> str:
    if side.origin:
        return side.origin.path.resolve().name
    return side.files[0].name if side.files else side.label
