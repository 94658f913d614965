"""A command works on its sources as they were when it read them, or fails.

A mapping follows its file: it shows what is saved there later, and reading past a new end kills the
process. So while a snapshot is open, `map_file` maps private copies. What a framework reads for
itself cannot be copied for it, so each file is also watched for changes.
"""

from __future__ import annotations

import mmap
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from irconv.errors import InputError

_Version = tuple[int, ...]


class Snapshot:
    def __init__(self) -> None:
        self._versions: dict[Path, _Version] = {}
        self._copies: dict[_Version, memoryview] = {}

    def watch(self, *sources: object) -> None:
        """Note the present version of those that are files, unless it is noted already."""
        for path in sources:
            if isinstance(path, Path) and (version := _version(path)):
                self._versions.setdefault(path.absolute(), version)

    def is_watching(self, path: Path) -> bool:
        return path.absolute() in self._versions

    def check(self) -> None:
        """A file that has gone is no fault: nothing else can have been read in its place."""
        for path, version in list(self._versions.items()):
            if _version(path) not in (version, None):
                raise InputError(
                    f"{path} changed while irconv was using it.\n"
                    "Run again once it has been saved, or give a copy of it."
                )

    def copy_of(self, path: Path, file: IO[bytes]) -> memoryview:
        self.watch(path)
        version = _version(path) or ()
        if version not in self._copies:
            self._copies[version] = _private_copy(path, file)
        return self._copies[version]


_current = ContextVar[Snapshot | None]("snapshot", default=None)


@contextmanager
def snapshot() -> Iterator[Snapshot]:
    """Open one, or join the one that is open. A failure after a change is blamed on the change."""
    opened = _current.get() or Snapshot()
    with _using(opened):
        try:
            yield opened
        except Exception:
            opened.check()
            raise


def check_unchanged() -> None:
    """To be called after the last use of the sources, and before any result is put in place."""
    if opened := _current.get():
        opened.check()


def probing() -> AbstractContextManager[None]:
    """For a look at files that may not be the sources: they are neither copied nor watched."""
    return _using(None)


def uncopied_unless_source(path: Path) -> AbstractContextManager[None]:
    """For a file that irconv may have written itself, and that nothing else would then change."""
    opened = _current.get()
    return _using(opened if opened and opened.is_watching(path) else None)


def mapping_of(path: Path, file: IO[bytes]) -> memoryview:
    opened = _current.get()
    return opened.copy_of(path, file) if opened else _mapped(file)


@contextmanager
def _using(opened: Snapshot | None) -> Iterator[None]:
    token = _current.set(opened)
    try:
        yield
    finally:
        _current.reset(token)


def _version(path: Path) -> _Version | None:
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := path.stat()).st_mode):
            times = status.st_mtime_ns, status.st_ctime_ns
            return status.st_dev, status.st_ino, status.st_size, *times
    return None


def _private_copy(path: Path, file: IO[bytes]) -> memoryview:
    """It has no name, so it goes with its last mapping, however the process ends."""
    for folder in None, path.parent:  # the temporary folder may be too small
        try:
            with tempfile.TemporaryFile(prefix=".irconv-", dir=folder) as copy:
                _copy(file, copy)
                return _mapped(copy)
        except OSError as error:
            reason = error.strerror
    raise InputError(
        f"A working copy of {path} cannot be written: {reason}.\n"
        "Set TMPDIR to a folder that has room for it."
    )


def _copy(file: IO[bytes], copy: IO[bytes]) -> None:
    file.seek(0)
    if sys.platform == "linux":  # within the kernel, which takes half the time
        while os.sendfile(copy.fileno(), file.fileno(), None, 1 << 26):
            pass
    else:
        shutil.copyfileobj(file, copy)
        copy.flush()


def _mapped(file: IO[bytes]) -> memoryview:
    if not file.seek(0, os.SEEK_END):
        return memoryview(b"")
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
