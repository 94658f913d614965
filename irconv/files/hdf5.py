"""The arrays of an HDF5 file. Nothing in it is followed to another file."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from irconv.errors import InputError
from irconv.files import nesting
from irconv.files.mapped import MappedFile, map_file
from irconv.files.stored import Packed, Stored, checked_shape, reading, view
from irconv.limits import check_arrays, check_expansion

_CHUNK_OVERHEAD_BYTES = 4096  # roughly what HDF5 spends on each chunk of a read, written or not


@contextmanager
def opened(path: Path, data: memoryview | None = None) -> Iterator[Any]:
    """`data` are the file's bytes, if they are mapped already."""
    source = MappedFile(map_file(path) if data is None else data)
    with reading(path, "HDF5 file"), h5py.File(source, "r") as file:
        yield file


def child(group: Any, key: str, path: Path) -> Any:
    if not isinstance(group.get(key, getlink=True), h5py.HardLink):
        raise InputError(f"{path}: `{key}` is a link, which may lead out of the file.")
    return group[key]


def read_datasets(
    path: Path, group: str | None = None, data: memoryview | None = None
) -> dict[str, Stored]:
    """Each dataset of numbers, by its path from a top-level group, or from the root."""
    data = map_file(path) if data is None else data
    found: dict[str, Stored] = {}
    with opened(path, data) as file:
        root = child(file, group, path) if group else file
        for name, dataset in walk(root, path):
            if dataset.shape is not None and (
                dataset.dtype.kind in "biufc" or _is_bfloat16(dataset)
            ):
                found[name] = _stored(dataset, data, path)
                check_arrays(len(found))
        check_expansion(sum(array.nbytes for array in found.values()), len(data))
        for name, array in found.items():
            if isinstance(array, Packed):
                verify_chunks(root[name])
    return found


def walk(root: Any, path: Path) -> Iterator[tuple[str, Any]]:
    """The datasets under a group, depth first. A group that is linked twice is entered once."""
    seen = set()

    def children(_: nesting.Place, item: Any) -> nesting.Children:
        if not isinstance(item, h5py.Group) or item.id in seen:
            return ()
        seen.add(item.id)
        check_arrays(len(item))  # before each is opened, which is slow
        return [(key, child(item, key, path)) for key in item]

    for place, item in nesting.walk(root, children):
        if isinstance(item, h5py.Dataset):
            yield nesting.name_of(place), item


def check_dataset(dataset: Any, path: Path) -> None:
    """Refuse one that leads to another file, or whose chunks alone would exhaust the memory."""
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{path}: {dataset.name} keeps its numbers in another file.")
    if chunk := dataset.chunks:
        count = math.prod(-(-size // step) for size, step in zip(dataset.shape, chunk, strict=True))
        needed = count * _CHUNK_OVERHEAD_BYTES + math.prod(chunk) * dataset.dtype.itemsize
        check_expansion(needed, path.stat().st_size)


def verify_chunks(dataset: Any) -> None:
    """HDF5 meets a wrong checksum or a broken stream only as it reads, which may be much later."""
    if dataset.id.get_create_plist().get_nfilters():
        dataset[()]


def plain_offset(dataset: Any, dtype: np.dtype[Any]) -> int | None:
    """Where its elements lie in the file, if they do so in one piece, and as numpy has them."""
    is_native = dataset.id.get_type() == h5py.h5t.py_create(dtype)
    return dataset.id.get_offset() if is_native and dataset.id.get_storage_size() else None


def _is_bfloat16(dataset: Any) -> bool:
    """HDF5 has no such type, so Keras stores opaque pairs of bytes, and names it beside them."""
    return dataset.dtype == "V2" and str(dataset.attrs.get("dtype")) == "bfloat16"


def _dtype(dataset: Any) -> np.dtype[Any]:
    return np.dtype(ir.DataType.BFLOAT16.numpy() if _is_bfloat16(dataset) else dataset.dtype)


def _stored(dataset: Any, data: memoryview, path: Path) -> Stored:
    check_dataset(dataset, path)
    if (offset := plain_offset(dataset, dataset.dtype)) is not None:
        return view(data[offset:], _dtype(dataset), dataset.shape)
    read = functools.partial(unpack, path, data, dataset.name)  # in chunks, perhaps compressed
    return Packed(checked_shape(dataset.shape), _dtype(dataset), read)


def unpack(path: Path, data: memoryview, name: str) -> NDArray[Any]:
    with opened(path, data) as file:
        array = np.asarray(file[name][()])
        return array.view(_dtype(file[name])) if _is_bfloat16(file[name]) else array
