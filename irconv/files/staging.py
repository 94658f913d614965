"""Outputs appear whole or not at all: they are built beside their place, then renamed into it.

What they replace keeps its permissions, and is itself kept if the user has changed it.
"""

from __future__ import annotations

import functools
import itertools
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from irconv import events
from irconv.concurrency import stopping
from irconv.errors import InputError
from irconv.files import ownership
from irconv.files.names import utf8_name, utf8_path
from irconv.files.scratch import REPLACED, scratch_in
from irconv.wording import some_of


@dataclass(frozen=True)
class BatchRecord:
    """What a batch knows of the output that one of its jobs is about to replace."""

    scratch_tag: str = ""
    """Begins the names of the batch's scratch folders."""
    written: Mapping[Path, str] | None = None
    """The digests of what it wrote there. If they are given, all else that is there is kept."""


_NO_BATCH = BatchRecord()
batch_record = ContextVar("batch_record", default=_NO_BATCH)


def check_destination(path: Path, sources: Iterable[Path], *, force: bool) -> None:
    """Refuse a place where writing would lose something."""
    with _writing(path):
        if not _is_taken(path, sources):
            return
        if not force:
            raise InputError(f"{path} exists. Give --force to replace it.")
        is_kept = batch_record.get().written is not None
        if path.is_dir() and not is_kept and (foreign := ownership.foreign_files(path)):
            raise InputError(
                f"{path} holds files that irconv did not write: {', '.join(foreign[:5])}.\n"
                "Move them away, or choose another output."
            )


def check_writable(path: Path) -> None:
    """For a file that is staged only when the work is done."""
    with _writing(path), scratch_in(path.resolve().parent):
        pass


def check_report_destination(path: Path, sources: Iterable[Path], *, force: bool | None) -> None:
    """A report replaces only an earlier one, unless `force`; that is None if there is no flag."""
    with _writing(path):
        if not _is_taken(path, sources):
            return
        if path.is_dir():
            raise InputError(f"--report names the folder {path}. Choose a file.")
        if force or not path.stat().st_size:
            return
        advice = "Choose another --report" + ("." if force is None else ", or give --force.")
        if path.name == ownership.REPORT_NAME and ownership.is_output_folder(path.parent):
            raise InputError(f"{path} is part of the model in its folder. {advice}")
        if not ownership.is_report(path):
            raise InputError(f"{path} exists, and is no report of irconv's. {advice}")


def _is_taken(path: Path, sources: Iterable[Path]) -> bool:
    """Raises if nothing may replace what is there."""
    place = path.resolve()
    if not path.exists():
        return False
    for source in sources:
        if source.resolve().is_relative_to(place) or (source.exists() and source.samefile(path)):
            raise InputError(f"Writing {path} would destroy {source}. Choose another output.")
    if not (path.is_dir() or path.is_file()):
        raise InputError(f"{path} is a device or a pipe. Choose a file or a folder.")
    return True


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error
    except RuntimeError as error:
        if "Symlink loop" not in str(error):
            raise
        raise InputError(f"{path} cannot be written: it is a loop of links.") from error


def folder_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def set_aside(path: Path) -> Path:
    """Rename it to NAME.changed, or to the first of NAME.changed1, ... that is free."""
    with _writing(path):
        return path.rename(_free_name(path))


