"""What the readers of weight files share: arrays on a file's bytes, and how faults are told."""

from __future__ import annotations

import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from irconv.errors import InputError
from irconv.limits import MAX_NAME_LENGTH, MAX_RANK, LimitError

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
    except LimitError as error:
        raise LimitError(f"{path}: {error}") from None
    except EOFError as error:
        raise InputError(f"{path} is cut off: {error}.\nIs the download complete?") from None
    except _FAULTS as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{path} is a damaged or cut-off {kind}: {reason[:300].rstrip('.')}.\n"
            "Is the download complete?"
        ) from None


def checked_shape(sizes: object) -> tuple[int, ...]:
    if not isinstance(sizes, list | tuple):
        raise TypeError("an array has no shape")
    if len(sizes) > MAX_RANK:
        raise LimitError.past("axes", f"an array has over {MAX_RANK}")
    if not all(isinstance(size, int | np.integer) and 0 <= size < 2**48 for size in sizes):
        raise ValueError("an array has an impossible shape")
    return tuple(map(int, sizes))


def view(
    data: memoryview, dtype: np.dtype[Any], sizes: object, is_fortran: bool = False
) -> NDArray[Any]:
    """The array at the start of `data`, which is not copied."""
    shape = checked_shape(sizes)
    if (needed := math.prod(shape) * dtype.itemsize) > len(data):
        raise EOFError(f"an array of {list(shape)} needs {needed:,} bytes, and has {len(data):,}")
    return np.frombuffer(data[:needed], dtype).reshape(shape, order="F" if is_fortran else "C")


def companion(main: Path, name: str) -> Path:
    """A file that `main` refers to, and may read."""
    path = main.parent / name
    with suppress(OSError, ValueError, RuntimeError):  # a name that no file can have; a loop
        if len(name) <= MAX_NAME_LENGTH:
            if not may_read(main, path):
                raise InputError(f"{main} refers to {name!r}, which is outside its folder.")
            if path.is_file():
                return path
    shown = repr(name[:200])[1:-1]
    raise InputError(f"{main} needs {shown}, which is not beside it.\nCopy it there.")


def may_read(main: Path, path: Path) -> bool:
    """Whether `path` lies in the folder of `main`, or is a link there into a download cache."""
    folder, target = main.parent.resolve(), path.resolve()
    if target.is_relative_to(folder):
        return True
    stores = [main.resolve().parent]
    # huggingface_hub links CACHE/REPO/snapshots/REVISION/NAME into CACHE/REPO/blobs, and from
    # there, for a file that repositories share, into CACHE/blobs.
    for above in folder.parents:
        if above.name == "snapshots":
            stores += [above.parent / "blobs", above.parent.parent / "blobs"]
    return path.parent.resolve().is_relative_to(folder) and any(map(target.is_relative_to, stores))
