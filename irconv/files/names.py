"""A file's name may be any bytes, and onnxruntime, TensorFlow and protobuf take only UTF-8."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def as_text(name: str) -> str:
    """With a question mark for each byte of a file's name that Python could not decode."""
    return name.encode(errors="replace").decode()


def is_utf8(path: Path | str) -> bool:
    return os.fsencode(path) == str(path).encode(errors="replace")


def utf8_name(name: str) -> str:
    return name if is_utf8(name) else "".join(c if c.isascii() else f"_{ord(c):x}" for c in name)


def temporary_root() -> str:
    if not is_utf8(tempfile.gettempdir()):
        tempfile.tempdir = "/tmp"  # for the libraries too, which keep files of their own there
    return tempfile.gettempdir()


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """One that any library can be pointed at."""
    return tempfile.TemporaryDirectory(
        prefix="irconv-", dir=temporary_root(), ignore_cleanup_errors=True
    )


@contextmanager
def utf8_path(path: Path) -> Iterator[Path]:
    """`path`, or the same file among the same neighbours under a name that is UTF-8."""
    if is_utf8(path.absolute()):
        yield path
        return
    with temporary_folder() as links:
        folder = Path(links, "folder")
        if is_utf8(path.name):
            folder.symlink_to(path.parent.absolute())
        else:
            folder.mkdir()
            for neighbour in {path, *path.parent.iterdir()}:
                (folder / utf8_name(neighbour.name)).symlink_to(neighbour.absolute())
        yield folder / utf8_name(path.name)
