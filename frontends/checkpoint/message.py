"""The few protobuf messages of a checkpoint, read by field number."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.files import protobuf
from irconv.files.stored import checked_shape, view
from irconv.graph.read import Array

Extent = tuple[int, int]
"""A slice along one axis: its start, and its length or -1 for all."""

_T = ir.DataType
# TensorFlow's DataType, and the field of TensorProto that holds such values.
_TYPES = {
    1: (_T.FLOAT, 5),
    2: (_T.DOUBLE, 6),
    3: (_T.INT32, 7),
    4: (_T.UINT8, 7),
    5: (_T.INT16, 7),
    6: (_T.INT8, 7),
    8: (_T.COMPLEX64, 9),
    9: (_T.INT64, 10),
    10: (_T.BOOL, 11),
    11: (_T.INT8, 7),
    12: (_T.UINT8, 7),
    13: (_T.INT32, 7),
    14: (_T.BFLOAT16, 13),
    15: (_T.INT16, 7),
    16: (_T.UINT16, 7),
    17: (_T.UINT16, 7),
    18: (_T.COMPLEX128, 12),
    19: (_T.FLOAT16, 13),
    22: (_T.UINT32, 16),
    23: (_T.UINT64, 17),
    24: (_T.FLOAT8E5M2, 27),
    25: (_T.FLOAT8E4M3FN, 27),
}
_RAW_FIELDS = (5, 6, 9, 12, 27)
_NO_NUMBERS = (7, 20, 21)  # text, resources and variants, such as an iterator's state


class Message:
    def __init__(self, data: memoryview) -> None:
        self._fields = defaultdict[int, list[memoryview]](list)
        for field in protobuf.fields(data):
            self._fields[field.number].append(field.payload)

    def has(self, field: int) -> bool:
        return bool(self._fields[field])

    def payload(self, field: int) -> memoryview:
        """End to end, which makes packed and unpacked repeats alike."""
        parts = self._fields[field]
        return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))

    def number(self, field: int, default: int = 0) -> int:
        return protobuf.read_varint(self._fields[field][-1])[0] if self.has(field) else default

    def text(self, field: int) -> str:
        return str(self.payload(field), "utf-8", "replace")

    def child(self, field: int) -> Message:
        return Message(self.payload(field))

    def children(self, field: int) -> list[Message]:
        return [Message(payload) for payload in self._fields[field]]


def dtype_of(code: int) -> np.dtype[Any] | None:
    if code in _NO_NUMBERS:
        return None
    if code not in _TYPES:
        raise ValueError(f"a variable has the type {code}, which irconv does not know")
    return _TYPES[code][0].numpy()


def shape_of(shape: Message) -> tuple[int, ...]:
    return checked_shape([axis.number(1) for axis in shape.children(2)])


def extents_of(piece: Message) -> list[Extent]:
    return [(axis.number(1), axis.number(2, -1)) for axis in piece.children(1)]


def values_of(tensor: Message, code: int, shape: tuple[int, ...]) -> Array:
    """The elements of a TensorProto."""
    dtype, field = _TYPES[code][0].numpy(), _TYPES[code][1]
    if tensor.has(4) or field in _RAW_FIELDS:
        return view(tensor.payload(4 if tensor.has(4) else field), dtype, shape)
    # Varints, for float16's bits too. The last byte of each is below 128.
    encoded = np.frombuffer(tensor.payload(field), np.uint8)
    ends = np.flatnonzero(encoded < 0x80)
    starts = np.concatenate([[0], ends + 1])[:-1]
    numbers = np.zeros(len(ends), np.uint64)
    for index in range(10):
        has_byte = starts + index <= ends
        digits = (encoded[starts[has_byte] + index] & 0x7F).astype(np.uint64)
        numbers[has_byte] |= digits << np.uint64(7 * index)
    return numbers.astype(f"u{dtype.itemsize}").view(dtype).reshape(shape)
