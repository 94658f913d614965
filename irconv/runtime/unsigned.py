"""Hold quantised tensors in uint8, the one 8-bit type that onnxruntime gets right everywhere.

On x86 without VNNI, its products with int8 weights saturate at 16 bits. From opset 21 on, it fails
to load int8 activations next to a Transpose.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import dims, is_static, static_dims
from irconv.graph.edit import remove_unused, replace_node, set_operand
from irconv.graph.metadata import role
from irconv.graph.read import is_op, is_stored, operand, required
from irconv.graph.tensors import derived

INT8, UINT8, INT32 = ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT32
_PRODUCTS = ("QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger")
INTEGER_OPERATORS = ("QuantizeLinear", "DequantizeLinear", *_PRODUCTS)
_SELECTING = (
    *("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Slice", "Split", "Concat", "Gather", "MaxPool"),
)
_ZERO_POINTS = {
    ("", "ConvInteger"): {0: 2, 1: 3},
    ("", "MatMulInteger"): {0: 2, 1: 3},
    ("com.microsoft", "DynamicQuantizeLSTM"): {1: 9, 2: 11},
    ("com.microsoft", "DynamicQuantizeMatMul"): {1: 3},
    ("com.microsoft", "MatMulIntegerToFloat"): {0: 4, 1: 5},
    ("com.microsoft", "QAttention"): {0: 6, 1: 7},
    ("com.microsoft", "QGemm"): {0: 2, 3: 5},
    ("com.microsoft", "QLinearConv"): {0: 2, 3: 5},
}
"""For products, also onnxruntime's own in a source: the input that is each operand's zero point."""
_OFFSET = 128


def may_saturate(model: ir.Model) -> bool:
    """Whether it has products with int8 even if onnxruntime fuses nothing."""
    products = filter(_is_product, model.graph.all_nodes())
    return any(x is not None and x.dtype == INT8 for node in products for x in node.inputs)


def _is_product(node: ir.Node) -> bool:
    return is_op(node, *_PRODUCTS) or (node.domain, node.op_type) in _ZERO_POINTS


def _is_on_integers(node: ir.Node) -> bool:
    return is_op(node, *INTEGER_OPERATORS) or _is_product(node)


def to_unsigned(model: ir.Model) -> None:
    """Add 128 to each int8 level and to its zero point. Inputs and outputs keep their types.

    Before: x -> QuantizeLinear(scale, int8 -3) -> DequantizeLinear(scale, int8 -3) -> y
    After:  x -> QuantizeLinear(scale, uint8 125) -> DequantizeLinear(scale, uint8 125) -> y

    A model with only its weights quantised computes in floats, and is left alone.
    """
    nodes = list(model.graph.all_nodes())
    if all(_dequantises_weight(node) for node in nodes if _is_on_integers(node)):
        return
    twins: dict[ir.Value, ir.Value] = {}
    for node in nodes:
        signed = {x for x in (*node.inputs, *node.outputs) if x is not None and x.dtype == INT8}
        follows = is_op(node, *_SELECTING) and required(node) in twins
        if signed and (follows or _is_on_integers(node)):
            _replace(Builder(model, node), node, twins)
    remove_unused(model)
    for value, twin in twins.items():
        if is_stored(value) and value.name not in model.graph.initializers:
            twin.name = value.name


def _dequantises_weight(node: ir.Node) -> bool:
    return is_op(node, "DequantizeLinear") and is_stored(node.inputs[0])


def _replace(b: Builder, node: ir.Node, twins: dict[ir.Value, ir.Value]) -> None:
    """By a copy on uint8. Its results are converted back for any reader that still wants int8."""
    _state_zero_points(b, node)
    inputs = [_twin(b, x, twins) if x is not None and x.dtype == INT8 else x for x in node.inputs]
    results = []
    for old, new in zip(node.outputs, b.like(node, *inputs).outputs, strict=True):
        new.shape = old.shape
        results.append(_shifted(b, new, -_OFFSET, INT8) if old.dtype == INT8 else new)
        if old.dtype == INT8:
            twins[results[-1]] = new
    replace_node(b.model, node, results)


def _state_zero_points(b: Builder, node: ir.Node) -> None:
    for index, zero in _ZERO_POINTS.get((node.domain, node.op_type), {}).items():
        if operand(node, zero) is None:
            set_operand(node, zero, b.constant(0, required(node, index).dtype))
    if is_op(node, "QuantizeLinear", "DequantizeLinear") and operand(node, 2) is None:
        if not is_static(dims(scale := required(node, 1))):
            zeros = b.ConstantOfShape(b.Shape(scale), value=np.zeros(1, np.int8))
        else:
            zeros = b.constant(np.zeros(static_dims(scale), np.int8), name="zero_point")
        set_operand(node, 2, zeros)
    if is_op(node, "QuantizeLinear"):
        node.attributes.pop("output_dtype", None)


def _twin(b: Builder, value: ir.Value, twins: dict[ir.Value, ir.Value]) -> ir.Value:
    if is_stored(value) and value not in twins:
        levels = derived(lambda x: x.view(np.uint8) ^ _OFFSET, value, dtype=UINT8)
        twins[value] = b.stored(f"{value.name}_uint8", levels, role(value))
    return twins[value] if value in twins else _shifted(b, value, _OFFSET, UINT8)


def _shifted(b: Builder, value: ir.Value, offset: int, dtype: ir.DataType) -> ir.Value:
    return b.Cast(b.Add(b.Cast(value, to=INT32), offset), to=dtype)
