"""Write a NetParameter of names and blobs, which is all that Caffe reads of a caffemodel."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from irconv.errors import InputError
from irconv.files.mapped import write_array
from irconv.files.protobuf import header, varint
from irconv.frontends.caffe.alone import STATISTICS
from irconv.graph.read import Array

_LAYER, _NAME, _BLOBS = 100, 1, 7
_DATA, _SHAPE, _DIM = 5, 7, 1
_MAX_BYTES = 2**31 - 1
_INDICES = {
    word: index for words in (map(str, range(1000)), STATISTICS) for index, word in enumerate(words)
}


def write_caffemodel(tensors: Mapping[str, Array], path: Path) -> None:
    """A key is a layer's name and a blob's index: `conv1/0`."""
    with path.open("wb") as file:
        for name, blobs in _layers(tensors).items():
            title = _field(_NAME, name.encode())
            heads = [_blob_head(blob) for blob in blobs]
            size = len(title) + sum(map(len, heads)) + sum(4 * blob.size for blob in blobs)
            file.write(header(_LAYER, size) + title)
            for head, blob in zip(heads, blobs, strict=True):
                file.write(head)
                write_array(file, blob.astype("<f4", copy=False))
        if file.tell() > _MAX_BYTES:
            raise InputError("The weights are over 2 GB, which no caffemodel can hold.")


def _layers(tensors: Mapping[str, Array]) -> dict[str, list[Array]]:
    layers: dict[str, dict[int, Array]] = {}
    for key, array in tensors.items():
        name, _, word = key.rpartition("/")
        if not name or (index := _INDICES.get(word)) is None:
            raise InputError(f"{key} is no name for a blob. Write it as LAYER/INDEX.")
        if layers.setdefault(name, {}).setdefault(index, array) is not array:
            raise InputError(f"Two tensors would be blob {index} of {name}.")
    for name, blobs in layers.items():
        if sorted(blobs) != list(range(len(blobs))):
            raise InputError(f"{name} has the blobs {sorted(blobs)}, and they count from 0.")
    return {name: [blobs[index] for index in sorted(blobs)] for name, blobs in layers.items()}


def _field(number: int, payload: bytes) -> bytes:
    return header(number, len(payload)) + payload


def _blob_head(blob: Array) -> bytes:
    """All that comes before the numbers."""
    shape = _field(_SHAPE, _field(_DIM, b"".join(map(varint, blob.shape))))
    start = shape + header(_DATA, 4 * blob.size)
    return header(_BLOBS, len(start) + 4 * blob.size) + start
