"""Dense layers that quantise their input at run time, in the form that onnxruntime fuses."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.expr import FLOAT
from irconv.graph.metadata import IS_DYNAMIC
from irconv.graph.read import attr, is_op, operand, producer, required


def integer_product(b: Builder, node: ir.Node) -> ir.Value | None:
    """Before: x -> MatMul(DequantizeLinear(W, s)) -> y

    After:  x -> DynamicQuantizeLinear -> MatMulInteger(W) -> Cast -> Mul(x's scale * s) -> y

    ConvInteger is slower than Conv, so a convolution only stores its weight in int8.
    """
    if IS_DYNAMIC not in node.metadata_props or not is_op(node, "MatMul", "Gemm"):
        return None
    x, weight, is_transposed = required(node), required(node, 1), bool(attr(node, "transB"))
    if transpose := producer(weight, "Transpose"):
        weight, is_transposed = required(transpose), not is_transposed
    if (stored := producer(weight, "DequantizeLinear")) is None:
        return None
    levels, scale, zero = (required(stored, index) for index in range(3))
    levels = b.Transpose(levels, perm=[1, 0]) if is_transposed else levels
    x = b.Transpose(x, perm=[1, 0]) if attr(node, "transA") else x
    rounded, own_scale, own_zero = b.node("DynamicQuantizeLinear", x, outputs=3).outputs
    sums = b.MatMulInteger(rounded, levels, own_zero, zero)
    y = b.Mul(b.Cast(sums, to=FLOAT), b.Mul(own_scale, scale))
    y = _scaled(b, y, attr(node, "alpha", 1))
    bias = operand(node, 2)
    return y if bias is None else b.Add(y, _scaled(b, bias, attr(node, "beta", 1)))


def _scaled(b: Builder, x: ir.Value, factor: float) -> ir.Value:
    return x if factor == 1 else b.Mul(x, np.float32(factor))
