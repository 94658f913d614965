"""Avoid the forms that a default onnxruntime session gets wrong, most of them in its optimiser.

Every rewrite is exact, uses standard operators only, and is valid from opset 11 on.
"""

from __future__ import annotations

from contextlib import suppress

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import dims, rank
from irconv.graph.edit import remove_unused, rewrite
from irconv.graph.metadata import KEEPS_TINY
from irconv.graph.moves import origin
from irconv.graph.read import attr, is_op, operand, producer, required, scalar, upstream_of
from irconv.passes.older.forms import CannotLowerError, pad_all_axes, resize_all_axes
from irconv.runtime.bfloat16 import has_bfloat16, widen_bfloat16
from irconv.runtime.unsigned import INTEGER_OPERATORS, to_unsigned

from .scatter import scatter_in_order

_SEEN_THROUGH = (
    *("Identity", "Dropout", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Slice", "MaxPool"),
)
"""The optimiser removes these, or carries quantisation across them."""
_ALLOWZERO_OPSET = 14
_BYTES = (ir.DataType.INT8, ir.DataType.UINT8)


def with_workarounds(model: ir.Model) -> ir.Model:
    """A model that computes the same, also once onnxruntime has optimised it."""
    if has_bfloat16(model):
        widen_bfloat16(model := model.clone())
    op_types = {node.op_type for node in model.graph.all_nodes()}
    is_quantised = not op_types.isdisjoint(INTEGER_OPERATORS)
    keeps_tiny = any(KEEPS_TINY in node.metadata_props for node in model.graph)
    if not is_quantised and not keeps_tiny and op_types.isdisjoint(["Transpose", "ScatterND"]):
        return model
    model = model.clone()
    rewrite(model, _keep_tiny_scores)
    rewrite(model, scatter_in_order)
    if is_quantised:
        to_unsigned(model)
    for node in list(model.graph.all_nodes()):
        b = Builder(model, node)
        _survive_transposes(b, node)
        _avoid_wrong_integer_kernel(b, node)
    remove_unused(model)
    return model


def _keep_tiny_scores(b: Builder, node: ir.Node) -> ir.Value | None:
    """onnxruntime's Sigmoid is right to 1e-7 only, so scores below that lose their order."""
    if KEEPS_TINY not in node.metadata_props or node.outputs[0].dtype != ir.DataType.FLOAT:
        return None
    if node not in map(origin, b.model.graph.outputs):
        return None
    return b.Reciprocal(b.Add(b.Exp(b.Neg(required(node))), 1))


def _survive_transposes(b: Builder, node: ir.Node) -> None:
    """The optimiser moves Transposes down the graph, its own around integer layers too.

    It overlooks the `axes` of Pad and Resize, makes a cubic Resize that it has no kernel for, and
    fuses a Transpose wrongly into a product with a vector.
    """
    if is_op(node, "Pad"):
        with suppress(CannotLowerError):
            pad_all_axes(b, node)
        if operand(node, 3) is not None:
            _stop_transposes(b, node, 0)
    elif is_op(node, "Resize"):
        if attr(node, "keep_aspect_ratio_policy", "stretch") == "stretch" and rank(required(node)):
            resize_all_axes(b, node)
        if "axes" in node.attributes or attr(node, "mode") == "cubic":
            _stop_transposes(b, node, 0)
    elif is_op(node, "MatMul"):
        is_vector = [rank(required(node, index)) == 1 for index in (0, 1)]
        if sum(is_vector) == 1 and required(node, index := is_vector.index(False)).producer():
            _stop_transposes(b, node, index)


def _avoid_wrong_integer_kernel(b: Builder, node: ir.Node) -> None:
    """The optimiser replaces an operator on dequantised inputs by one on the integers."""
    if is_op(node, "AveragePool") and _dequantiser(node, 0):
        if set(attr(node, "dilations", [])) == {1}:
            del node.attributes["dilations"]
        miscounts = attr(node, "ceil_mode") and attr(node, "count_include_pad")
        if miscounts or "dilations" in node.attributes:
            _stop_fusion(b, node, 0)
    elif is_op(node, "QuantizeLinear") and (earlier := _dequantiser(node, 0)):
        # Two roundings in a row would become one, to a third scale.
        if required(earlier).producer() and _grid(earlier) != _grid(node):
            _stop_fusion(b, node, 0)
    elif is_op(node, "Conv", "ConvTranspose", "Gemm", "MatMul") and _is_fused_inexactly(node):
        for index in 0, 1:
            if _dequantiser(node, index):
                _stop_fusion(b, node, index)


def _is_fused_inexactly(layer: ir.Node) -> bool:
    """Whether it would quantise an operand that is in floats, or misread the weight's scales."""
    x, weight = _dequantiser(layer, 0), _dequantiser(layer, 1)
    if x is None:
        return weight is not None and is_op(layer, "Gemm", "MatMul")
    if weight is None:
        return not is_op(layer, "MatMul")
    if any(required(n).dtype not in _BYTES or attr(n, "block_size") for n in (x, weight)):
        return True
    if is_op(layer, "Conv", "Gemm"):
        outputs_axis = int(is_op(layer, "Gemm") and not attr(layer, "transB"))
        return _scaled_axis(required(layer, 1)) not in (None, outputs_axis)
    return False


def _scaled_axis(weight: ir.Value) -> int | None:
    """The axis along which a dequantised weight has several scales, if the optimiser can tell."""
    count = rank(weight) or 1
    if node := producer(weight, "Transpose"):
        axis, perm = _scaled_axis(required(node)), attr(node, "perm", range(count)[::-1])
        return None if axis is None else int(perm.index(axis))
    if (node := producer(weight, "DequantizeLinear")) and dims(required(node, 1)) not in ((), (1,)):
        return int(attr(node, "axis", 1)) % count
    return None


def _dequantiser(node: ir.Node, index: int) -> ir.Node | None:
    return producer(upstream_of(required(node, index), *_SEEN_THROUGH), "DequantizeLinear")


def _grid(node: ir.Node) -> tuple[float | None, float | None]:
    return scalar(operand(node, 1)), scalar(operand(node, 2))


def _stop_transposes(b: Builder, node: ir.Node, index: int) -> None:
    """Flatten the input and restore its shape: no Transpose is moved across that."""
    x = required(node, index)
    allowzero = 1 if b.model.opset_imports[""] >= _ALLOWZERO_OPSET else None
    same = b.Reshape(b.Flatten(x), b.Shape(x), allowzero=allowzero)
    node.replace_input_with(index, same)


def _stop_fusion(b: Builder, node: ir.Node, index: int) -> None:
    """Read the input through a Sum of one term, which has no integer form and is not removed."""
    node.replace_input_with(index, b.Sum(required(node, index)))
