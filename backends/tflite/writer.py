"""Translate the IR into a graph of TFLite's operators, node by node."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from irconv.codegen.operands import Refusal
from irconv.errors import InputError, UnsupportedError
from irconv.graph import functions
from irconv.graph.dims import dims, rank
from irconv.graph.metadata import IS_DYNAMIC, layer_name
from irconv.graph.quantisation import INT8, UINT8, Quantisation, port_quantisation, quantisation_of
from irconv.graph.read import is_op, is_stored, is_used, required, subgraphs

from . import CHANNELS_LAST, operators  # noqa: F401  (they enter themselves in the table)
from .graph import Builder, Graph, Shape, Tensor
from .operators.quantisation import fits, labelled, standing_for
from .words import op, transpose


class Writer:
    def __init__(self, model: ir.Model) -> None:
        self.model, self.b = model, Builder()
        self._tensors: dict[ir.Value, Tensor] = {}
        self._refusals: list[tuple[str, str]] = []
        self._is_unsigned = any(map(_has_skewed_weight, model.graph.all_nodes()))

    def accepts(self, node: ir.Node) -> bool:
        """Whether the node can be written as it is; the nodes within it answer for themselves."""
        if subgraphs(node):
            return True
        self.b, self._tensors = Builder(), {}
        try:
            self._write_node(node)
        except Refusal:
            return False
        return True

    def write(self) -> Graph:
        graph, main = self.model.graph, self.b.graph
        for port in graph.inputs:
            if rank(port) is None and isinstance(port.type, ir.TensorType):
                raise InputError(f"TFLite needs the rank of {port.name}. Give --input-shape.")
        try:
            inputs = list(map(self._input, graph.inputs))
            main.inputs = [x.levels or x for x in inputs]
            main.outputs = self.write_graph(graph, inputs)
        except Refusal as refusal:
            self._refusals = self._refusals or [("an input or output", str(refusal))]
        if self._refusals:
            headline = "TFLite's built-in operators cannot express these layers:"
            raise UnsupportedError.listing(headline, self._refusals)
        return main

    def write_graph(self, graph: ir.Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        self._tensors.update(zip(graph.inputs, inputs, strict=True))
        outer = self.b.layer
        for node in graph:
            try:
                self._write_node(node)
            except Refusal as refusal:
                self._refusals.append((layer_name(node), f"{node.op_type}: {refusal}"))
        self.b.layer = outer
        return list(map(self.tensor, graph.outputs))

    def tensor(self, value: ir.Value) -> Tensor:
        """A stand-in if the value has not been written, so that later nodes can still be tried."""
        if value not in self._tensors:
            if not isinstance(value.type, ir.TensorType):
                raise Refusal("TFLite has only tensors, and needs their types")
            if value.const_value is None:
                tensor = self.b.tensor(value.dtype, dims(value))
            else:
                tensor = self.b.store(value.const_value, value.name or "")
            tensor.value, self._tensors[value] = value, tensor
        return self._tensors[value]

    def has_written(self, value: ir.Value) -> bool:
        return value in self._tensors

    def preferred(self, quantisation: Quantisation) -> Quantisation:
        """In int8, unless the weights have zero points, which only the uint8 kernels take."""
        stays = quantisation.dtype != UINT8 or (self._is_unsigned and quantisation.axis is None)
        return quantisation if stays else quantisation.as_type(INT8)

    def _input(self, port: ir.Value) -> Tensor:
        tensor, quantisation = self.tensor(port), port_quantisation(port)
        if quantisation is None or not fits(quantisation):
            return tensor
        return standing_for(labelled(tensor, quantisation), tensor.dtype)

    def _write_node(self, node: ir.Node) -> None:
        self.b.layer = layer_name(node)
        op.find(node)
        inputs = [self.tensor(value) if value else None for value in node.inputs]
        out: Shape | None = dims(node.outputs[0])
        count, first = 0, len(self.b.graph.operators)
        if node.op_type in CHANNELS_LAST and not node.domain:  # the layout sweep has not taken it
            assert inputs[0] is not None
            if (count := inputs[0].rank) < 3 or out is None:
                raise Refusal("TFLite's takes only images")
            inputs[0] = transpose(inputs[0], functions.to_last(count))
            out = [out[axis] for axis in functions.to_last(count)]
        extras = {"node": node, "out": out, "writer": self, "builder": self.b}
        result = op.apply(node, inputs, self.model.opset_imports[""], extras)
        results = [result] if isinstance(result, Tensor) else list(result)
        if any(map(is_used, node.outputs[len(results) :])):
            raise Refusal(f"TFLite's gives no output {len(results)}")
        if IS_DYNAMIC in node.metadata_props:
            for operator in self.b.graph.operators[first:]:
                operator.is_dynamic = True
        if count:
            results[0] = transpose(results[0], functions.to_first(count))
        for value, tensor in zip(node.outputs, results, strict=False):
            self._tensors[value] = tensor
            if tensor.value is None and tensor.stored is None:
                tensor.value, tensor.name = value, value.name or ""
                tensor.shape = tensor.shape if value.shape is None else dims(value)


def _has_skewed_weight(node: ir.Node) -> bool:
    if not is_op(node, "DequantizeLinear") or not is_stored(levels := required(node)):
        return False
    found, readers = quantisation_of(node), node.outputs[0].consumers()
    if found is None or found.dtype != UINT8 or found.axis is not None or found.zero == 128:
        return False
    layers = (x for x in readers if x.op_type in ("Conv", "MatMul", "Gemm", "Transpose"))
    return (rank(levels) or 0) > 1 and next(layers, None) is not None
