"""Hand a runtime a model's large weights as inputs, so that it reads them where they lie."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from irconv.files.mapped import release
from irconv.graph.functions import LAYERS
from irconv.graph.read import Array, attr, is_op

_LARGE_BYTES = 1 << 15
"""Shapes, axes and whatever else must be known while a model loads are smaller."""


def lend_weights(model: ir.Model) -> tuple[ir.Model, list[Array]]:
    """A copy in which the large weights are further inputs, and the arrays for those."""
    if not any(map(_can_be_lent, model.graph.initializers.values())):
        return model, []
    model = model.clone()
    graph = model.graph
    arrays = {
        value: value.const_value.numpy()
        for value in graph.initializers.values()
        if value.const_value is not None and _can_be_lent(value)
    }
    if not all(array.flags.c_contiguous for array in arrays.values()):
        InlinePass(lambda function: function.domain == LAYERS)(model)
        _cancel_transposes(arrays)
        _transpose_in_graph(graph, arrays)
    for value, array in arrays.items():
        _make_input(graph, value, ir.DataType.from_numpy(array.dtype), array.shape)
    return model, [_contiguous(array) for value, array in arrays.items() if value.uses()]


def without_weights(model: ir.Model) -> ir.Model:
    """A copy that only declares its large weights. It loads without reading any."""
    model = model.clone()
    for value in list(model.graph.initializers.values()):
        if (tensor := value.const_value) is not None and _is_large(value):
            _make_input(model.graph, value, tensor.dtype, tensor.shape.numpy())
    return model


def _make_input(graph: ir.Graph, value: ir.Value, dtype: ir.DataType, sizes: Sequence[int]) -> None:
    if value.is_initializer():
        del graph.initializers[value.name or ""]
    value.const_value, value.type, value.shape = None, ir.TensorType(dtype), ir.Shape(sizes)
    if value.uses():
        graph.inputs.append(value)


def _contiguous(array: Array) -> Array:
    if (result := np.ascontiguousarray(array)) is not array:
        release(array)
    return result


def _is_large(value: ir.Value) -> bool:
    is_port = value.is_graph_input() or value.is_graph_output()
    return not is_port and (x := value.const_value) is not None and x.nbytes >= _LARGE_BYTES


def _can_be_lent(value: ir.Value) -> bool:
    if value.const_value is None or not _is_large(value):
        return False
    dtype = value.const_value.dtype.numpy()
    return dtype.kind in "biuf" and dtype.isbuiltin == 1


def _cancel_transposes(arrays: dict[ir.Value, Array]) -> None:
    """A Linear's weight is often a transposed view, which the layer then transposes back."""
    for value, array in list(arrays.items()):
        for node in value.consumers():
            if not is_op(node, "Transpose") or node.outputs[0].is_graph_output():
                continue
            if (restored := array.transpose(attr(node, "perm"))).flags.c_contiguous:
                assert node.graph is not None
                arrays[stand_in := ir.Value(name=node.outputs[0].name)] = restored
                node.outputs[0].replace_all_uses_with(stand_in)
                node.graph.remove(node, safe=True)


def _transpose_in_graph(graph: ir.Graph, arrays: dict[ir.Value, Array]) -> None:
    """onnxruntime is faster at it than numpy, and keeps one such copy at a time."""
    for value, array in list(arrays.items()):
        readers = value.consumers()
        is_turned = array.flags.f_contiguous and not array.flags.c_contiguous
        if is_turned and len(readers) == 1 and readers[0].graph is graph:
            arrays[stand_in := ir.Value(name=f"{value.name}.transposed")] = array.T
            graph.insert_before(readers[0], turn := ir.node("Transpose", [stand_in]))
            value.replace_all_uses_with(turn.outputs[0])
