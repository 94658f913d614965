"""Caffe's stored tensors, left where they lie in the file."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError
from irconv.files import protobuf
from irconv.files.mapped import PIECE_BYTES, release
from irconv.graph.read import Array
from irconv.graph.tensors import lazy

from . import schema
from .message import Entry, Message
from .prototxt import Block

_DATA, _DIFF, _DOUBLE_DATA, _DOUBLE_DIFF = 5, 6, 8, 9
_NUMBERS = {_DATA: "<f4", _DIFF: "<f4", _DOUBLE_DATA: "<f8", _DOUBLE_DIFF: "<f8"}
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

    @property
    def is_whole(self) -> bool:
        return min(self.shape, default=1) > 0 and self.size == math.prod(self.shape)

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


class Numbers(NamedTuple):
    """A run of a blob's numbers, as a view of the file."""

    field: int
    elements: Array


def read_blob(entry: Entry) -> Blob:
    fields = schema.message("Blob")
    if isinstance(entry, Block):
        header = Message.of(fields, entry)
        pieces = [np.array(header.double_data or header.data, np.float32)]
    elif isinstance(entry, protobuf.Field) and entry.wire_type == protobuf.LENGTH:
        parts = list(scan(entry.payload))
        header = Message.from_wire(fields, (x for x in parts if isinstance(x, protobuf.Field)))
        runs = [x for x in parts if isinstance(x, Numbers)]
        wanted = _DOUBLE_DATA if any(run.field == _DOUBLE_DATA for run in runs) else _DATA
        pieces = [run.elements for run in runs if run.field == wanted]
    else:
        raise InputError("`blobs` holds no blob.")
    legacy = ("num", "channels", "height", "width")
    if any(map(header.has, legacy)):
        shape = tuple(getattr(header, name) for name in legacy)
    else:
        shape = tuple(header.shape.dim)
    count = sum(piece.size for piece in pieces)
    return Blob(shape, pieces[0] if len(pieces) == 1 else lambda: np.concatenate(pieces), count)


def scan(data: memoryview) -> Iterator[protobuf.Field | Numbers]:
    """A blob's small fields, and its runs of numbers."""
    while data:
        if number := _UNPACKED_TAGS.get(data[0]):
            run = _unpacked_run(data, _NUMBERS[number])
            yield Numbers(number, run["value"])
            data = data[run.nbytes :]
            continue
        field = next(protobuf.fields(data))
        if field.number in _NUMBERS and field.wire_type == protobuf.LENGTH:
            dtype = np.dtype(_NUMBERS[field.number])
            if len(field.payload) % dtype.itemsize:
                raise protobuf.WireError("a blob ends inside a number")
            yield Numbers(field.number, np.frombuffer(field.payload, dtype))
        else:
            yield field
        data = data[len(field.encoded) :]


def _unpacked_run(data: memoryview, dtype: str) -> Array:
    """The records, each a tag and a number, that repeat the first tag."""
    record = np.dtype([("tag", "u1"), ("value", dtype)])
    records: Array = np.frombuffer(data, record, len(data) // record.itemsize)
    if not records.size:
        raise protobuf.TruncatedError(record.itemsize - len(data))
    start = 0
    while start < records.size:  # in growing steps, so that a short run costs little
        ahead = records[start : start + min(start + 16, PIECE_BYTES // record.itemsize)]
        differs = ahead["tag"] != data[0]
        if ahead.nbytes > PIECE_BYTES // 8:
            release(records)
        if differs.any():
            return records[: start + differs.argmax()]
        start += ahead.size
    return records


def _padded(shape: Sequence[int], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(shape)) + tuple(shape)
