"""The two formats of checkpoint. Either may hold a partitioned variable as several slices.

V2: a table of entries, each of which says where in which .data file its bytes lie.
V1: a table that holds the values themselves, as protobuf messages.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from irconv.errors import InputError
from irconv.files import protobuf
from irconv.files.mapped import map_file
from irconv.files.stored import Packed, Stored, companion, reading, view
from irconv.graph.read import Array
from irconv.limits import check_arrays, check_expansion

from . import table
from .checksum import masked_crc32c
from .message import Extent, Message, dtype_of, extents_of, shape_of, values_of

_KIND = "TensorFlow checkpoint"
_OBJECT_GRAPH = b"_CHECKPOINTABLE_OBJECT_GRAPH"
_TYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _CRC, _SLICES = range(1, 8)  # of a BundleEntryProto

Piece = tuple[Sequence[Extent], Array]


@dataclass
class Variables:
    kind: str
    files: list[Path]
    arrays: dict[str, Stored] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """In an object-based checkpoint, the name that the variable under each key had."""


def read_variables(tables: Sequence[Path]) -> Variables:
    with reading(tables[0], _KIND):
        entries = dict(table.entries(map_file(tables[0])))
        # V2's header begins with the number of shards, and V1's with a message.
        if next(protobuf.fields(entries[b""]), (0, 0))[1] == protobuf.VARINT:
            return _Bundle(tables[0], entries).read()
        return _read_v1(tables)


class _Bundle:
    def __init__(self, path: Path, entries: dict[bytes, memoryview]) -> None:
        self._path, self._entries = path, entries
        header = Message(entries[b""])
        if header.number(2):
            raise InputError(f"{path} was saved on a big-endian machine. Save it again elsewhere.")
        self._shard_count = header.number(1)
        self._shards: dict[int, tuple[Path, memoryview]] = {}
        self._file_bytes = self._tensor_bytes = 0

    def read(self) -> Variables:
        check_arrays(sum(key[:1] not in (b"", b"\0") for key in self._entries))
        found = Variables("name-based", [self._path])
        for key, encoded in self._entries.items():
            if key[:1] in (b"", b"\0"):  # the header, or a slice
                continue
            entry = Message(encoded)
            if key == _OBJECT_GRAPH:
                found.kind, found.names = "object-based", self._variable_names(entry)
            elif (dtype := dtype_of(entry.number(_TYPE))) is not None:
                found.arrays[key.decode(errors="replace")] = self._variable(key, entry, dtype)
        found.files += [path for path, _ in self._shards.values()]
        return found

    def _variable(self, key: bytes, entry: Message, dtype: np.dtype[Any]) -> Stored:
        name = key.decode(errors="replace")
        if not entry.has(_SLICES):
            return self._array(name, entry, dtype)
        pieces = [
            (extents, self._array(name, Message(self._entries[_slice_key(key, extents)]), dtype))
            for extents in map(extents_of, entry.children(_SLICES))
        ]
        return _joined(name, shape_of(entry.child(_SHAPE)), dtype, pieces)

    def _array(self, name: str, entry: Message, dtype: np.dtype[Any]) -> Array:
        data = self._bytes(entry)
        self._verify(name, entry, data)
        return view(data, dtype, shape_of(entry.child(_SHAPE)))

    def _verify(self, name: str, entry: Message, *parts: memoryview | bytes) -> None:
        self._tensor_bytes += sum(map(len, parts))  # any number of entries may name the same bytes
        check_expansion(self._tensor_bytes, self._file_bytes)
        if masked_crc32c(*parts) != (entry.payload(_CRC) or bytes(4)):
            path, _ = self._shards[entry.number(_SHARD)]
            with reading(path, _KIND):
                raise ValueError(f"the checksum of {name} is wrong")

    def _bytes(self, entry: Message) -> memoryview:
        shard, start = entry.number(_SHARD), entry.number(_OFFSET)
        if shard not in self._shards:
            name = f"{self._path.stem}.data-{shard:05}-of-{self._shard_count:05}"
            path = companion(self._path, name)
            self._shards[shard] = path, map_file(path)
            self._file_bytes += path.stat().st_size
        path, data = self._shards[shard]
        with reading(path, _KIND):
            if (end := start + entry.number(_SIZE)) > len(data):
                raise EOFError(f"it has {len(data):,} bytes, and its index needs {end:,}")
        return data[start:end]

    def _variable_names(self, entry: Message) -> dict[str, str]:
        data = self._bytes(entry)  # one string: its length, a checksum, and a TrackableObjectGraph
        length, start = protobuf.read_varint(data)
        self._verify("the object graph", entry, length.to_bytes(4, "little"), data[start:])
        graph = Message(data[start + 4 :])
        return {t.text(3): t.text(2) for node in graph.children(1) for t in node.children(2)}


def _slice_key(name: bytes, extents: Sequence[Extent]) -> bytes:
    """TensorFlow's OrderedCode of 0, the name, the rank, and each axis's start and length."""
    key = b"\0" + name + b"\0\1" + (bytes([1, len(extents)]) if extents else b"\0")
    for number in (number for extent in extents for number in extent):
        size = max(number, ~number).bit_length() // 7 + 1
        key += ((number % 256**size) ^ ((2**size - 1) << 7 * size)).to_bytes(size)
    return key


def _read_v1(tables: Sequence[Path]) -> Variables:
    declared: dict[str, tuple[tuple[int, ...], int]] = {}
    pieces: dict[str, list[Piece]] = {}
    for path in tables:
        with reading(path, _KIND):
            for _, encoded in table.entries(map_file(path)):
                message = Message(encoded)
                for tensor in message.child(1).children(1):
                    check_arrays(len(declared) + 1)
                    declared[tensor.text(1)] = shape_of(tensor.child(2)), tensor.number(3)
                if not message.has(2):
                    continue
                saved = message.child(2)
                shape, code = declared[saved.text(1)]
                if dtype_of(code) is not None:
                    extents = extents_of(saved.child(2))
                    values = values_of(saved.child(3), code, _sizes(extents, shape))
                    pieces.setdefault(saved.text(1), []).append((extents, values))
    found = Variables("V1", list(tables))
    for name, (shape, code) in sorted(declared.items()):
        if (dtype := dtype_of(code)) is not None:
            found.arrays[name] = _joined(name, shape, dtype, pieces.get(name, []))
    return found


def _sizes(extents: Sequence[Extent], shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(whole if n < 0 else n for (_, n), whole in zip(extents, shape, strict=True))


def _joined(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], pieces: Sequence[Piece]
) -> Stored:
    for extents, values in pieces:
        ends = (start + size for (start, _), size in zip(extents, values.shape, strict=True))
        if values.shape != _sizes(extents, shape) or any(map(int.__gt__, ends, shape)):
            raise ValueError(f"a slice of {name} is outside it")
    is_repeated = len({tuple(extents) for extents, _ in pieces}) < len(pieces)
    if is_repeated or sum(values.size for _, values in pieces) != math.prod(shape):
        raise ValueError(f"the slices of {name} do not make up the whole of it")
    if len(pieces) == 1:
        return pieces[0][1]
    return Packed(shape, dtype, functools.partial(_assemble, name, shape, dtype, pieces))


def _assemble(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], pieces: Sequence[Piece]
) -> Array:
    whole, is_filled = np.empty(shape, dtype), np.zeros(shape, bool)
    for extents, values in pieces:
        place = tuple(slice(s, s + n) for (s, _), n in zip(extents, values.shape, strict=True))
        whole[place], is_filled[place] = values, True
    if not is_filled.all():
        raise InputError(f"The checkpoint is damaged: the slices of {name} overlap.")
    return whole
