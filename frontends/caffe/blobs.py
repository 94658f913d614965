"""Caffe's stored tensors, left where they lie in the file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError
from irconv.files import protobuf
from irconv.files.mapped import release
from irconv.graph.read import Array
from irconv.graph.tensors import lazy

from . import schema
from .message import Entry, Message
from .prototxt import Block

_NUMBERS = {5: "<f4", 6: "<f4", 8: "<f8", 9: "<f8"}  # data, diff, double_data, double_diff
_UNPACKED_TAGS = {
    number << 3 | (protobuf.FIXED32 if dtype == "<f4" else protobuf.FIXED64): number
    for number, dtype in _NUMBERS.items()
}


@dataclass(frozen=True)
class Blob:
    shape: tuple[int, ...]
    elements: Array | Callable[[], Array]
    """A view of the file where it holds them in one piece, else a way to read them."""
    size: int
    """How many elements there are, which in a damaged file is not what the shape says."""

    def tensor(self, shape: Sequence[int]) -> ir.TensorProtocol:
        elements = self.elements
        if isinstance(elements, np.ndarray) and elements.dtype == np.float32:
            return ir.Tensor(elements.reshape(shape))
        return lazy(lambda: self.read().reshape(shape), shape, ir.DataType.FLOAT)

    def read(self) -> Array:
        elements = self.elements() if callable(self.elements) else self.elements
        return elements.astype(np.float32, copy=False)

    def fits(self, shape: Sequence[int]) -> bool:
        """Old files pad every shape to four axes, most with leading ones."""
        if len(shape) <= 1:
            return [n for n in self.shape if n != 1] == [n for n in shape if n != 1]
        rank = max(len(shape), len(self.shape))
        return _padded(self.shape, rank) == _padded(shape, rank)


Blobs = dict[int, Blob]
"""A layer's blobs, by index. HDF5 leaves out those that another layer owns."""


def read_blob(entry: Entry) -> Blob:
    fields = schema.message("Blob")
    if isinstance(entry, Block):
        header = Message.of(fields, entry)
        pieces = [np.array(header.double_data or header.data, np.float32)]
    elif isinstance(entry, protobuf.Field) and entry.wire_type == protobuf.LENGTH:
        others, numbers = _scan(entry.payload)
        header, pieces = Message.from_wire(fields, others), numbers[8] or numbers[5]
    else:
        raise InputError("`blobs` holds no blob.")
    legacy = ("num", "channels", "height", "width")
    if any(map(header.has, legacy)):
        shape = tuple(getattr(header, name) for name in legacy)
    else:
        shape = tuple(header.shape.dim)
    count = sum(piece.size for piece in pieces)
    return Blob(shape, pieces[0] if len(pieces) == 1 else lambda: np.concatenate(pieces), count)


def _scan(data: memoryview) -> tuple[list[protobuf.Field], dict[int, list[Array]]]:
    """A blob's small fields, and views of its runs of numbers."""
    others = []
    numbers: dict[int, list[Array]] = {number: [] for number in _NUMBERS}
    while data:
        if number := _UNPACKED_TAGS.get(data[0]):
            run = _unpacked_run(data, _NUMBERS[number])
            numbers[number].append(run["value"])
            data = data[run.nbytes :]
            continue
        field = next(protobuf.fields(data))
        if field.number in _NUMBERS and field.wire_type == protobuf.LENGTH:
            dtype = np.dtype(_NUMBERS[field.number])
            if len(field.payload) % dtype.itemsize:
                raise protobuf.WireError("a blob ends inside a number")
            numbers[field.number].append(np.frombuffer(field.payload, dtype))
        else:
            others.append(field)
        data = data[len(field.encoded) :]
    return others, numbers


def _unpacked_run(data: memoryview, dtype: str) -> Array:
    """The records, each a tag and a number, that repeat the first tag."""
    record = np.dtype([("tag", "u1"), ("value", dtype)])
    records: Array = np.frombuffer(data, record, len(data) // record.itemsize)
    differs = records["tag"] != data[0]
    release(records)
    if not records.size:
        raise protobuf.TruncatedError(record.itemsize - len(data))
    return records[: differs.argmax()] if differs.any() else records


def _padded(shape: Sequence[int], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(shape)) + tuple(shape)
