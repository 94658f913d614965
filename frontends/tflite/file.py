"""Read the flatbuffer, and check every index in it. The weights stay mapped."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from irconv.errors import InputError, UnsupportedError
from irconv.files.mapped import map_file
from irconv.graph.read import Array
from irconv.limits import MAX_NODES, MAX_RANK, LimitError, check_expansion

from . import IDENTIFIER
from .tensors import Tensor, names_of, quantisation_of

_BUILT_IN = names_of(schema.BuiltinOperator)
_VERSION = 3
_TABLE_BYTES = 8
_MAX_TABLES, _MAX_GROWTH = 4 * MAX_NODES, 8
"""The least that a table and the pointer to it take."""


@dataclass(eq=False)
class Operator:
    name: str
    """That of a built-in operator, or the custom code."""
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    table: Any
    code: Any
    """The schema's OperatorT and OperatorCodeT."""
    intermediates: Sequence[Tensor] = ()
    """These only tell an integer kernel the scales within it."""

    @property
    def options(self) -> Any:
        return self.table.builtinOptions or self.table.builtinOptions2


@dataclass(eq=False)
class Subgraph:
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


@dataclass
class Entry:
    """A signature: a subgraph, with keys for its inputs and outputs."""

    name: str
    graph: Subgraph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass
class File:
    subgraphs: list[Subgraph]
    entries: list[Entry]
    size: int


def read_file(path: Path) -> File:
    data = map_file(path)
    if data[4:8] != IDENTIFIER:
        raise InputError(f"{path} is no TFLite file: it lacks the mark {IDENTIFIER.decode()}.")
    try:
        return _Reader(data).file()
    except LimitError as error:
        raise LimitError(f"{path}: {error}") from None
    except InputError as error:
        raise InputError(f"{path} is a damaged TFLite file: {error}.") from None
    except (struct.error, ValueError, TypeError, IndexError, OverflowError):
        raise InputError(
            f"{path} is a damaged or cut-off TFLite file: it refers to bytes that it lacks.\n"
            "Is the download complete?"
        ) from None


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self._data, self._root = data, schema.Model.GetRootAs(data)
        self._tables = self._table_bytes = self._weight_bytes = 0

    def file(self) -> File:
        root = self._root
        if root.Version() != _VERSION:
            raise UnsupportedError(f"The file has TFLite's schema {root.Version()}, and not 3.")
        codes = [*self._unpacked(root, "OperatorCodes", schema.OperatorCodeT)]
        buffers = [*map(self._bytes_of, self._unpacked(root, "Buffers", schema.BufferT))]
        graphs = [self._subgraph(x, codes, buffers) for x in self._each(root, "Subgraphs")]
        entries = []
        for signature in self._unpacked(root, "SignatureDefs", schema.SignatureDefT):
            graph = _item(graphs, signature.subgraphIndex, "subgraph")
            inputs, outputs = (
                {_text(x.name): _item(graph.tensors, x.tensorIndex, "tensor") for x in ports or ()}
                for ports in (signature.inputs, signature.outputs)
            )
            entries.append(Entry(_text(signature.signatureKey), graph, inputs, outputs))
        unnamed = Entry("", _item(graphs, 0, "subgraph"), {}, {})
        return File(graphs, entries or [unnamed], len(self._data))

    def _subgraph(self, table: Any, codes: list[Any], buffers: list[Array | None]) -> Subgraph:
        tensors = [
            self._tensor(each, buffers) for each in self._unpacked(table, "Tensors", schema.TensorT)
        ]
        for tensor in tensors:
            tensor.quantisation = quantisation_of(tensor, tensors)

        def listed(indices: Any) -> list[int]:
            self._charge(indices)
            return indices.tolist() if isinstance(indices, np.ndarray) else []

        def required(indices: Any) -> list[Tensor]:
            return [_item(tensors, index, "tensor") for index in listed(indices)]

        operators = []
        for each in self._unpacked(table, "Operators", schema.OperatorT):
            code = _item(codes, each.opcodeIndex, "operator code")
            number = max(code.builtinCode, code.deprecatedBuiltinCode)
            name = _BUILT_IN.get(number, f"operator number {number}")
            name = _text(code.customCode) if name == "CUSTOM" else name
            inputs = [None if n == -1 else _item(tensors, n, "tensor") for n in listed(each.inputs)]
            outputs, inner = required(each.outputs), required(each.intermediates)
            operators.append(Operator(name, inputs, outputs, each, code, inner))
        ports = required(table.InputsAsNumpy()), required(table.OutputsAsNumpy())
        return Subgraph(tensors, *ports, operators)

    def _tensor(self, table: Any, buffers: list[Array | None]) -> Tensor:
        name = _text(table.name)
        if table.externalBuffer:
            raise UnsupportedError(f"{name} is stored in another file, which is not supported.")
        if table.shape is not None and len(table.shape) > MAX_RANK:
            raise LimitError.past("axes", f"{name} has over {MAX_RANK}")
        shape = () if table.shape is None else tuple(table.shape.tolist())
        data = _item(buffers, table.buffer, "buffer") if table.buffer else None
        if data is None and (0 in shape or table.sparsity):
            data = np.zeros(0, np.uint8)
        tensor = Tensor(name, shape, None if table.isVariable else data, table)
        if tensor.data is not None and tensor.has_numbers:
            if min(shape, default=0) < 0:
                raise InputError(f"{name} has the shape {list(shape)}")
            self._weight_bytes += math.prod(filter(None, shape)) * tensor.dtype.numpy().itemsize
            check_expansion(self._weight_bytes, len(self._data))
        return tensor

    def _bytes_of(self, buffer: Any) -> Array | None:
        """A file of over 2 GB has its weights after the flatbuffer."""
        if buffer.offset > 1:
            return np.frombuffer(self._data, np.uint8, buffer.size, buffer.offset)
        return buffer.data if buffer.data is not None and len(buffer.data) else None

    def _each(self, table: Any, field: str) -> Iterator[Any]:
        for index in range(getattr(table, f"{field}Length")()):
            self._tables += 1
            if self._tables > min(_MAX_TABLES, len(self._data) // 4):
                raise LimitError.past("tables", f"it lists over {self._tables - 1:,}")
            yield getattr(table, field)(index)

    def _unpacked(self, table: Any, field: str, kind: Any) -> Iterator[Any]:
        for each in self._each(table, field):
            unpacked = kind.InitFromObj(each)
            if kind is not schema.BufferT:
                self._charge(unpacked)
            yield unpacked

    def _charge(self, part: Any) -> None:
        """Tables may share their parts, so that a small file unpacks to any size."""
        if isinstance(part, np.ndarray | bytes):
            self._table_bytes += len(part)
        elif isinstance(part, list) or hasattr(part, "Pack"):
            self._table_bytes += _TABLE_BYTES
            for inner in part if isinstance(part, list) else vars(part).values():
                if not isinstance(inner, int | None):
                    self._charge(inner)
        if self._table_bytes > (most := _MAX_GROWTH * len(self._data)):
            raise LimitError.past("tables", f"they would unpack to over {most:,} bytes")


def _item(items: list[Any], index: int, kind: str) -> Any:
    if not 0 <= index < len(items):
        raise InputError(f"it refers to {kind} {index}, and has {len(items)}")
    return items[index]


def _text(raw: bytes | None) -> str:
    return "".join(filter(str.isprintable, (raw or b"").decode(errors="replace")))
