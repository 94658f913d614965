"""What a comparison found, in data and in words."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from irconv.checking.pair import Trial
from irconv.checking.segments import Segment
from irconv.errors import InputError, MismatchError
from irconv.report import Check, Coverage


@dataclass(frozen=True)
class Output:
    """The largest error of one output, over all samples."""

    name: str
    other_name: str
    error: float
    reason: str
    """What is wrong, where the error does not tell."""
    tolerance: float

    def describe(self) -> str:
        excess = f"has an error of {self.error:.1e}, and {self.tolerance:g} is allowed"
        return f"The tensor {self.name} {self.reason or excess}."


@dataclass(frozen=True)
class Step:
    """A tensor that both sides compute, under the names of its layers."""

    layer: str
    other_layer: str
    accumulated: float
    isolated: float | None
    """With the layer given the same input on both sides, if it runs on that."""


@dataclass(frozen=True)
class Cause:
    """A change that was tried, and that makes the layer agree."""

    kind: str
    description: str
    error: float
    """What is left of the error in isolation."""


@dataclass(frozen=True)
class Fault:
    step: Step
    causes: list[Cause]
    remarks: list[str]
    weight: str = ""
    """How a weight differs, if that was found by comparing its elements, and not by a run."""

    def describe(self) -> list[str]:
        if self.weight:
            return [self.weight, *self.remarks]
        step = self.step
        isolated = "not measured" if step.isolated is None else format_error(step.isolated)
        lines = [f"Error in isolation: {isolated}; accumulated: {format_error(step.accumulated)}."]
        lines += [
            f"Likely cause: {x.description}. "
            f"With that undone, the error is {format_error(x.error)}."
            for x in self.causes
        ]
        if not self.causes:
            lines.append("None of the simple causes that were tried explains it.")
        return lines + self.remarks


@dataclass
class Comparison:
    """Of a candidate, labelled `got`, with a reference, labelled `want`."""

    got: str
    want: str
    tolerance: float
    """That of the tensor that came closest to its own."""
    samples: list[str]
    outputs: list[Output]
    agrees: bool = True
    fault: Fault | None = None
    """The first layer that differs, if it could be found."""
    depth: list[Step] = field(default_factory=list)
    """Measured on a mismatch, and for the HTML report."""
    remarks: list[str] = field(default_factory=list)
    error: float | None = None
    """That of the same tensor; None if nothing was compared."""
    scope: str = ""
    """What was compared, in words."""
    evidence: list[str] = field(default_factory=list)
    """After a mismatch: the tensor that shows it, and the sample."""
    inconclusive: str = ""
    """Why it is no pass, although no difference was found."""
    coverage: Coverage | None = None
    """Measured where the two agree."""
    segment: Segment | None = field(default=None, repr=False)
    """After a mismatch: the smallest piece that was found to show it. No report holds it."""
    trial: Trial | None = field(default=None, repr=False)
    """Likewise: the sample that shows it, with the results of both sides."""

    @property
    def name(self) -> str:
        return f"{self.got.removeprefix('the ')} against {self.want.removeprefix('the ')}"

    @property
    def layer(self) -> str | None:
        """The first that differs, as the reference calls it."""
        return self.fault.step.layer if self.fault else None

    def describe(self) -> list[str]:
        """A headline, then the details."""
        got, remarks = _capitalised(self.got), [f"{_capitalised(x)}." for x in self.remarks]
        if self.agrees and self.inconclusive:
            return [f"{got} could not be checked against {self.want}: {self.inconclusive}."]
        if self.agrees:
            return [f"{got} agrees with {self.want}.", *remarks]
        if self.fault is None:
            return [f"{got} differs from {self.want}.", *self.evidence, *remarks]
        step = self.fault.step
        alias = f" ({step.other_layer} in {self.got})" * (step.other_layer != step.layer)
        headline = f"{got} differs from {self.want}, first at the layer {step.layer}{alias}."
        return [headline, *self.fault.describe(), *self.evidence, *remarks]

    def as_check(self) -> Check:
        """Its line in a summary."""
        if self.agrees and self.inconclusive:
            return Check(self.name, detail=self.inconclusive)
        details = [self.scope, *self.remarks] if self.agrees else ["failed"]
        return Check(self.name, self.error, self.tolerance, "; ".join(details))

    def require_agreement(self, advice: str = "") -> None:
        """`advice` is for a mismatch."""
        if not self.agrees:
            message = "\n".join([*self.describe(), advice]).rstrip()
            raise MismatchError(message, self.layer, self.name)

    def require_conclusion(self, advice: str = "") -> None:
        if self.inconclusive:
            raise InputError(f"{self.describe()[0]}\nGive other inputs with --sample{advice}.")


def format_error(error: float) -> str:
    return "infinite" if math.isinf(error) else f"{error:.1e}" if error else "0"


def _capitalised(text: str) -> str:
    """Unless it starts with a name from the model."""
    return (
        text[0].upper() + text[1:]
        if text.startswith(("the ", "on ", "near ", "both ", "in "))
        else text
    )
