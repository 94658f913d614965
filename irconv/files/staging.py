"""Outputs appear whole or not at all: they are built beside their place, then renamed into it."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from irconv import report
from irconv.errors import InputError

SCRATCH_PREFIX = ".irconv-scratch-"
_CACHE = "__pycache__"


def check_destination(path: Path, sources: Iterable[Path], *, force: bool) -> None:
    """Refuse a place where writing would lose something."""
    try:
        _check_destination(path, sources, force)
    except (OSError, RuntimeError) as error:  # the second is for a loop of links
        raise _unwritable(path, error) from error


def _check_destination(path: Path, sources: Iterable[Path], force: bool) -> None:
    if not path.exists() and not path.is_symlink():
        return
    for source in sources:
        if source.resolve().is_relative_to(path.resolve()) or _same_file(source, path):
            raise InputError(f"Writing {path} would destroy {source}. Choose another output.")
    if not force:
        raise InputError(f"{path} exists. Give --force to replace it.")
    if path.is_dir() and (foreign := _foreign_files(path)):
        raise InputError(
            f"{path} holds files that irconv did not write: {', '.join(foreign[:5])}.\n"
            "Move them away, or choose another output."
        )
    if not (path.is_dir() or path.is_file() or path.is_symlink()):
        raise InputError(f"{path} is a device or a pipe. Choose a file or a folder.")


def _unwritable(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} cannot be written: {getattr(error, 'strerror', None) or error}.")


def folder_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


def _foreign_files(folder: Path) -> list[str]:
    ours: set[str] = set()
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        written = json.loads((folder / report.FILE_NAME).read_bytes())
        ours.update(written["files"] if "irconv" in written else ())
    foreign = []
    for entry in sorted(folder.iterdir()):
        if entry.name not in ours and not (entry.name == _CACHE and entry.is_dir()):
            foreign.append(entry.name)
        elif entry.is_dir():  # the report lists only the top level
            own = "*.pyc" if entry.name == _CACHE else f"{entry.name}.*"  # variables.index
            foreign += (f"{entry.name}/{p.name}" for p in entry.iterdir() if not p.match(own))
    return foreign


@contextmanager
def staged(path: Path, sources: Sequence[Path], *, force: bool) -> Iterator[Path]:
    """Yield a stand-in for `path`. On success, it and its companions move into place."""
    path = path.absolute()
    created: list[Path] = []
    try:
        created += (folder for folder in path.parents if not folder.exists())
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=path.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            yield new / path.name
            # The main file goes last: once it is there, so is all that it refers to.
            entries = sorted(new.iterdir(), key=lambda entry: entry.name == path.name)
            for entry in entries:
                check_destination(path.parent / entry.name, sources, force=force)
            _move_in(entries, path.parent, old)
            created.clear()
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        for folder in created:
            with suppress(OSError):
                folder.rmdir()


def _move_in(entries: Sequence[Path], folder: Path, old: Path) -> None:
    """Move every entry into `folder`, or none: what they replace waits in `old` until then."""
    moves = []
    for entry in entries:
        place = folder / entry.name
        is_one_rename = len(entries) == 1 and entry.is_file() and not place.is_dir()
        if os.path.lexists(place) and not is_one_rename:
            moves.append((place, old / entry.name))
        moves.append((entry, place))
    try:
        for origin, destination in moves:
            origin.replace(destination)
    except BaseException:
        # A signal may come just after a rename, so the files tell which were made.
        for origin, destination in reversed(moves):
            if len(moves) > 1 and not os.path.lexists(origin):
                destination.replace(origin)
        raise
