"""Scratch folders, and how they are removed even after the process that made them has crashed."""

from __future__ import annotations

import faulthandler
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from irconv.files.names import temporary_root

PREFIX = ".irconv-scratch-"
REPLACED = "old"
"""The subfolder in which an old output waits until the new one is in its place."""

_LOG_BYTES, _LOG_LINES = 1 << 16, 12
_STACK_HEADLINE = "Fatal Python error: "


@contextmanager
def scratch_in(folder: Path, tag: str = "") -> Iterator[Path]:
    """A private folder within `folder`, which is made if need be, and goes if it stays empty."""
    scratch = folder / f"{PREFIX}{tag}{uuid.uuid4().hex[:12]}"
    created = [parent for parent in scratch.parents if not parent.exists()]
    if Workspace.current:
        Workspace.current.record(scratch, created)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch.mkdir(mode=0o700)
        yield scratch
    finally:
        remove_scratch(scratch, created)


def remove_scratch(scratch: Path, created: Iterable[Path] = ()) -> None:
    """An old output whose process died before the new one was in place is put back."""
    with suppress(OSError):
        for old in (scratch / REPLACED).glob("*"):
            if not os.path.lexists(place := scratch.with_name(old.name)):
                old.rename(place)
        _remove_tree(scratch)
    for folder in created:
        with suppress(OSError):
            folder.rmdir()


def _remove_tree(folder: Path) -> None:
    for parent, _, _ in os.walk(folder):
        with suppress(OSError):
            Path(parent).chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class Workspace:
    """The temp folder of a child process, with its log and a list of its scratch folders."""

    path: Path
    current: ClassVar[Workspace | None] = None

    @classmethod
    def create(cls) -> Workspace:
        workspace = cls(Path(tempfile.mkdtemp(prefix="irconv-", dir=temporary_root())))
        workspace.log.touch()
        return workspace

    @property
    def log(self) -> Path:
        """For what libraries write to stderr."""
        return self.path / "stderr.log"

    @property
    def _journal(self) -> Path:
        return self.path / "scratch.jsonl"

    def adopt(self) -> None:
        """In the child: keep all temporary files here, those of libraries too."""
        Workspace.current = self
        os.environ["TMPDIR"] = tempfile.tempdir = str(self.path)
        faulthandler.enable(all_threads=False)

    def record(self, scratch: Path, created: Iterable[Path]) -> None:
        with suppress(OSError), self._journal.open("a") as journal:
            print(json.dumps([str(path) for path in (scratch, *created)]), file=journal)

    def last_words(self) -> str:
        """The end of the log, and the innermost Python frames if the child crashed."""
        try:
            with self.log.open("rb") as log:
                log.seek(max(0, self.log.stat().st_size - _LOG_BYTES))
                said, _, stack = log.read().decode(errors="replace").partition(_STACK_HEADLINE)
        except OSError:
            return ""
        frames = [line.strip() for line in stack.splitlines() if line.startswith("  File ")]
        return "\n".join([*said.strip().splitlines()[-_LOG_LINES:], *frames[:3]])

    def remove(self) -> None:
        with suppress(OSError, ValueError):
            for line in reversed(self._journal.read_text().splitlines()):
                scratch, *created = map(Path, json.loads(line))
                remove_scratch(scratch, created)
        _remove_tree(self.path)
