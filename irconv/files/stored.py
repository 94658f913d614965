"""What the readers of weight files share: arrays on a file's bytes, and how faults are told."""

from __future__ import annotations

import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from irconv.errors import InputError

MAX_RANK = 32

# All that Python raises where a file's content is not of the type or size that its format says.
_FAULTS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    OSError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Packed:
    """An array that cannot be mapped, being compressed or in pieces. It is read when needed."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    unpack: Callable[[], NDArray[Any]]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


Stored = NDArray[Any] | Packed


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Whatever goes wrong within is the fault of this file, which should be a `kind`."""
    try:
        yield
    except EOFError as error:
        raise InputError(f"{path} is cut off: {error}.\nIs the download complete?") from None
    except _FAULTS as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{path} is a damaged or cut-off {kind}: {reason[:300].rstrip('.')}.\n"
            "Is the download complete?"
        ) from None


def checked_shape(sizes: Sequence[object]) -> tuple[int, ...]:
    shape = tuple(int(size) for size in sizes if isinstance(size, int | np.integer))
    if len(shape) != len(sizes) or len(shape) > MAX_RANK or not all(0 <= n < 2**48 for n in shape):
        raise ValueError("an array has an impossible shape")
    return shape


def view(
    data: memoryview, dtype: np.dtype[Any], sizes: Sequence[object], is_fortran: bool = False
) -> NDArray[Any]:
    """The array at the start of `data`, which is not copied."""
    shape = checked_shape(sizes)
    if (needed := math.prod(shape) * dtype.itemsize) > len(data):
        raise EOFError(f"an array of {list(shape)} needs {needed:,} bytes, and has {len(data):,}")
    return np.frombuffer(data[:needed], dtype).reshape(shape, order="F" if is_fortran else "C")


def companion(main: Path, name: str) -> Path:
    """A file that `main` refers to. It must lie in the same folder, links followed."""
    path = main.parent / name
    # A download cache links each of a model's files into one other folder.
    if path.resolve().parent not in (main.parent.resolve(), main.resolve().parent):
        raise InputError(f"{main} refers to {name!r}, which lies outside its folder.")
    if not path.is_file():
        raise InputError(f"{main} needs {name!r} beside it, and there is none.\nCopy it there.")
    return path
