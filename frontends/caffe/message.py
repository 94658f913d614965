"""A protobuf message, from text or from bytes, whose fields are decoded when they are read.

So a field that a fork gave another type, or another meaning, matters only to a layer that needs it.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from irconv.errors import InputError
from irconv.files import protobuf
from irconv.limits import MAX_RANK

from . import schema
from .prototxt import Block, Scalar, decode_name
from .schema import Field, Schema

Entry = Scalar | Block | protobuf.Field
Entries = Mapping[str | int, Sequence[Entry]]
"""By name if read from text, by number if from bytes."""

FLOAT_MAX = 3.4028234663852886e38
_INTEGER = re.compile(r"(-?)(?:0[xX]([0-9a-fA-F]{1,16})|0([0-7]{1,22})|([0-9]{1,20})(?:\.0*)?)")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_LAYER_LISTS = ("layer", "layers")
_WANTED = {
    "bool": "true or false",
    "float": "a number",
    "int": "a whole number",
    "string": "a name in quotes",
    "uint": "a whole number from 0 up",
}


class Message:
    """Fields are attributes, with Caffe's defaults; a repeated one is a list."""

    def __init__(self, fields: Schema, entries: Entries, line: int | None = None) -> None:
        self.schema = fields
        self.entries = entries
        self.line = line

    @classmethod
    def of(cls, fields: Schema, entry: Entry) -> Message:
        if isinstance(entry, Block):
            return cls(fields, entry.fields, entry.line)
        if isinstance(entry, Scalar) or entry.wire_type != protobuf.LENGTH:
            raise ValueError("no message")
        return cls.from_wire(fields, protobuf.fields(entry.payload))

    @classmethod
    def from_wire(cls, fields: Schema, found: Iterable[protobuf.Field]) -> Message:
        entries: dict[str | int, list[Entry]] = {}
        for field in found:
            entries.setdefault(field.number, []).append(field)
        return cls(fields, entries)

    def raw(self, name: str) -> Sequence[Entry]:
        return self.entries.get(name) or self.entries.get(self.schema[name].number or 0) or ()

    def has(self, name: str) -> bool:
        return name in self.schema and bool(self.raw(name))

    def __getattr__(self, name: str) -> Any:
        if (field := self.schema.get(name)) is None:
            raise AttributeError(name)
        setattr(self, name, value := self._read(field))  # so that each is decoded once
        return value

    def _read(self, field: Field) -> Any:
        entries = self.raw(field.name)
        values = [value for entry in entries for value in _decode(field, entry)]
        if self.schema is schema.message("Shape") and len(values) > MAX_RANK:
            raise InputError(f"a shape has {len(values):,} axes, and Caffe allows {MAX_RANK}.")
        if field.is_repeated:
            return values
        if not values:
            return _default(field)
        if not isinstance(last := entries[-1], protobuf.Field) and len(set(values)) > 1:
            raise InputError(f"line {last.line} gives `{field.name}` a second time.")
        return values[-1]

    def unknown(self) -> Iterator[str]:
        """The fields that the schema lacks and that may change a result, at any depth."""
        return (path for path in self._unlisted() if not schema.is_inert(path))

    def _unlisted(self) -> Iterator[str]:
        """Only text is searched in depth, since a number does not tell which message it holds."""
        numbers = {field.number for field in self.schema.values()}
        for key in self.entries:
            if key not in self.schema and key not in numbers:
                yield key if isinstance(key, str) else f"number {key}"
        for name, field in self.schema.items():
            if not schema.is_message(field.type) or name in _LAYER_LISTS:
                continue
            for entry in self.raw(name):
                if isinstance(entry, Block) and (inner := schema.message(field.type or "")):
                    yield from (f"{name}.{key}" for key in Message.of(inner, entry)._unlisted())

    def refused(self) -> Iterator[str]:
        """The fields that are switched on and that irconv knows it does not follow."""
        for name, field in self.schema.items():
            for entry in self.raw(name) if field.type == "refused" else ():
                if not isinstance(entry, Scalar) or _plain(entry.text) != _plain(field.default):
                    yield name


def _plain(text: str | None) -> str:
    """One spelling for `false`, `0` and `0.0`."""
    word = (text or "0").lower().removesuffix(".0")
    return str(_BOOLEANS.get(word, word))


def _default(field: Field) -> Any:
    if schema.is_message(field.type):
        return Message(schema.message(field.type or ""), {})
    if field.type in ("string", "symbol"):
        return field.default or ""
    return _from_text(field.type or "", field.default or "0")


def _decode(field: Field, entry: Entry) -> list[Any]:
    kind = field.type or ""
    try:
        if schema.is_message(kind):
            return [Message.of(schema.message(kind), entry)]
        if isinstance(entry, protobuf.Field):
            return _from_wire(kind, entry)
        if isinstance(entry, Scalar):
            return [_from_text(kind, entry.text)]
    except (ValueError, LookupError, struct.error):
        pass
    if isinstance(entry, protobuf.Field):
        raise InputError(
            f"field {entry.number} is not Caffe's `{field.name}`. "
            "The file is damaged, or comes from a fork that uses the number for something else."
        )
    wanted = "a block in braces" if schema.is_message(kind) else _WANTED.get(kind)
    wanted = wanted or "one of " + ", ".join(filter(None, kind.split("|")))
    found = repr(entry.text[:40]) if isinstance(entry, Scalar) else "a block"
    raise InputError(f"line {entry.line} gives `{field.name}` as {found}; it takes {wanted}.")


def _from_text(kind: str, text: str) -> Any:
    if kind == "string":
        return text
    if kind == "bool":
        return _BOOLEANS[text.lower()]
    if kind == "float":
        number = float(re.sub(r"(?<=[\d.])[fF]$", "", text))
        with np.errstate(over="ignore"):  # as in Caffe, 1e-50 is 0 and 1e50 infinite
            return float(str(np.float32(number)))
    if match := _INTEGER.fullmatch(text):
        sign, hexadecimal, octal, decimal = match.groups()
        base = 16 if hexadecimal else 8 if octal else 10
        return _from_integer(kind, int(sign + (hexadecimal or octal or decimal), base))
    if kind == "symbol" or ("|" in kind and text and text in kind.split("|")):
        return text
    raise ValueError(text)


def _from_integer(kind: str, number: int) -> Any:
    if kind == "bool":
        return bool(number)
    if kind in ("int", "uint", "symbol") and (-(2**31) if kind == "int" else 0) <= number < 2**31:
        return number
    if "|" in kind and number >= 0 and (word := kind.split("|")[number]):
        return word
    raise ValueError(number)


def _from_wire(kind: str, entry: protobuf.Field) -> list[Any]:
    """One value, or several if they are packed."""
    single = {"string": protobuf.LENGTH, "float": protobuf.FIXED32}.get(kind, protobuf.VARINT)
    if entry.wire_type not in (single, protobuf.LENGTH):
        raise ValueError(entry.wire_type)
    if kind == "string":
        return [decode_name(bytes(entry.payload))]
    if kind == "float":
        return [number for (number,) in struct.iter_unpack("<f", entry.payload)]
    values, position = [], 0
    while position < len(entry.payload):
        number, position = protobuf.read_varint(entry.payload, position)
        values.append(_from_integer(kind, number - 2**64 if number >= 2**63 else number))
    return values
