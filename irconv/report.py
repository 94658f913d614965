"""The report: what was converted, how its ports changed, and what was checked."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

VERSION = 1
FILE_NAME = "report.json"


@dataclass(frozen=True)
class Port:
    """An input or output: `target_tensor == source_tensor.transpose(perm)`."""

    name: str
    target_name: str
    dtype: str
    shape: list[int | str | None] | None
    perm: list[int] | None


@dataclass(frozen=True)
class Check:
    """A comparison that passed with `error`, or one that was not made, with the reason."""

    name: str
    error: float | None = None
    tolerance: float | None = None
    detail: str = ""

    @property
    def made(self) -> bool:
        return self.error is not None


@dataclass
class Report:
    irconv: str
    source: dict[str, object]
    target: str
    inputs: list[Port]
    outputs: list[Port]
    needs_source: bool = False
    files: list[str] = field(default_factory=list)
    """What the output consists of. `--force` replaces a folder only if it holds nothing else."""
    passes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    engine: str | None = None
    precision: str | None = None
    size: int | None = None
    """In bytes, without this report."""
    float_size: int | None = None
    """With `precision`: the size of the float32 artifact, if one was written to be checked."""

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=1) + "\n"
