"""The folder that a batch writes to: what in it is ours, and what is up to date."""

from __future__ import annotations

import dataclasses
import functools
import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from irconv import events
from irconv.commands.batch.digests import candidates_digest, content_digest, settings_digest
from irconv.commands.batch.jobs import Job, named_files, scratch_tag
from irconv.commands.batch.summary import FILE_NAME, Result, Summary
from irconv.errors import InputError
from irconv.files.scratch import PREFIX, remove_scratch
from irconv.files.staging import set_aside, staged

_SAVE_SECONDS = 1


class OutputFolder:
    def __init__(self, path: Path, *, force: bool) -> None:
        self._path, self._force = path, force
        known = Summary.read(path / FILE_NAME).jobs if (path / FILE_NAME).exists() else []
        self._results = {result.output: result for result in known}
        self._refused: dict[str, Result] = {}
        self._places: set[Path] = set()
        self._digest = functools.cache(content_digest)
        self._candidates = functools.cache(candidates_digest)
        self._saved_at = 0.0

    @classmethod
    @contextmanager
    def opened(cls, path: Path, *, force: bool) -> Iterator[OutputFolder]:
        """Hold the folder against other batches. Leave it with its summary and no scratch."""
        try:
            path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(path / f".{FILE_NAME}.lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another batch is writing to {path}.") from None
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}.") from None
        with lock:
            folder = cls(path, force=force)
            try:
                yield folder
            finally:
                folder._remove_scratch()
                folder._save()

    def claim(self, jobs: Sequence[Job]) -> list[Job]:
        """The jobs that are due. They are recorded first, so that their outputs count as ours."""
        due: list[Job] = []
        sources = {Path(os.path.realpath(p)) for job in jobs for p in named_files(job.options)}
        for job in jobs:
            events.step(f"Looking at {job.output}")
            try:
                if claimed := self._claim(job, sources):
                    due.append(claimed)
            except OSError as error:
                message = f"{job.path} cannot be written: {error.strerror}."
                self._refused[job.output] = job.result("failed", 2, message)
        self._save()
        return due

    def _claim(self, job: Job, sources: Collection[Path]) -> Job | None:
        self._places.add(Path(os.path.realpath(job.path)).parent)
        earlier = self._results.get(job.output)
        if earlier and not (self._force or job.failure) and self._is_current(job, earlier):
            self._results[job.output] = dataclasses.replace(earlier, status="up to date")
            return None
        if objection := self._objection(job, earlier, sources):
            self._refused[job.output] = job.result("failed", 2, job.failure or objection)
            return None
        written = earlier.sha256 if earlier and job.path.exists() else {}
        if job.failure:
            self._results[job.output] = job.result("failed", 2, job.failure, sha256=written)
            return None
        has_failed = earlier is not None and earlier.status == "failed"
        is_foreign = not written and (earlier is None or has_failed) and job.path.exists()
        if is_foreign and not (self._force or job.path.is_symlink()):
            kept = set_aside(job.path)  # at once, or it would pass for the job's output
            events.warn(f"No batch wrote {job.output}. It is kept as {kept}.")
        self._results[job.output] = job.result("pending", sha256=written)
        return dataclasses.replace(job, replaces=None if is_foreign and self._force else written)

    def record(self, result: Result) -> None:
        if result.status == "failed":  # the older output is still there, and is still ours
            result = dataclasses.replace(result, sha256=self._results[result.output].sha256)
        self._results[result.output] = result
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self._save()

    def summary(self, jobs: Sequence[Job]) -> Summary:
        results = self._results | self._refused
        return Summary([results[job.output] for job in jobs])

    def _is_current(self, job: Job, earlier: Result) -> bool:
        if earlier.settings != settings_digest(job) or earlier.searched is None:
            return False
        if any(self._candidates(Path(f)) != digest for f, digest in earlier.searched.items()):
            return False
        files = earlier.sources | {str(self._path / p): d for p, d in earlier.sha256.items()}
        return all(self._digest(Path(path)) == digest for path, digest in files.items())

    def _objection(self, job: Job, earlier: Result | None, sources: Collection[Path]) -> str | None:
        """To writing in a place where no batch has written."""
        if not job.path.exists() or (earlier and earlier.sha256):
            return None
        place = job.path.resolve()
        if source := next((path for path in sources if path.is_relative_to(place)), None):
            return f"Writing {job.path} would destroy {source}. Choose another name or folder."
        if not earlier and not self._force:
            return f"{job.path} exists, and no batch wrote it. Give --force to replace it."
        return None

    def _save(self) -> None:
        with staged(self._path / FILE_NAME, [], force=True) as path:
            path.write_text(Summary(list(self._results.values())).to_json(), encoding="utf-8")
        self._saved_at = time.monotonic()

    def _remove_scratch(self) -> None:
        """Of a machine that went down. No other batch is using this tag, since we hold the lock."""
        pattern = f"{PREFIX}{scratch_tag(self._path.absolute())}*/"
        for place in self._places:
            with suppress(OSError):
                for scratch in place.glob(pattern):
                    remove_scratch(scratch)
