"""A job is one model to one target. All jobs are checked before any is run."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from irconv import registry
from irconv.commands.batch.summary import FILE_NAME, Result, Status
from irconv.commands.convert import choose_backend
from irconv.errors import InputError
from irconv.files.diagnose import unreadable
from irconv.files.staging import BatchRecord
from irconv.options import Checking, Editing, Reading, Writing
from irconv.options.declaring import parse
from irconv.options.values import Code, parse_source

PATH_OPTIONS = ("weights", "sample", "expect", "calibrate")
MAX_JOBS = 100_000
_LISTED = 100


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    """The output's path within the batch's folder, without the target's ending."""
    options: Mapping[str, Any]
    """Keyword arguments of `irconv.convert`, with absolute paths, as JSON can hold them."""
    targets: Sequence[str] = ()
    faults: Sequence[str] = ()
    failure: str = ""
    """Why its jobs fail at once. Unlike `faults`, this does not keep the others from running."""


@dataclass(frozen=True)
class Job:
    name: str
    target: str
    output: str
    """Relative to the batch's folder, and so the job's key."""
    options: Mapping[str, Any]
    folder: str
    failure: str = ""
    replaces: Mapping[str, str] | None = None
    """The digests of the files that it may discard; None if it may discard any."""

    @property
    def path(self) -> Path:
        return Path(self.folder, self.output)

    @property
    def record(self) -> BatchRecord:
        if self.replaces is None:
            return BatchRecord(scratch_tag(self.folder))
        written = {Path(self.folder, name): digest for name, digest in self.replaces.items()}
        return BatchRecord(scratch_tag(self.folder), written)

    def result(self, status: Status, exit_code: int = 0, message: str = "", **more: Any) -> Result:
        return Result(self.name, self.target, self.output, status, exit_code, message, **more)


def scratch_tag(folder: Path | str) -> str:
    """Tells the scratch folders of the batches that write to `folder` from all others."""
    return f"batch-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]}-"


def plan(
    models: Sequence[Model], targets: Sequence[str], folder: Path, *, verify: bool, origin: Path
) -> list[Job]:
    """The jobs, or one error that lists everything that is wrong with them."""
    if sum(len(targets or model.targets) for model in models) > MAX_JOBS:
        raise InputError(f"{origin} has over {MAX_JOBS:,} jobs. Split it.")
    backends = registry.backends()
    jobs = {model: list(_jobs(model, targets, backends, folder, verify)) for model in models}
    planned = [job for own in jobs.values() for job in own]
    faults: dict[str, None] = {}
    for name, fault in itertools.chain(_faults(jobs, not origin.is_dir()), _clashes(planned)):
        if len(faults) == _LISTED:
            faults["There may be more."] = None
            break
        faults[f"{name}: {fault}"] = None
    if faults:
        headline = f"{origin} cannot be run, and nothing was converted:"
        raise InputError("\n".join([headline, *faults]))
    return planned


def named_files(options: Mapping[str, Any]) -> list[Path]:
    source = parse_source(options.get("source"))
    named = [source.module if isinstance(source, Code) else source]
    named += [Path(options[key]) for key in PATH_OPTIONS if key in options]
    return [path for path in named if isinstance(path, Path)]


def _jobs(
    model: Model,
    targets: Sequence[str],
    backends: Mapping[str, registry.Backend],
    folder: Path,
    verify: bool,
) -> Iterator[Job]:
    options = model.options if verify else {**model.options, "verify": False}
    for target in dict.fromkeys(targets or model.targets):
        suffixes = backends[target].suffixes if target in backends else ()
        output = model.name + (suffixes[0] if suffixes else f"-{target}")
        yield Job(model.name, target, output, options, str(folder.absolute()), model.failure)


def _faults(jobs: Mapping[Model, Sequence[Job]], is_manifest: bool) -> Iterator[tuple[str, str]]:
    for model, own in jobs.items():
        named = named_files(model.options) if is_manifest else []
        found = [*model.faults, *filter(None, map(_why_absent, named))]
        found += ["it has no target. Give --to, or `to` in a manifest."] * (not own)
        yield from ((model.name, fault) for fault in found)
        for job in () if model.faults else own:
            yield from ((model.name, fault) for fault in _option_faults(job))


def _clashes(jobs: Sequence[Job]) -> Iterator[tuple[str, str]]:
    """Some file systems ignore case."""
    firsts = {job.output.casefold(): job for job in reversed(jobs)}
    for job in jobs:
        if firsts[job.output.casefold()] is not job:
            yield job.name, "another model has this name."
        for folder in map(str, PurePosixPath(job.output).parents):
            if folder.casefold() in firsts or folder.casefold() == FILE_NAME:
                yield job.name, f"it would lie within {folder}, which the batch writes."


def _why_absent(path: Path) -> str | None:
    try:
        # A TensorFlow checkpoint is named by the start of its files' names.
        is_there = path.exists() or Path(f"{path}.index").exists()
    except OSError as error:
        return str(unreadable(path, error))
    return None if is_there else f"{path} does not exist."


def _option_faults(job: Job) -> list[str]:
    try:
        given = {**job.options, "to": job.target, "output": job.path}
        Reading.of(None, given)
        choose_backend(parse(Editing, given), parse(Checking, given), parse(Writing, given))
    except InputError as error:
        return [" ".join(str(error).splitlines())]
    return []
