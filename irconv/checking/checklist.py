"""The checks of one command, in their order: made, or with the reason why not."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from irconv.checking.comparing import compare
from irconv.checking.measures import Measure
from irconv.checking.pair import Pairing, by_name
from irconv.checking.results import Comparison
from irconv.checking.subject import Sample, Subject
from irconv.report import Check, Coverage, Tally

_NOT_WRITTEN = "Nothing was written."


@dataclasses.dataclass
class Checklist:
    tolerance: float | None = None
    with_depth: bool = False
    """Whether each layer is measured even where all agree, as for the HTML report."""
    checks: list[Check] = dataclasses.field(default_factory=list)
    comparisons: list[Comparison] = dataclasses.field(default_factory=list)

    def compare(
        self,
        reference: Subject,
        candidate: Subject,
        samples: Sequence[Sample],
        pairing: Pairing = by_name,
        measure: Measure | None = None,
    ) -> Comparison:
        """Make a check, whatever comes of it."""
        measure = measure or Measure(reference.model, candidate.model, tolerance=self.tolerance)
        found = compare(reference, candidate, samples, pairing, measure, with_depth=self.with_depth)
        self.comparisons.append(found)
        self.checks.append(found.as_check())
        return found

    def require(self, found: Comparison, advice: str = "", *, conclusion: bool = True) -> None:
        """Before an output is written: exit 1 on a mismatch, and 2 if nothing was compared."""
        found.require_agreement(f"{advice}\n{_NOT_WRITTEN}".lstrip())
        if conclusion:
            found.require_conclusion(", or write it unchecked with --no-verify")

    @property
    def coverage(self) -> Coverage | None:
        """A part counts if every comparison exercised it."""
        found = [each.coverage for each in self.comparisons if each.coverage]
        if not found:
            return None
        kinds = zip(*((x.layers, x.weights, x.branches) for x in found), strict=True)
        return Coverage(*map(_in_all, kinds))

    def skip(self, name: str, reason: str) -> None:
        self.checks.append(Check(name, detail=reason))

    def remark(self, text: str) -> None:
        """On the last check."""
        last = self.checks[-1]
        self.checks[-1] = dataclasses.replace(last, detail=f"{last.detail}; {text}")


def _in_all(tallies: Sequence[Tally]) -> Tally:
    """Counted in the first graph, which is nearest to the source."""
    missed = list(dict.fromkeys(name for tally in tallies for name in tally.missed))
    total = max(tallies[0].total, len(missed))
    return Tally(total, total - len(missed), missed)
