"""What `verify` found."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, field

from irconv.errors import MismatchError
from irconv.report import Check

VERSION = 1


@dataclass(frozen=True)
class Output:
    """The largest error of one output, over all samples."""

    name: str
    other_name: str
    error: float
    reason: str = ""
    """What is wrong, if the error is infinite."""


@dataclass(frozen=True)
class Step:
    """A tensor that both sides compute, under the names of its layers."""

    layer: str
    other_layer: str
    accumulated: float
    isolated: float | None
    """With the layer fed the other side's input, if it runs on that."""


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

    def describe(self) -> list[str]:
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
    """Of a model with another, or with recorded tensors."""

    got: str
    want: str
    tolerance: float
    samples: list[str]
    outputs: list[Output]
    agrees: bool = True
    fault: Fault | None = None
    """The first layer that differs, if it could be found."""
    depth: list[Step] = field(default_factory=list)
    """Measured on a mismatch, and for the HTML report."""
    remarks: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.got} against {self.want}"

    def describe(self) -> list[str]:
        """A headline, then the details."""
        if self.agrees:
            return [f"{self.got} agrees with {self.want}.", *self.remarks]
        lines = [f"{self.got} differs from {self.want}."]
        if self.fault:
            step = self.fault.step
            alias = f" ({step.other_layer} in {self.got})" * (step.other_layer != step.layer)
            headline = f"{self.got} differs from {self.want}, first at the layer {step.layer}"
            lines = [f"{headline}{alias}.", *self.fault.describe()]
        worst = max(self.outputs, key=lambda output: output.error)
        if worst.error > self.tolerance:
            excess = f"has an error of {worst.error:.1e}, and {self.tolerance:g} is allowed"
            lines.append(f"The tensor {worst.name} {worst.reason or excess}.")
        return [*lines, *self.remarks]


@dataclass
class Verdict:
    irconv: str
    models: dict[str, dict[str, object]]
    """For A and B: the files, the format, and what ran them."""
    comparisons: list[Comparison]
    not_checked: list[Check]
    warnings: list[str]

    @property
    def mismatch(self) -> Comparison | None:
        return next((found for found in self.comparisons if not found.agrees), None)

    def to_json(self) -> str:
        """JSON has no infinity, so an infinite error is the string "inf"."""

        def plain(items: list[tuple[str, object]]) -> dict[str, object]:
            return {key: "inf" if value == math.inf else value for key, value in items}

        head = {"version": VERSION, "agrees": self.mismatch is None}
        return json.dumps(head | asdict(self, dict_factory=plain), indent=1) + "\n"


class ModelsDifferError(MismatchError):
    """A `MismatchError` with all that `verify` found."""

    def __init__(self, verdict: Verdict) -> None:
        found = verdict.mismatch
        assert found is not None
        layer = found.fault.step.layer if found.fault else None
        super().__init__("\n".join(found.describe()), layer)
        self.verdict = verdict


def format_error(error: float) -> str:
    return "infinite" if math.isinf(error) else f"{error:.1e}" if error else "0"
