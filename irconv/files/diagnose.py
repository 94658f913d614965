"""Name what a file is when it is no model at all, and find a model's second file."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Callable
from pathlib import Path

from irconv import events
from irconv.errors import InputError
from irconv.files.compression import peek
from irconv.files.snapshot import probing
from irconv.files.stored import reading
from irconv.limits import check_arrays

_ARCHIVES = {
    b"\x1f\x8b\x08": "gzip",
    b"7z\xbc\xaf": "7z",
    b"Rar!\x1a": "RAR",
    b"\xfd7zXZ": "xz",
}
# How a zip file of over 65,535 members ends: a signature, their count, and two more records.
_ZIP64_END = struct.Struct("<4s28xQ58x")
# Protocol 2 or later, but not torch.save's magic number; or protocol 0 or 1, by how a list, a dict
# or a class begins.
_PICKLE = re.compile(
    rb"\x80[\x02-\x05](?!(\x95.{8})?\x8a\x0a\x6c\xfc)[\x95\x8c\]}()c]"
    rb"|\(*([ld]p\d\r?\n|[\]}]q[\0\1]|[l\]]?\(?c[\w.]+\r?\n\w+\r?\n)",
    re.DOTALL,
)


def head(path: Path, size: int = 4096) -> bytes:
    """The first bytes of a file; none for a folder."""
    try:
        if path.is_dir():
            return b""
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise unreadable(path, error) from None


def is_pickle(path: Path) -> bool:
    """Compressed or not."""
    start = head(path)
    if start.startswith(b"BZh"):  # bzip2 gives nothing until it has a whole block
        start = head(path, 1 << 20)
    return bool(_PICKLE.match(peek(start, 256)))


def is_hdf5(path: Path) -> bool:
    return head(path, 8) == b"\x89HDF\r\n\x1a\n"


def is_zip(path: Path) -> bool:
    return head(path, 2) == b"PK"


def unreadable(path: Path, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path} does not exist.")
    return InputError(f"{path} cannot be read: {error.strerror}.")


def require_model_file(path: Path) -> None:
    """Refuse the things that downloads leave in a model's place, and overlong zip directories."""
    start = head(path)
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start and not path.is_dir():
        raise InputError(f"{path} is empty.\nIs the download complete?")
    if text.startswith(b"version https://git-lfs"):
        raise InputError(
            f"{path} is a Git LFS pointer, not the file that it stands for.\n"
            "Run `git lfs pull` in its repository, or download the file itself."
        )
    if text.startswith((b"<!doctype", b"<html", b"<?xml", b"<head", b"<!--")):
        raise InputError(
            f"{path} is a web page (HTML), not a model.\n"
            "The download saved an error or a confirmation page. Fetch the raw file."
        )
    for magic, kind in _ARCHIVES.items():
        if start.startswith(magic) and not is_pickle(path):
            raise InputError(f"{path} is a {kind} archive. Unpack it first.")
    if is_zip(path):
        _check_member_count(path)


def _check_member_count(path: Path) -> None:
    """Before each frontend lists the members, which is slow. `zipfile` cannot count without."""
    with reading(path, "zip file"), path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _ZIP64_END.size, 0))
        signature, count = _ZIP64_END.unpack(file.read().ljust(_ZIP64_END.size))
        if signature == b"PK\x06\x06":
            check_arrays(count)


def file_beside(
    source: Path, fits: Callable[[Path], bool], kind: str, advice: str = "Give --weights."
) -> Path | None:
    """The one fitting file in the source's folder, or the one of them that shares its stem."""
    events.search(source.parent)
    try:
        files = sorted(path for path in source.parent.iterdir() if path.is_file())
    except OSError as error:
        raise unreadable(source.parent, error) from None
    with probing():
        found = [path for path in files if path != source and fits(path)]
    found = [path for path in found if path.stem.lower() == source.stem.lower()] or found
    if len(found) > 1:
        names = ", ".join(path.name for path in found)
        raise InputError(f"Several {kind} files are beside {source}: {names}.\n{advice}")
    if found:
        require_model_file(found[0])
    return found[0] if found else None
