"""A file's name may be any bytes, and onnxruntime, TensorFlow and protobuf take only UTF-8."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def as_text(name: str) -> str:
    """With a replacement character for each byte that is not UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def is_utf8(path: Path | str) -> bool:
    return as_text(str(path)) == str(path)


def temporary_root() -> str:
    root = tempfile.gettempdir()
    return root if is_utf8(root) else "/tmp"


@contextmanager
def utf8_path(path: Path) -> Iterator[Path]:
    """`path`, or the same file among the same neighbours under a name that is UTF-8."""
    if is_utf8(path.absolute()):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="irconv-", dir=temporary_root()) as links:
        folder = Path(links, "folder")
        if is_utf8(path.name):
            folder.symlink_to(path.parent.absolute())
        else:
            folder.mkdir()
            for neighbour in {path, *path.parent.iterdir()}:
                if is_utf8(neighbour.name) or neighbour.name.startswith(path.stem):
                    (folder / as_text(neighbour.name)).symlink_to(neighbour.absolute())
        yield folder / as_text(path.name)
