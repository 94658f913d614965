"""The folder that a batch writes to: what in it is ours, and what is up to date."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from irconv import events
from irconv.batching.digests import content_digest, settings_digest
from irconv.batching.jobs import Job, named_files
from irconv.batching.summary import FILE_NAME, Result, Summary
from irconv.errors import InputError
from irconv.files.staging import SCRATCH_PREFIX, staged

_SAVE_SECONDS = 1


class OutputFolder:
    def __init__(self, path: Path, *, force: bool) -> None:
        self._path, self._force = path, force
        known = Summary.read(path / FILE_NAME).jobs if (path / FILE_NAME).exists() else []
        self._results = {result.output: result for result in known}
        self._refused: dict[str, Result] = {}
        self._places: set[Path] = set()
        self._digest = functools.cache(content_digest)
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
                folder._save()
                folder._remove_scratch()

    def claim(self, jobs: Sequence[Job]) -> list[Job]:
        """The jobs that are due. They are recorded first, so that their outputs count as ours."""
        due = []
        sources = {path.resolve() for job in jobs for path in named_files(job.options)}
        for job in jobs:
            events.step(f"Looking at {job.output}")
            self._places.add(job.path.parent)
            earlier = self._results.get(job.output)
            if earlier and not self._force and self._is_current(job, earlier):
                self._results[job.output] = dataclasses.replace(earlier, status="up to date")
            elif objection := self._objection(job, earlier, sources):
                self._refused[job.output] = job.result("failed", 2, objection)
            else:
                self._keep_edits(job, earlier)
                written = earlier.sha256 if earlier and job.path.exists() else {}
                self._results[job.output] = job.result("pending", sha256=written)
                due.append(job)
        self._save()
        return due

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
        if earlier.settings != settings_digest(job):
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

    def _keep_edits(self, job: Job, earlier: Result | None) -> None:
        """Move aside what someone has changed, or has put in a failed job's place."""
        if earlier is None or earlier.status == "pending" or self._force or not job.path.exists():
            return
        digests = [(self._digest(self._path / p), then) for p, then in earlier.sha256.items()]
        if not digests or any(now and now != then for now, then in digests):
            names = (f"{job.path.name}.changed{number or ''}" for number in itertools.count())
            aside = next(p for name in names if not (p := job.path.with_name(name)).exists())
            job.path.rename(aside)
            events.warn(f"{job.output} is not as a batch wrote it. It is kept as {aside}.")

    def _save(self) -> None:
        with staged(self._path / FILE_NAME, [], force=True) as path:
            path.write_text(Summary(list(self._results.values())).to_json(), encoding="utf-8")
        self._saved_at = time.monotonic()

    def _remove_scratch(self) -> None:
        """A worker that was killed could not remove its own."""
        for place in self._places:
            for scratch in place.glob(f"{SCRATCH_PREFIX}*/"):
                shutil.rmtree(scratch, ignore_errors=True)
