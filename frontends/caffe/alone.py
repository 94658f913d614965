"""The blobs of a caffemodel as weights alone: `conv1/0`, `conv1/1`, and `bn1/mean`."""

from __future__ import annotations

from pathlib import Path

from irconv.errors import InputError
from irconv.graph.build import Builder, new_model
from irconv.graph.metadata import Role
from irconv.registry import Imported

from . import files
from .blobs import Blobs

STATISTICS = ("mean", "variance", "count")
"""The names of BatchNorm's three blobs, whose indices would pass for a weight and a bias."""


def read_alone(path: Path) -> Imported:
    model = new_model(path.stem, f"{path.name} (Caffe)")
    for layer, blobs in files.read_weights(path).items():
        is_norm = _is_batch_norm(blobs)
        for index, blob in sorted(blobs.items()):
            name = f"{layer}/{STATISTICS[index] if is_norm else index}"
            if not blob.is_whole:
                raise InputError(
                    f"{path}: {name} has {blob.size:,} numbers for {list(blob.shape)}."
                )
            tensor = blob.tensor(_shape(index, blobs))
            Builder(model).stored(name, tensor, Role.BUFFER if is_norm else Role.PARAMETER)
    if not model.graph.initializers:
        raise InputError(f"{path} holds no weights.")
    return Imported(model, [path], advice="Or give its prototxt as the source.")


def _is_batch_norm(blobs: Blobs) -> bool:
    sizes = [blobs[index].size for index in sorted(blobs)]
    return sorted(blobs) == [0, 1, 2] and sizes[1:] == [sizes[0], 1]


def _shape(index: int, blobs: Blobs) -> tuple[int, ...]:
    """Old files pad every blob to four axes, with leading ones: [1, 1, outputs, inputs]."""
    blob = blobs[index]
    if len(blob.shape) != 4:
        return blob.shape
    if index or _is_batch_norm(blobs):
        return (blob.size,) if blob.size in blob.shape else blob.shape
    outputs = blobs[1].size if 1 in blobs else blob.shape[2]
    is_dense = blob.shape[:3] == (1, 1, outputs) and blob.shape[2] != blob.shape[3]
    is_square = blob.shape == (1, 1, outputs, outputs) and 1 in blobs and outputs > 1
    return blob.shape[2:] if is_dense or is_square else blob.shape
