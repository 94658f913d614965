"""Compute bfloat16 in float32, since onnxruntime's CPU kernels do little more than move it."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from irconv.graph.edit import set_attr
from irconv.graph.inference import ShapeError, infer
from irconv.graph.moves import MOVES
from irconv.graph.read import all_values, attr, is_op

BFLOAT16, FLOAT = ir.TensorType(ir.DataType.BFLOAT16), ir.TensorType(ir.DataType.FLOAT)
_WITH_KERNELS = (
    *(*MOVES, "BitCast", "CastLike", "Constant", "Gather", "Shape", "If", "Loop", "Scan"),
    *("ConcatFromSequence", "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceInsert"),
    *("SequenceMap", "SplitToSequence", "Optional", "OptionalGetElement", "OptionalHasElement"),
)
_TYPE_ATTRIBUTES = "dtype output_datatype output_dtype precision softmax_precision stash_type"


def has_bfloat16(model: ir.Model) -> bool:
    """Also in a file that does not state the types of its inner tensors."""
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    values = [value for graph in graphs for value in all_values(graph)]
    stored = [v.const_value for graph in model.graphs() for v in graph.initializers.values()]
    return any(x is not None and x.dtype == BFLOAT16.dtype for x in (*values, *stored)) or any(
        is_op(node, "Cast") and attr(node, "to") == BFLOAT16.dtype
        for graph in graphs
        for node in graph.all_nodes()
    )


def widen_bfloat16(model: ir.Model) -> None:
    """Round after each operator, as PyTorch and TensorFlow do. Weights and ports keep their type.

    Before: x -> Conv(W) -> y
    After:  x -> Cast(float32) -> Conv(Cast(W)) -> Cast(bfloat16) -> y
    """
    if model.functions:
        for function in model.functions.values():
            function.opset_imports.update(model.opset_imports)
        InlinePass()(model)
    for node in list(model.graph.all_nodes()):
        if any(value.type is None for value in node.outputs):
            with suppress(ShapeError):  # onnxruntime will say what is wrong
                infer(node, model)
    for node in list(model.graph.all_nodes()):
        if not is_op(node, *_WITH_KERNELS):
            widen(node, BFLOAT16)


def widen(node: ir.Node, short: ir.TensorType) -> None:
    """Make a node compute in float32, between Casts from and to a shorter type."""
    assert node.graph is not None
    for index, value in enumerate(node.inputs):
        if value is not None and value.type == short:
            node.graph.insert_before(node, cast := _cast(value, FLOAT))
            node.replace_input_with(index, cast.outputs[0])
    for value in node.outputs:
        if value.type == short and value.name != "":
            cast = _cast(value, short)
            narrow = cast.outputs[0]
            narrow.name, value.name = value.name, f"{value.name}_float32"
            value.type = ir.TensorType(FLOAT.dtype)
            narrow.metadata_props.update(value.metadata_props)
            node.graph.insert_after(node, cast)
            value.replace_all_uses_with(narrow, replace_graph_outputs=True)
            cast.replace_input_with(0, value)
    for name in _TYPE_ATTRIBUTES.split():
        if attr(node, name) == short.dtype:
            set_attr(node, name, int(FLOAT.dtype))
    fill = attr(node, "value") if is_op(node, "ConstantOfShape") else None
    if fill is not None and fill.dtype == short.dtype:
        set_attr(node, "value", ir.Tensor(fill.numpy().astype(np.float32)))


def _cast(value: ir.Value, kind: ir.TensorType) -> ir.Node:
    result = ir.Value(type=ir.TensorType(kind.dtype), shape=value.shape)
    return ir.node("Cast", [value], {"to": int(kind.dtype)}, outputs=[result])
