"""Weights stay on disk: they are mapped into memory, and written out a piece at a time."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from irconv.files.diagnose import unreadable

PIECE_BYTES = 8 << 20


def map_file(path: Path) -> memoryview:
    """The file's bytes, read-only. `np.frombuffer` on a slice of them copies nothing."""
    try:
        with path.open("rb") as file:
            if not path.stat().st_size:
                return memoryview(b"")
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise unreadable(path, error) from None


def release(data: object) -> None:
    """Give back the pages of the file that an array or view is mapped from; they count as used."""
    while isinstance(data, np.ndarray | memoryview):
        data = data.base if isinstance(data, np.ndarray) else data.obj
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.madvise(mmap.MADV_DONTNEED)


def write_array(file: BinaryIO, array: NDArray[Any]) -> None:
    """Write the elements in C order, holding no more than one piece in memory."""
    for piece in _pieces(array):
        file.write(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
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
