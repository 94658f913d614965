"""What became of each job. The summary on disk is also the state that a second run starts from."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from irconv.errors import InputError

VERSION = 1
FILE_NAME = "irconv-batch.json"

Status = Literal["converted", "up to date", "failed", "pending"]


@dataclass(frozen=True)
class Result:
    name: str
    target: str
    output: str
    status: Status
    exit_code: int = 0
    message: str = ""
    error: float | None = None
    """The largest that a check measured."""
    not_checked: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
    sha256: dict[str, str] = field(default_factory=dict)
    """Of each file that was written, by its path in the batch's folder."""
    sources: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that was read."""
    settings: str = ""
    """A digest of the options and of irconv's version."""


@dataclass(frozen=True)
class Summary:
    jobs: list[Result]
    warnings: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        """A bug before a mismatch before bad input."""
        codes = {result.exit_code for result in self.jobs}
        return next((code for code in (3, 1, 2) if code in codes), 0)

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=1) + "\n"

    @classmethod
    def read(cls, path: Path) -> Summary:
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] != VERSION:
                raise InputError(f"{path} is of version {stored['version']}: upgrade irconv.")
            return cls([Result(**job) for job in stored["jobs"]])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is no summary of a batch: {error!r}\n"
                "Remove it, and give --force to convert everything again."
            ) from None
