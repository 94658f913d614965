"""An error above the tolerance that near ties, random numbers or rounding account for."""

from __future__ import annotations

from irconv.errors import MismatchError
from irconv.graph.runtime import CannotRunError
from irconv.verification.comparison import compare
from irconv.verification.subject import Sample, Subject


def excuse(got: Subject, want: Subject, sample: Sample, tolerance: float | None) -> str | None:
    """The remark to make, if the checks of a conversion would let this pass, and can say why."""
    try:
        check = compare(got, want, [sample], (), tolerance)
    except (MismatchError, CannotRunError):
        return None
    why = check.detail.partition("; ")[2]
    return f"An error above the tolerance is no mismatch here: {why}." if why else None
