"""Protobuf's wire format, as far as it takes to step over weights without copying them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

VARINT, FIXED64, LENGTH, FIXED32 = 0, 1, 2, 5


class WireError(ValueError):
    """The bytes are no protobuf message."""


class TruncatedError(WireError):
    """A field runs past the end of the bytes."""

    def __init__(self, missing: int, partial: Field | None = None) -> None:
        super().__init__(f"at least {missing:,} more bytes should follow")
        self.missing = missing
        self.partial = partial
        """As much of that field as there is."""


class Field(NamedTuple):
    number: int
    wire_type: int
    payload: memoryview
    """Without the tag and the length."""
    encoded: memoryview
    """With them."""


def fields(data: memoryview) -> Iterator[Field]:
    """The top-level fields of a message, in file order."""
    end = 0
    while end < len(data):
        first = end
        tag, start = read_varint(data, first)
        number, wire_type = tag >> 3, tag & 7
        if not number or wire_type not in (VARINT, FIXED64, LENGTH, FIXED32):
            raise WireError(f"byte {first:,} begins no field")
        if wire_type == VARINT:
            end = read_varint(data, start)[1]
        elif wire_type == LENGTH:
            size, start = read_varint(data, start)
            end = start + size
        else:
            end = start + (8 if wire_type == FIXED64 else 4)
        field = Field(number, wire_type, data[start:end], data[first:end])
        if end > len(data):
            raise TruncatedError(end - len(data), field)
        yield field


def read_varint(data: memoryview, position: int = 0) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    if position + 10 > len(data):
        raise TruncatedError(1)
    raise WireError(f"the number at byte {position:,} does not end")


def header(number: int, size: int) -> bytes:
    """The tag and length that go before a payload of `size` bytes."""
    return varint(number << 3 | LENGTH) + varint(size)


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
