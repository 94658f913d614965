"""Write a finished graph as a .tflite file. The weights are streamed, after the tables."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema

from irconv.files.mapped import write_array
from irconv.frontends.tflite.packing import frames
from irconv.graph.dims import FAR, names_in, substitute
from irconv.graph.expr import BOOL, FLOAT, INT32, INT64
from irconv.graph.quantisation import INT8
from irconv.limits import LimitError
from irconv.registry import Written

from ..savedmodel.ports import KEY
from .graph import Graph, Operator, Tensor
from .kernels import KERNELS

_TYPE_NAMES = {FLOAT: "FLOAT32", ir.DataType.DOUBLE: "FLOAT64"}
_HALF = ir.DataType.FLOAT16
_LAST_SHORT_CODE = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES


def write_flatbuffer(main: Graph, ports: Written, path: Path) -> None:
    tables = _Tables(main, ports)
    pieces = frames(tables.model, [weight.nbytes for weight in tables.weights])
    with path.open("wb") as file:
        for frame, weight in zip(pieces, tables.weights, strict=False):
            file.write(frame)
            write_array(file, weight.numpy())
        file.write(pieces[-1])


class _Tables:
    def __init__(self, main: Graph, ports: Written) -> None:
        self.weights: dict[ir.TensorProtocol, int] = {}
        self._graphs = {graph: index for index, graph in enumerate(main.walk())}
        self._codes: dict[tuple[str, int], int] = {}
        names = [*ports.input_names, *ports.output_names]
        self._names = dict(zip([*main.inputs, *main.outputs], names, strict=True))
        self._taken = set(names)
        self.model = model = schema.ModelT(version=3, description="irconv")
        model.subgraphs = list(map(self._subgraph, self._graphs))
        model.subgraphs[0].name = "main"
        model.operatorCodes = [_code(*key) for key in self._codes]
        table = model.subgraphs[0]
        inputs = list(map(schema.TensorMapT, ports.input_names, table.inputs))
        outputs = list(map(schema.TensorMapT, ports.output_names, table.outputs))
        model.signatureDefs = [schema.SignatureDefT(inputs, outputs, KEY)]

    def _subgraph(self, graph: Graph) -> Any:
        places: dict[Tensor, int] = {}

        def listed(tensors: list[Tensor] | list[Tensor | None]) -> list[int]:
            return [-1 if x is None else places.setdefault(x, len(places)) for x in tensors]

        table = schema.SubGraphT(inputs=listed(graph.inputs), operators=[])
        for operator in graph.operators:
            table.operators.append(own := self._operator(operator))
            own.inputs, own.outputs = listed(operator.inputs), listed(operator.outputs)
        table.outputs = listed(graph.outputs)
        table.tensors = list(map(self._tensor, places))
        return table

    def _operator(self, operator: Operator) -> Any:
        key = operator.name, max(_versions(operator))
        table = schema.OperatorT(opcodeIndex=self._codes.setdefault(key, len(self._codes)))
        if kind := KERNELS[operator.name].options:
            options = {
                name: self._graphs[value] if isinstance(value, Graph) else value
                for name, value in operator.options.items()
            }
            table.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            table.builtinOptions = getattr(schema, f"{kind}OptionsT")(**options)
        return table

    def _tensor(self, tensor: Tensor) -> Any:
        table = schema.TensorT(name=self._name(tensor), hasRank=tensor.shape is not None)
        table.type = getattr(schema.TensorType, _TYPE_NAMES.get(tensor.dtype, tensor.dtype.name))
        shape = tensor.shape or ()
        # Until an input is resized, each dynamic size is 1. A microcontroller keeps it at that.
        table.shape = [substitute(size, dict.fromkeys(names_in(size), 1)) for size in shape]
        table.shape = [size if isinstance(size, int) else 1 for size in table.shape]
        if max(table.shape, default=0) > FAR:
            raise LimitError.past("TFLite's sizes", f"{table.name} has an axis of over {FAR:,}")
        if not all(isinstance(size, int) for size in shape):
            table.shapeSignature = [size if isinstance(size, int) else -1 for size in shape]
        if tensor.stored is not None and tensor.stored.size:
            table.buffer = self.weights.setdefault(tensor.stored, len(self.weights) + 1)
        if own := tensor.quantisation:
            table.quantization = schema.QuantizationParametersT(
                scale=own.scale.reshape(-1),
                zeroPoint=own.zero.reshape(-1).astype(INT64.numpy()),
                quantizedDimension=own.axis or 0,
            )
        return table

    def _name(self, tensor: Tensor) -> str:
        """No two are the same, since Vela and other tools go by them."""
        if tensor not in self._names:
            maker = tensor.maker
            name = tensor.name or (f"{maker.layer}/{maker.name}" if maker else "const")
            name = f"{name}_{len(self._taken)}" if name in self._taken else name
            self._names[tensor] = name
            self._taken.add(name)
        return self._names[tensor]


def _code(name: str, version: int) -> Any:
    number = getattr(schema.BuiltinOperator, name)
    short = min(number, _LAST_SHORT_CODE)
    return schema.OperatorCodeT(deprecatedBuiltinCode=short, version=version, builtinCode=number)


def _versions(operator: Operator) -> Iterator[int]:
    """Those that brought what it uses. An older runtime then refuses it, and computes nothing."""
    name, options, x = operator.name, operator.options, next(iter(operator.data.values()))
    count, types = len(x.shape or ()), {x.dtype, operator.outputs[0].dtype}
    weight = operator.operand(1) if len(operator.inputs) > 1 else x
    is_hybrid = x.dtype == FLOAT and weight.dtype == INT8
    yield KERNELS[name].int8_version if x.dtype == INT8 else 1
    uses: dict[str, dict[int, object]] = {
        "CONV_2D": {
            5: is_hybrid,
            6: bool(x.shape and weight.shape and x.shape[-1] != weight.shape[-1]),
        },
        "DEPTHWISE_CONV_2D": {2: any(n > 1 for key, n in options.items() if "dilation" in key)},
        "FULLY_CONNECTED": {5: options.get("keepNumDims"), 12: is_hybrid},
        "TRANSPOSE_CONV": {3: True, 4: "fusedActivationFunction" in options},
        "RESIZE_BILINEAR": {3: options.get("halfPixelCenters")},
        "RESIZE_NEAREST_NEIGHBOR": {3: options.get("halfPixelCenters")},
        "DEQUANTIZE": {3: _HALF in types, 5: x.quantisation and x.quantisation.axis is not None},
        "CAST": {
            3: INT8 in types,
            5: types & {_HALF, ir.DataType.DOUBLE},
            7: ir.DataType.BFLOAT16 in types,
        },
        "TRANSPOSE": {3: BOOL in types, 4: count > 4, 6: count > 5, 8: count > 6},
        "STRIDED_SLICE": {3: BOOL in types, 4: count > 4},
        "ADD": {4: INT64 in types},
        "SUB": {4: INT64 in types},
        "MUL": {5: INT64 in types},
        "ABS": {5: INT32 in types},
        "PAD": {4: count > 4},
        "PADV2": {4: count > 4},
        "GATHER": {3: BOOL in types},
        "FILL": {2: BOOL in types},
        "BROADCAST_TO": {2: True},
    }
    yield from (version for version, is_used in uses.get(name, {}).items() if is_used)
