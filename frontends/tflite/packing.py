"""Write subgraphs as a flatbuffer again, for the interpreter. The weights follow it, uncopied."""

from __future__ import annotations

import copy
import itertools
import struct
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from . import IDENTIFIER
from .file import Operator, Subgraph
from .tensors import Tensor

_ALIGNMENT = 16
_MOST_INLINE = 2**31 - 2**27  # the rest is for the tables
_CALLEES = ("then", "else", "cond", "body", "init", "decomposition")


def callees(operator: Operator) -> dict[str, int]:
    """The options that name a subgraph."""
    options = {} if operator.options is None else vars(operator.options)
    return {key: options[key] for name in _CALLEES if (key := f"{name}SubgraphIndex") in options}


def pack(main: Subgraph, others: Sequence[Subgraph]) -> tuple[list[memoryview], dict[Tensor, int]]:
    """The file's pieces, and where `main` has its tensors. Of `others`, it holds those called."""
    packer = _Packer(others)
    places = packer.add(main)
    model = schema.ModelT()
    model.version, model.subgraphs = 3, packer.graphs
    model.operatorCodes = [code for _, code in packer.codes.values()]
    *before, last = (memoryview(x) for x in frames(model, list(map(len, packer.weights))))
    return [*itertools.chain(*zip(before, packer.weights, strict=True)), last], places


def frames(model: Any, sizes: Sequence[int]) -> list[bytes]:
    """What a file holds before each weight, and after the last. Buffer `n + 1` is weight `n`.

    The tables are packed with empty buffers, which are then pointed at what follows them. Past
    2 GB such a pointer does not reach, and only newer runtimes read the offsets that replace it.
    """
    is_large = sum(size + 2 * _ALIGNMENT for size in sizes) > _MOST_INLINE
    empty = {"offset": 1, "size": 1} if is_large else {"data": np.zeros(0, np.uint8)}
    model.buffers = [schema.BufferT(), *(schema.BufferT(**empty) for _ in sizes)]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), IDENTIFIER)
    header = builder.Output()
    root, gaps, end = schema.Model.GetRootAs(header), [], len(header)
    for index, size in enumerate(sizes, 1):
        gaps.append(bytes(-(end + 4) % _ALIGNMENT) + struct.pack("<I", size % 2**32))
        start, table = end + len(gaps[-1]), root.Buffers(index)._tab
        data, offset, length = (table.Pos + table.Offset(slot) for slot in (4, 6, 8))
        if is_large:
            struct.pack_into("<Q", header, offset, start)
            struct.pack_into("<Q", header, length, size)
        else:
            struct.pack_into("<I", header, data, start - 4 - data)
        end = start + size
    first, *others = *gaps, bytes(_ALIGNMENT)  # XNNPACK reads a little past a tensor's end
    return [bytes(header) + first, *others]


class _Packer:
    def __init__(self, others: Sequence[Subgraph]) -> None:
        self.graphs: list[Any] = []
        self.codes: dict[tuple[str, int], tuple[int, Any]] = {}
        self.weights: list[memoryview] = []
        self._others, self._numbers = others, dict[int, int]()

    def add(self, graph: Subgraph) -> dict[Tensor, int]:
        self.graphs.append(table := schema.SubGraphT())
        places: dict[Tensor, int] = {}
        table.tensors, table.operators = [], []

        def place(tensor: Tensor | None) -> int:
            if tensor is not None and tensor not in places:
                own = self._tensor(tensor)
                if own.quantization and own.quantization.detailsType:  # it names its scales
                    own.quantization = copy.copy(own.quantization)
                    own.quantization.details = details = copy.copy(own.quantization.details)
                    details.scales = place(graph.tensors[details.scales])
                places[tensor] = len(table.tensors)
                table.tensors.append(own)
            return -1 if tensor is None else places[tensor]

        table.inputs, table.outputs = [*map(place, graph.inputs)], [*map(place, graph.outputs)]
        for operator in graph.operators:
            table.operators.append(own := self._operator(operator))
            own.inputs, own.outputs = (
                [*map(place, operator.inputs)],
                [*map(place, operator.outputs)],
            )
            own.intermediates = [*map(place, operator.intermediates)] or None
        return places

    def _tensor(self, tensor: Tensor) -> Any:
        own = copy.copy(tensor.table)
        own.name, own.buffer = None, 0
        if not tensor.quantisation:
            own.quantization = None
        if tensor.data is not None and len(tensor.data):
            self.weights.append(tensor.data.data)
            own.buffer = len(self.weights)
        return own

    def _operator(self, operator: Operator) -> Any:
        own, key = copy.copy(operator.table), (operator.name, operator.code.version)
        own.opcodeIndex = self.codes.setdefault(key, (len(self.codes), operator.code))[0]
        if operator.name == "MaxUnpooling2D":  # its padding has no effect, and XNNPACK wants VALID
            own.customOptions = [2, *own.customOptions[1:].tolist()]
        if called := callees(operator):
            options = copy.copy(operator.options)
            setattr(own, "builtinOptions" if own.builtinOptions else "builtinOptions2", options)
            for name, index in called.items():
                if index not in self._numbers:
                    self._numbers[index] = len(self.graphs)
                    self.add(self._others[index])
                setattr(options, name, self._numbers[index])
        return own
