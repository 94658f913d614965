"""The value that each blob holds as the layers run in order, and the names of those values."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import dims
from irconv.graph.read import all_values

from .layers.sizes import reshape


@dataclass
class _Memory:
    contents: ir.Value


@dataclass
class _Blob:
    value: ir.Value
    memory: _Memory
    """Split, Flatten and Reshape copy nothing, so several blobs may lie in one memory."""
    seen: ir.Value
    """What the memory held when `value` was computed."""


class Scope:
    def __init__(self) -> None:
        self._blobs: dict[str, _Blob] = {}
        self._last: dict[str, ir.Value] = {}
        self._writers: dict[ir.Value, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._blobs

    def is_taken(self, value: ir.Value) -> bool:
        return value in self._writers

    def read(self, b: Builder, name: str) -> ir.Value:
        """A blob's value, with what in-place layers on the same memory have done to it."""
        blob = self._blobs[name]
        if blob.seen is not (contents := blob.memory.contents):
            shape = dims(blob.value)
            if shape is None or contents.shape is None:
                blob.value = b.refuse(None, [contents])[0]
            else:
                blob.value = reshape(b, contents, shape, like=blob.value)
            blob.seen = contents
        return blob.value

    def write(self, name: str, value: ir.Value, layer: str) -> None:
        """Make a new blob, or overwrite one in place."""
        old = self._blobs.get(name)
        if old and (value.shape is None or dims(value) == dims(old.value)):
            old.memory.contents = value
            self._bind(name, value, old.memory, layer)
        else:
            self._bind(name, value, _Memory(value), layer)

    def view(self, name: str, value: ir.Value, layer: str, of: str) -> None:
        self._bind(name, value, self._blobs[of].memory, layer)

    def finish(self, b: Builder, outputs: Iterable[str]) -> None:
        """Add the outputs, and name each value: the last version of a blob after the blob."""
        ports = {}
        for name in outputs:
            value = self.read(b, name)
            if value is not self._last[name]:
                value = self._last[name] = b.Identity(value)
            ports[name] = value
        names = {value: value.name or "" for value in b.graph.inputs}
        taken = _Names(names.values())
        names |= {value: name for name, value in self._last.items() if name not in taken}
        taken.update(self._last)
        for value in [*self._writers, *ports.values(), *all_values(b.graph)]:
            if value not in names:
                stem = self._writers.get(value) or value.name or "value"
                names[value] = taken.take(stem)
        for value in list(b.graph.initializers.values()):
            if value.name in taken:
                value.name = b.free_name(taken.take(value.name or ""))
        for value, name in names.items():
            value.name = name
        b.graph.outputs.extend(ports.values())

    def _bind(self, name: str, value: ir.Value, memory: _Memory, layer: str) -> None:
        self._blobs[name] = _Blob(value, memory, memory.contents)
        self._last[name] = value
        self._writers[value] = layer


class _Names(set[str]):
    """The names that are taken."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__(names)
        self._untried: dict[str, Iterator[str]] = {}

    def take(self, stem: str) -> str:
        """`stem`, or the first numbered form of it that is free."""
        numbered = (f"{stem}_out{number}" for number in itertools.count(2))
        forms = self._untried.setdefault(stem, itertools.chain([stem, f"{stem}_out"], numbered))
        self.add(name := next(form for form in forms if form not in self))
        return name
