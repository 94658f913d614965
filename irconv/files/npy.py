"""Weights in NumPy's .npy and .npz files: mapped unless compressed, and with pickles as data."""

from __future__ import annotations

import functools
import io
import tokenize
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from irconv.files.archives import Archive
from irconv.files.diagnose import head, is_zip
from irconv.files.mapped import map_file
from irconv.files.pickled_arrays import ARRAY_MAKERS, check_array_count, unpickling
from irconv.files.pickles import Unpickler
from irconv.files.stored import Packed, checked_shape, view
from irconv.limits import check_arrays

_MAX_HEADER_BYTES = 10_012  # numpy's own limit, and what comes before the header


def is_npy(path: Path) -> bool:
    return head(path, 6) == npy_format.MAGIC_PREFIX


def npz_names(path: Path) -> list[str]:
    """The names of the arrays; none if this is no .npz file."""
    if not is_zip(path):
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
        return parse_npy(map_file(path))


def read_npz(path: Path) -> dict[str, object]:
    with unpickling(path, ".npz file"):
        archive = Archive(path)  # it stays open for the members that are unpacked later
        check_arrays(len(members := archive.infolist()))
        archive.verify_checksums()
        return {m.filename.removesuffix(".npy"): _member(archive, m, path) for m in members}


def write_npz(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """`numpy.savez` would add a suffix, and take an array called `file` for its argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy_format.write_array(member, array, allow_pickle=False)


def _member(archive: Archive, member: zipfile.ZipInfo, path: Path) -> object:
    if member.compress_type == zipfile.ZIP_STORED:
        return parse_npy(archive.content(member))
    with archive.open(member) as file:
        shape, _, dtype = _header(io.BytesIO(file.read(_MAX_HEADER_BYTES)))
    if dtype.hasobject:
        return parse_npy(archive.content(member))
    packed = Packed(checked_shape(shape), dtype, functools.partial(_inflate, archive, member, path))
    if packed.nbytes > member.file_size:
        raise EOFError(f"{member.filename} is too short for an array of {list(shape)}")
    return packed


def _inflate(archive: Archive, member: zipfile.ZipInfo, path: Path) -> Any:
    with unpickling(path, ".npz file"):
        return parse_npy(archive.content(member))


def parse_npy(data: memoryview) -> object:
    start = io.BytesIO(data[:_MAX_HEADER_BYTES])
    shape, is_fortran, dtype = _header(start)
    if dtype.hasobject:
        check_array_count(data)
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
