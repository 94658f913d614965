"""The HDF5 file that holds a model's weights, by itself or within a .keras archive."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx_ir as ir

from irconv.errors import InputError
from irconv.files import hdf5
from irconv.files.mapped import map_file
from irconv.files.stored import checked_shape, view
from irconv.graph.tensors import lazy
from irconv.limits import check_arrays, check_expansion


class Hdf5:
    """It is mapped into memory, and its tensors are views of that where they can be."""

    def __init__(self, path: Path, data: memoryview | None = None) -> None:
        """`data` is for a file that is only a part of `path`."""
        self.path, self._data = path, map_file(path) if data is None else data
        self._tensors = self._bytes = 0

    def opened(self) -> AbstractContextManager[Any]:
        return hdf5.opened(self.path, self._data)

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
        if dtype == np.dtype("V2"):  # HDF5 has no bfloat16, so Keras stores opaque pairs of bytes
            self._count(math.prod(shape) * dtype.itemsize)
            hdf5.verify_chunks(dataset)
            brain = ir.DataType.BFLOAT16
            return lazy(
                lambda: hdf5.unpack(self.path, self._data, name).view(brain.numpy()), shape, brain
            )
        if dtype.kind not in "biuf":
            return ir.Tensor(np.empty(0, np.float32))  # a vocabulary, say; no layer of ours fits it
        self._count(math.prod(shape) * dtype.itemsize)
        native = np.dtype(dtype.name)
        if (offset := hdf5.plain_offset(dataset, native)) is not None:
            return ir.Tensor(view(self._data[offset:], native, shape))
        hdf5.verify_chunks(dataset)
        return lazy(
            lambda: hdf5.unpack(self.path, self._data, name), shape, ir.DataType.from_numpy(native)
        )

    def _count(self, size: int) -> None:
        self._tensors += 1
        self._bytes += size
        check_arrays(self._tensors)
        check_expansion(self._bytes, self.path.stat().st_size)


def text(value: Any) -> str:
    """Of an attribute."""
    return value.decode() if isinstance(value, bytes) else str(value)
