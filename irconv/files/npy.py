"""Weights in NumPy's .npy and .npz files: mapped unless compressed, and with pickles as data."""

from __future__ import annotations

import functools
import io
import struct
import tokenize
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from irconv.files.compression import check_expansion
from irconv.files.diagnose import head
from irconv.files.mapped import map_file
from irconv.files.pickled_arrays import ARRAY_MAKERS, unpickling
from irconv.files.pickles import Unpickler
from irconv.files.stored import Packed, checked_shape, view

_MAX_HEADER_BYTES = 10_012  # numpy's own limit, and what comes before the header


def is_npy(path: Path) -> bool:
    return head(path, 6) == npy_format.MAGIC_PREFIX


def npz_names(path: Path) -> list[str]:
    """The names of the arrays; none if this is no .npz file."""
    if head(path, 2) != b"PK":
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError):
        return []
    return [name[:-4] for name in names] if all(name.endswith(".npy") for name in names) else []


def read_npy(path: Path) -> object:
    """The array, or the lists and dicts that `numpy.save` pickled in its place."""
    with unpickling(path, ".npy file"):
        return _parse(map_file(path))


def read_npz(path: Path) -> dict[str, object]:
    data = map_file(path)
    with unpickling(path, ".npz file"), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        check_expansion(sum(member.file_size for member in members), len(data))
        return {m.filename.removesuffix(".npy"): _member(archive, m, data, path) for m in members}


def _member(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, data: memoryview, path: Path
) -> object:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename} is not compressed as numpy does it")
    with archive.open(member) as file:
        shape, _, dtype = _header(io.BytesIO(file.read(_MAX_HEADER_BYTES)))
    if member.compress_type == zipfile.ZIP_STORED:
        name_and_extra = struct.unpack_from("<2H", data, member.header_offset + 26)
        start = member.header_offset + 30 + sum(name_and_extra)
        return _parse(data[start : start + member.file_size])
    packed = Packed(checked_shape(shape), dtype, functools.partial(_inflate, path, member))
    if dtype.hasobject:
        return packed.unpack()
    if packed.nbytes > member.file_size:
        raise EOFError(f"{member.filename} is too short for an array of {list(shape)}")
    return packed


def _inflate(path: Path, member: zipfile.ZipInfo) -> Any:
    with unpickling(path, ".npz file"), zipfile.ZipFile(path) as npz, npz.open(member) as file:
        return _parse(memoryview(file.read(member.file_size)))


def _parse(data: memoryview) -> object:
    start = io.BytesIO(data[:_MAX_HEADER_BYTES])
    shape, is_fortran, dtype = _header(start)
    if dtype.hasobject:
        return Unpickler(data[start.tell() :], ARRAY_MAKERS).load()
    return view(data[start.tell() :], dtype, shape, is_fortran)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first = npy_format.read_magic(file) == (1, 0)
    read = npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):  # that Python 2 wrote the file
            return read(file)
    except (SyntaxError, tokenize.TokenError, MemoryError):
        raise ValueError("an array's header does not parse") from None
