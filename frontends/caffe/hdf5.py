"""Weights in HDF5: a dataset `/data/<layer>/<index>` for each blob."""

from __future__ import annotations

import math
import re
from pathlib import Path

import h5py

from irconv.errors import InputError
from irconv.files import hdf5
from irconv.files.stored import Packed

from .blobs import Blob, Blobs

_INDEX = re.compile(r"[0-9]{1,9}")


def has_weights(path: Path) -> bool:
    with hdf5.opened(path) as file:
        return file.get("data", getlink=True) is not None and (
            isinstance(hdf5.child(file, "data", path), h5py.Group)
        )


def read_weights(path: Path) -> dict[str, Blobs]:
    if not has_weights(path):
        raise InputError(
            f"{path} is an HDF5 file with no group `data`, so it holds no Caffe weights.\n"
            "If it is a solver state, give the .caffemodel.h5 that was saved with it."
        )
    layers: dict[str, Blobs] = {}
    for name, array in hdf5.read_datasets(path, "data").items():
        layer, _, index = name.rpartition("/")  # a `/` in a layer's name nests its group in others
        if not _INDEX.fullmatch(index):
            continue
        if array.dtype.kind != "f":
            raise InputError(f"{path}: /data/{name} holds no floating-point numbers.")
        elements = array.unpack if isinstance(array, Packed) else array.reshape(-1)
        blob = Blob(array.shape, elements, math.prod(array.shape))
        layers.setdefault(layer, {})[int(index)] = blob
    return layers
