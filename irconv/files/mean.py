"""Read a mean or a deviation: numbers, a .npy file, or Caffe's .binaryproto."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from irconv.errors import InputError
from irconv.files import protobuf
from irconv.files.arrays import is_numpy_file, read_arrays
from irconv.files.diagnose import require_model_file
from irconv.files.mapped import map_file

Numbers = NDArray[np.float64]

# The fields of Caffe's BlobProto.
_LEGACY_SIZES = (1, 2, 3, 4)
_FLOATS, _SHAPE, _DOUBLES = 5, 7, 8


def read_statistic(
    given: str | PathLike[str] | float | Sequence[float], flag: str
) -> tuple[Numbers, Path | None]:
    """The numbers, and the file that they came from."""
    if isinstance(given, str | PathLike):
        if isinstance(given, str) and (numbers := _parse(given)) is not None:
            return numbers, None
        if not (path := Path(given)).is_file():
            raise InputError(f"{flag} {given} is neither numbers, as in 104,117,123, nor a file.")
        return _read_file(path), path
    try:
        return np.asarray(given, np.float64), None
    except (TypeError, ValueError):
        raise InputError(f"{flag} takes numbers or a file, not {given!r}.") from None


def _parse(text: str) -> Numbers | None:
    try:
        return np.array([float(word) for word in re.split(r"\s*,\s*|\s+", text.strip("[]() "))])
    except ValueError:
        return None


def _read_file(path: Path) -> Numbers:
    require_model_file(path)
    if is_numpy_file(path):
        first, *others = read_arrays(path).values()
        if others or first.dtype.kind not in "iuf":
            raise InputError(f"{path} must hold one array of numbers.")
        return first.astype(np.float64)
    try:
        return _read_blob(map_file(path))
    except protobuf.TruncatedError as error:
        raise InputError(
            f"{path} is cut off, or is no .binaryproto: {error}.\nIs the download complete?"
        ) from None
    except ValueError as error:
        raise InputError(f"{path} is neither a .npy file nor a .binaryproto: {error}.") from None


def _read_blob(data: memoryview) -> Numbers:
    parts = _joined(data)
    if parts[_DOUBLES]:
        values = np.frombuffer(parts[_DOUBLES], "<f8")
    else:
        values = np.frombuffer(parts[_FLOATS], "<f4").astype(np.float64)
    sizes = _joined(memoryview(parts[_SHAPE]))[1] or b"".join(parts[n] for n in _LEGACY_SIZES)
    shape, position = [], 0
    while position < len(sizes):
        size, position = protobuf.read_varint(memoryview(sizes), position)
        shape.append(size)
    if not values.size or (shape and math.prod(shape) != values.size):
        raise ValueError(f"it holds {values.size:,} numbers for the shape {shape}")
    return values.reshape(shape or -1)


def _joined(message: memoryview) -> defaultdict[int, bytearray]:
    """Each field's payloads end to end, which makes packed and unpacked ones alike."""
    parts = defaultdict[int, bytearray](bytearray)
    for field in protobuf.fields(message):
        parts[field.number] += field.payload
    return parts
