"""The blobs of a caffemodel as weights alone: `conv1/0`, `conv1/1`, and `bn1/mean`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from irconv.errors import Error, InputError
from irconv.files.diagnose import is_hdf5
from irconv.graph.build import Builder, new_model
from irconv.graph.metadata import EPSILON, Role
from irconv.registry import Imported

from . import files
from .blobs import Blobs
from .net import Net
from .registry import find_translator

STATISTICS = ("mean", "variance", "count")
"""The names of BatchNorm's three blobs, whose indices would pass for a weight and a bias."""


def read_alone(path: Path) -> Imported:
    model = new_model(path.stem, f"{path.name} (Caffe)")
    net = None if is_hdf5(path) else files.read_net(path)
    epsilons = dict(_epsilons(net)) if net else {}
    for layer, blobs in (files.own_weights(net) if net else files.read_weights(path)).items():
        is_norm = _is_batch_norm(blobs)
        for index, blob in sorted(blobs.items()):
            name = f"{layer}/{STATISTICS[index] if is_norm else index}"
            if not blob.is_whole:
                raise InputError(
                    f"{path}: {name} has {blob.size:,} numbers for {list(blob.shape)}."
                )
            tensor = blob.tensor(_shape(index, blobs))
            if layer in epsilons:
                tensor.meta[EPSILON] = epsilons[layer]
            Builder(model).stored(name, tensor, Role.BUFFER if is_norm else Role.PARAMETER)
    if not model.graph.initializers:
        raise InputError(f"{path} holds no weights.")
    return Imported(model, [path], advice="Or give its prototxt as the source.")


def _epsilons(net: Net) -> Iterator[tuple[str, float]]:
    """Those of the layers that are stored with their type, and with no field of a fork's."""
    for layer in net.layers:
        if layer.kind == "batchnorm" and (translator := find_translator(layer)):
            with suppress(Error):
                yield layer.name, translator.param(layer).eps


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
