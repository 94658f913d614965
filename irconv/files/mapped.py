"""Weights stay on disk: they are mapped into memory, and written out a piece at a time."""

from __future__ import annotations

import ctypes
import gc
import io
import mmap
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from irconv.files.diagnose import unreadable
from irconv.files.snapshot import mapping_of

PIECE_BYTES = 8 << 20


def map_file(path: Path) -> memoryview:
    """The file's bytes, read-only. `np.frombuffer` on a slice of them copies nothing.

    Within a `snapshot` they stay as they are, whatever becomes of the file.
    """
    try:
        with path.open("rb") as file:
            return mapping_of(path, file)
    except OSError as error:
        raise unreadable(path, error) from None


class MappedFile(io.RawIOBase):
    """Mapped bytes for a library that wants a file, without the copy that `io.BytesIO` makes."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._position, self._unreleased = data, 0, 0

    def readinto(self, buffer: Any) -> int:
        piece = self._data[self._position : self._position + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        self._unreleased += len(piece)
        if self._unreleased >= PIECE_BYTES:
            release(self._data)
            self._unreleased = 0
        return len(piece)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("it refers to a place before its start")
        self._position = position
        return position


def release(data: object) -> None:
    """Give back the pages of the file that an array or view is mapped from; they count as used."""
    while isinstance(data, np.ndarray | memoryview):
        data = data.base if isinstance(data, np.ndarray) else data.obj
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.madvise(mmap.MADV_DONTNEED)


def trim_heap() -> None:
    """Give back what has been freed. glibc keeps it, if it was allocated in pieces below 32 MB."""
    gc.collect(0)  # a recent cycle may hold large arrays; a full collection takes 0.3 s with torch
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def write_array(file: BinaryIO, array: NDArray[Any]) -> None:
    """Write the elements in C order, holding no more than one piece in memory."""
    for piece in byte_pieces(array):
        file.write(piece.data)


def byte_pieces(array: NDArray[Any]) -> Iterator[NDArray[np.uint8]]:
    """The bytes of the elements, in C order. Each piece is released once it has been used."""
    for piece in _pieces(array):
        yield np.ascontiguousarray(piece).reshape(-1).view(np.uint8)
        if piece.nbytes > mmap.PAGESIZE:
            release(array)


def _pieces(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    if array.nbytes <= PIECE_BYTES:
        yield array
    elif rows := PIECE_BYTES // array[0].nbytes:
        yield from (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        for row in array:
            yield from _pieces(row)
