"""What became of each job. The summary on disk is also the state that a second run starts from."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from irconv.errors import InputError

VERSION = 1
FILE_NAME = "irconv-batch.json"

Status = Literal["converted", "up to date", "failed", "pending"]

_KINDS: dict[str, Any] = {
    "exit_code": int,
    "error": int | float | None,
    "seconds": int | float,
    **dict.fromkeys(["not_checked", "warnings"], list),
    **dict.fromkeys(["sha256", "sources", "searched"], dict),
}
"""Of the fields of a `Result` that are no strings."""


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
    searched: dict[str, str] | None = None
    """A digest of the candidates in each folder where a file was sought; 0.1.0 recorded none."""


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
        facts = asdict(self)
        for job in facts["jobs"]:
            if job["searched"] is None:
                del job["searched"]
        return json.dumps({"version": VERSION, **facts}, indent=1) + "\n"

    @classmethod
    def read(cls, path: Path) -> Summary:
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored["version"]) != VERSION:
                raise InputError(
                    f"{path} has version {version!r:.60}, and this irconv reads {VERSION}.\n"
                    "Upgrade irconv, or choose another folder."
                )
            return cls([_stored_result(job) for job in stored["jobs"]])
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{path} is no summary of a batch: {error!r}\n"
                "Choose another folder, or move it away and give --force to convert everything."
            ) from None


def _stored_result(job: Any) -> Result:
    """Within a version, a later release may have added keys."""
    known = {key: job[key] for key in Result.__dataclass_fields__ if key in job}
    for key, value in known.items():
        kind = _KINDS.get(key, str)
        if not isinstance(value, kind) or (kind is dict and "\0" in "".join(value)):
            raise ValueError(f"a job's {key} is {value!r:.60}")
    return Result(**known)
