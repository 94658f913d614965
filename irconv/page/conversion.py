"""The page for a conversion, whether it passed its checks or not."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from irconv.conversion import Conversion
from irconv.errors import MismatchError
from irconv.page.document import Outcome, Page, layers_of
from irconv.page.plot import Curve
from irconv.report import Check, Report
from irconv.verification.depth import Profile


def page_of(
    report: Report,
    conversion: Conversion,
    output: Path,
    profiles: Sequence[Profile],
    mismatch: MismatchError | None,
) -> Page:
    layers, checks = layers_of(conversion.imported.model), report.checks
    outcome, findings = _judge(checks)
    if mismatch:
        checks = [profile.check or _failed(profile) for profile in profiles]
        first, *rest = str(mismatch).splitlines()
        headline, _, detail = first.partition(": the tensor ")
        details = [f"The tensor {detail}"] * bool(detail)
        outcome, findings = "differs", [headline + "." * bool(detail), *details, *rest]
    # A pass may merge layers. A tensor counts to the one that the last comparison knew it by.
    owners = {tensor: layer for profile in profiles for tensor, layer in profile.layers.items()}
    by_layer = [{owners[tensor]: e for tensor, e in p.errors.items()} for p in profiles]
    measured = dict.fromkeys(layer for found in by_layer for layer in found)
    depth = _merged([layer.name for layer in layers if layer.name in measured], list(measured))
    position = {layer: index for index, layer in enumerate(depth)}
    curves = [
        Curve(profile.name, {position[layer]: error for layer, error in found.items()})
        for profile, found in zip(profiles, by_layer, strict=True)
    ]
    files = report.source["files"]
    assert isinstance(files, list)
    return Page(
        title=f"{files[0] if files else 'A live model'} \N{RIGHTWARDS ARROW} {output.name}",
        subtitle=f"From {report.source['format']} to {report.target}",
        outcome=outcome,
        findings=findings,
        checks=checks,
        layers=layers,
        warnings=report.warnings,
        tolerance=profiles[-1].tolerance if profiles else 0,
        depth=depth,
        curves=curves,
        marked=position.get(mismatch.layer or "") if mismatch else None,
        errors={layer: max(found.get(layer, 0) for found in by_layer) for layer in depth},
        ports=[*(("input", p) for p in report.inputs), *(("output", p) for p in report.outputs)],
        passes=report.passes,
        usage="" if mismatch else conversion.backend.usage(output, report),
    )


def _judge(checks: Sequence[Check]) -> tuple[Outcome, list[str]]:
    errors = [check.error for check in checks if check.error is not None]
    if not errors:
        return "unchecked", ["The model was written, and no check was made."]
    findings = ["Every check that could be made passed."]
    findings.append(f"The largest error is {max(errors):.1e}.")
    if skipped := [check.name for check in checks if not check.made]:
        findings.append(f"Not checked: {'; '.join(skipped)}.")
    return "agrees", findings


def _failed(profile: Profile) -> Check:
    worst = max(profile.errors.values(), default=float("inf"))
    return Check(profile.name, worst, profile.tolerance, "failed; this is its worst layer")


def _merged(known: list[str], measured: Sequence[str]) -> list[str]:
    """A layer that a pass added goes behind the one that was measured before it."""
    seen = set(known)
    for index, layer in enumerate(measured):
        if layer not in seen:
            known.insert(known.index(measured[index - 1]) + 1 if index else 0, layer)
    return known
