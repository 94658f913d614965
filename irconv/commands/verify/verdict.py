"""What `verify` found."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from irconv.checking.results import Comparison
from irconv.errors import MismatchError
from irconv.report import Check, Coverage

VERSION = 1
_UNSHOWN: dict[str, Any] = {"segment": None, "trial": None}
"""The fields of a comparison that hold graphs and tensors."""


@dataclass
class Verdict:
    irconv: str
    models: dict[str, dict[str, object]]
    """For A and B: the files, the format, and what ran them."""
    comparisons: list[Comparison]
    not_checked: list[Check]
    warnings: list[str]
    coverage: Coverage | None = None
    """Of all comparisons together; None after a mismatch."""

    @property
    def mismatch(self) -> Comparison | None:
        return next((found for found in self.comparisons if not found.agrees), None)

    def to_json(self) -> str:
        """JSON has no infinity, so an infinite error is the string "inf"."""

        def plain(items: list[tuple[str, object]]) -> dict[str, object]:
            return {key: "inf" if x == math.inf else x for key, x in items if key not in _UNSHOWN}

        shown = replace(self, comparisons=[replace(x, **_UNSHOWN) for x in self.comparisons])
        head = {"version": VERSION, "agrees": self.mismatch is None}
        return json.dumps(head | asdict(shown, dict_factory=plain), indent=1) + "\n"


class ModelsDifferError(MismatchError):
    """A `MismatchError` with all that `verify` found."""

    def __init__(self, verdict: Verdict) -> None:
        found = verdict.mismatch
        assert found is not None
        super().__init__("\n".join(found.describe()), found.layer)
        self.verdict = verdict
