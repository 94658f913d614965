"""LevelDB's sorted table, in which TensorFlow lists a checkpoint's variables."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from irconv.files.protobuf import read_varint

from .checksum import masked_crc32c

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_BYTES = 48
_MAX_KEY_BYTES = 4096


def is_table(data: memoryview) -> bool:
    return len(data) >= _FOOTER_BYTES and data[-8:] == _MAGIC


def entries(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The keys and their values. The footer leads to an index block, and that to the others."""
    if not is_table(data):
        raise EOFError("it does not end as a checkpoint does")
    _, _, *index = _numbers(data[-_FOOTER_BYTES:], 0, 4)[0]
    end = 0
    for _, handle in _block(data, *index):
        start, size = _numbers(handle, 0, 2)[0]
        if start < end:
            raise ValueError("its blocks overlap")
        end = start + size
        yield from _block(data, start, size)


def _block(data: memoryview, start: int, size: int) -> Iterator[tuple[bytes, memoryview]]:
    """Each key is stored as what it shares with the one before, and the rest."""
    end = start + size + 1  # a byte that names the compression follows, and then the checksum
    if data[end : end + 4] != masked_crc32c(data[start:end]):
        raise ValueError(f"the checksum of the block at byte {start:,} is wrong")
    if data[start + size]:
        raise ValueError("it has a compressed block, which TensorFlow's savers never write")
    block = data[start : start + size]
    restarts = struct.unpack("<I", block[-4:])[0]
    key, position = b"", 0
    while position < size - 4 * (restarts + 1):
        (shared, own, value_size), position = _numbers(block, position, 3)
        if shared + own > _MAX_KEY_BYTES or position + own + value_size > size:
            raise ValueError("an entry runs past the end of its block")
        key = key[:shared] + block[position : position + own]
        position += own + value_size
        yield key, block[position - value_size : position]


def _numbers(data: memoryview, position: int, count: int) -> tuple[list[int], int]:
    numbers = []
    for _ in range(count):
        number, position = read_varint(data, position)
        numbers.append(number)
    return numbers, position
