"""Weights in HDF5: a dataset `/data/<layer>/<index>` for each blob."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from irconv.errors import InputError
from irconv.files.mapped import map_file
from irconv.graph.read import Array

from .blobs import Blob, Blobs


def has_weights(path: Path) -> bool:
    with _opened(path) as file:
        return file.get("data", getlink=True) is not None and (
            isinstance(_child(file, "data", path), h5py.Group)
        )


def read_weights(path: Path) -> dict[str, Blobs]:
    if not has_weights(path):
        raise InputError(
            f"{path} is an HDF5 file with no group `data`, so it holds no Caffe weights.\n"
            "If it is a solver state, give the .caffemodel.h5 that was saved with it."
        )
    layers: dict[str, Blobs] = {}
    mapped = map_file(path)
    with _opened(path) as file:
        # A `/` in a layer's name nests its group in others.
        pending, seen = [("", _child(file, "data", path))], set()
        while pending:
            layer, group = pending.pop()
            for key in group:
                item = _child(group, key, path)
                if isinstance(item, h5py.Group) and item.id not in seen:
                    seen.add(item.id)
                    pending.append((f"{layer}/{key}" if layer else key, item))
                elif isinstance(item, h5py.Dataset) and key.isdecimal():
                    layers.setdefault(layer, {})[int(key)] = _blob(item, mapped, path)
    return layers


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is a damaged or cut-off HDF5 file: {error}\nIs the download complete?"
        ) from None


def _child(group: Any, key: str, path: Path) -> Any:
    if not isinstance(group.get(key, getlink=True), h5py.HardLink):
        raise InputError(f"{path}: `{key}` is a link, which may lead out of the file.")
    return group[key]


def _blob(dataset: Any, mapped: memoryview, path: Path) -> Blob:
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{path}: {dataset.name} keeps its numbers in another file.")
    if dataset.dtype.kind != "f" or dataset.shape is None:
        raise InputError(f"{path}: {dataset.name} holds no floating-point numbers.")
    offset = dataset.id.get_offset()
    if offset is None:  # in chunks, perhaps compressed
        return Blob(dataset.shape, functools.partial(_read, path, dataset.name), dataset.size)
    elements = np.frombuffer(mapped, dataset.dtype, dataset.size, offset)
    return Blob(dataset.shape, elements, dataset.size)


def _read(path: Path, name: str) -> Array:
    with _opened(path) as file:
        return np.asarray(file[name])
