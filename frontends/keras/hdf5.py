"""The HDF5 file that holds a model's weights, by itself or within a .keras archive."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx_ir as ir

from irconv.errors import InputError
from irconv.files import hdf5
from irconv.files.mapped import map_file
from irconv.files.stored import checked_shape, reading, view
from irconv.graph.read import Array
from irconv.graph.tensors import lazy
from irconv.limits import check_arrays, check_expansion


class Hdf5:
    """It is mapped into memory, and its tensors are views of that where they can be."""

    def __init__(self, path: Path, data: memoryview | None = None) -> None:
        """`data` is for a file that is only a part of `path`."""
        self.path, self._data = path, map_file(path) if data is None else data
        self._tensors = self._bytes = 0

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with reading(self.path, "HDF5 file"), h5py.File(_View(self._data), "r") as file:
            yield file

    def child(self, group: Any, place: str) -> Any:
        """None if there is none."""
        for key in place.strip("/").split("/"):
            if not isinstance(group, h5py.Group) or not group.get(key, getlink=True):
                return None
            group = hdf5.child(group, key, self.path)
        return group

    def tensor(self, dataset: Any) -> ir.TensorProtocol:
        if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
            raise InputError(f"{self.path} lacks a weight that it lists. Is the download complete?")
        hdf5.check_dataset(dataset, self.path)
        name, shape, dtype = dataset.name, checked_shape(dataset.shape), dataset.dtype
        if dtype.kind not in "biuf":
            return ir.Tensor(np.empty(0, np.float32))  # a vocabulary, say; no layer of ours fits it
        self._count(math.prod(shape) * dtype.itemsize)
        native = np.dtype(dtype.name)
        if (offset := hdf5.plain_offset(dataset, native)) is not None:
            return ir.Tensor(view(self._data[offset:], native, shape))
        return lazy(lambda: self._unpack(name), shape, ir.DataType.from_numpy(native))

    def _count(self, size: int) -> None:
        self._tensors += 1
        self._bytes += size
        check_arrays(self._tensors)
        check_expansion(self._bytes, self.path.stat().st_size)

    def _unpack(self, name: str) -> Array:
        with self.opened() as file:
            return np.asarray(file[name])


def text(value: Any) -> str:
    """Of an attribute."""
    return value.decode() if isinstance(value, bytes) else str(value)


class _View(io.RawIOBase):
    """Bytes in memory as a file, without the copy that `io.BytesIO` makes."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._position = data, 0

    def readinto(self, buffer: Any) -> int:
        piece = self._data[self._position : self._position + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, len(self._data))[whence]
        return self._position
