"""Hand a runtime a model's large weights as inputs, so that it reads them where they lie."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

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
    for value, array in arrays.items():
        if value.is_initializer():
            del graph.initializers[value.name or ""]
        value.const_value = None
        value.type = ir.TensorType(ir.DataType.from_numpy(array.dtype))
        value.shape = ir.Shape(array.shape)
    lent = [value for value in arrays if value.uses()]
    graph.inputs.extend(lent)
    return model, [np.ascontiguousarray(arrays[value]) for value in lent]


def _can_be_lent(value: ir.Value) -> bool:
    tensor = value.const_value
    if tensor is None or value.is_graph_input() or value.is_graph_output():
        return False
    dtype = tensor.dtype.numpy()
    return dtype.kind in "biuf" and dtype.isbuiltin == 1 and tensor.nbytes >= _LARGE_BYTES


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