def _free_name(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.changed{n or ''}") for n in itertools.count())
    return next(name for name in names if not os.path.lexists(name))


@dataclass(frozen=True)
class _Move:
    new: Path
    place: Path
    old: Path | None
    """Where what is in the place goes: into the scratch folder, or beside the new one."""
    warning: str = ""

    def make(self) -> None:
        if self.old:
            if self.place.is_file() and self.new.is_file():
                with suppress(OSError):  # with a second name for it, the place is never empty
                    self.old.hardlink_to(self.place)
            if not self.old.exists():
                self.place.replace(self.old)
        self.new.replace(self.place)

    def undo(self) -> None:
        """An exception may come just after a rename, so the files tell which were made."""
        if not self.new.exists():
            self.place.replace(self.new)
        if self.old and self.old.exists():
            if self.place.exists():
                self.old.unlink()
            else:
                self.old.replace(self.place)


@dataclass(frozen=True)
class _Output:
    path: Path
    """As the user named it, which may be a link."""
    scratch: Path
    check: Callable[[Path], None]

    @property
    def stand_in(self) -> Path:
        return self.scratch / "new" / utf8_name(self.path.name)

    def moves(self) -> list[_Move]:
        """The main file goes last: once it is there, so is all that it refers to."""
        stand_in = self.stand_in
        paths = {new: self.path.with_name(new.name) for new in sorted(stand_in.parent.iterdir())}
        if paths.pop(stand_in, None) and not paths:
            return [self._move(stand_in, self.path)]
        if stand_in.name != self.path.name or self.scratch.parent != self.path.parent.resolve():
            raise InputError(
                f"{self.path} needs other files beside it, which would not be found by that name.\n"
                "Choose an output that is no link, and whose name is UTF-8."
            )
        paths |= {stand_in: self.path} if stand_in.exists() else {}
        return [self._move(new, path) for new, path in paths.items()]

    def _move(self, new: Path, path: Path) -> _Move:
        self.check(path)
        place = path.resolve()
        if not place.exists():
            _copy_permissions(self.path, new)  # a new companion is as private as its main file
            return _Move(new, place, None)
        change = _describe_change(path, new)
        for entry in (*new.rglob("*"), new):
            _copy_permissions(place / entry.relative_to(new), entry)
        if not change:
            return _Move(new, place, self.scratch / REPLACED / place.name)
        kept = _free_name(place)
        return _Move(new, place, kept, f"{change}. What was there is kept as {kept}.")


def _describe_change(path: Path, new: Path) -> str | None:
    """What replacing `path` would lose. A single file has no record, unless a batch wrote it."""
    written = batch_record.get().written
    if path.is_dir():
        written = ownership.recorded_digests(path) or written or {}
    if written is None or not (changed := ownership.changed_files(path, new, written)):
        return None
    names = some_of([str(file) for file in changed], 3)
    if written:
        return f"{names} changed after irconv wrote the output"
    return f"There is no record to tell whether {names} changed after irconv wrote the output"


def _copy_permissions(old: Path, new: Path) -> None:
    """The mode, the access list and, as far as we may, the owner and the group."""
    if not old.exists() or old.is_dir() != new.is_dir():
        return
    before = old.stat()
    for owner in (-1, before.st_gid), (before.st_uid, -1):
        with suppress(OSError, AttributeError):  # Windows has no chown
            os.chown(new, *owner)
    with suppress(PermissionError):  # FAT has no modes
        shutil.copystat(old, new)
        os.utime(new)
        if new.stat().st_gid != before.st_gid:  # another group gets what everyone gets
            mode = stat.S_IMODE(before.st_mode)
            new.chmod(mode & ~stat.S_IRWXG | mode & (mode & stat.S_IRWXO) << 3)


class Staging(ExitStack):
    """Gives stand-ins for outputs. If the block ends well, all move into place, or none."""

    def __init__(self, sources: list[Path]) -> None:
        super().__init__()
        self.sources = sources
        self._outputs: list[_Output] = []

    def add(self, path: Path, *, force: bool) -> Path:
        """A stand-in for `path`. Files that are made beside it move with it."""
        check = functools.partial(check_destination, sources=self.sources, force=force)
        return self._add(path, check)

    def add_report(self, path: Path, *, force: bool | None) -> Path:
        check = functools.partial(check_report_destination, sources=self.sources, force=force)
        return self._add(path, check)

    def _add(self, path: Path, check: Callable[[Path], None]) -> Path:
        self.enter_context(_writing(path))
        folder = path.resolve().parent
        scratch = self.enter_context(scratch_in(folder, batch_record.get().scratch_tag))
        output = _Output(path if path.name not in ("", "..") else path.resolve(), scratch, check)
        output.stand_in.parent.mkdir()
        (scratch / REPLACED).mkdir()
        stand_in = self.enter_context(utf8_path(output.stand_in))
        self._outputs.append(output)
        self.push(self._commit)  # it must run before any scratch folder is removed
        return stand_in

    def _commit(self, error: type[BaseException] | None, *_: object) -> None:
        outputs, self._outputs = self._outputs, []
        if error or not outputs:
            return
        moves = [move for output in outputs for move in output.moves()]
        with stopping.committing([output.path for output in outputs]), ExitStack() as undo:
            for move in moves:
                undo.callback(move.undo)
                with _writing(move.place):
                    move.make()
            undo.pop_all()
        for move in moves:
            if move.warning:
                events.warn(move.warning)


@contextmanager
def staged(path: Path, sources: Sequence[Path], *, force: bool) -> Iterator[Path]:
    """`Staging`, for one output."""
    with Staging(list(sources)) as staging:
        yield staging.add(path, force=force)
