"""Bring quantised operators into one form: float operators behind DequantizeLinear."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import dims, rank, static_dims
from irconv.graph.edit import rewrite
from irconv.graph.expr import FLOAT
from irconv.graph.metadata import layer_name
from irconv.graph.patterns import match, op
from irconv.graph.quantisation import INT8, UINT8, quantisation_of
from irconv.graph.read import (
    Array,
    array,
    is_op,
    is_stored,
    operand,
    producer,
    required,
    scalar,
    upstream_of,
)

_SELECTING = (
    *("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Gather", "MaxPool"),
    *("Identity", "DepthToSpace", "SpaceToDepth"),
)
_PRODUCTS = ("ConvInteger", "MatMulInteger")


def recover_quantised(model: ir.Model) -> None:
    """Replace the operators on integers, so that weights are seen as weights.

    Before: q -> MaxPool -> QLinearConv(W) -> r
    After:  q -> DequantizeLinear -> MaxPool -> Conv(DequantizeLinear(W)) -> QuantizeLinear -> r

    Likewise QLinearMatMul, and the products that dynamic quantisation scales afterwards.
    """
    if not any("Quant" in x.op_type or "QLinear" in x.op_type for x in model.graph.all_nodes()):
        return
    rewrite(model, _without_shift)
    rewrite(model, _static_layer)
    rewrite(model, _dynamic_layer)
    while rewrite(model, _dequantise_first):
        pass


def _elements(value: ir.Value) -> Array:
    return np.asarray(array(value))


def _float_form(b: Builder, node: ir.Node, *operands: ir.Value) -> ir.Value:
    with b.layer(layer_name(node)):
        build = b.Conv if "Conv" in node.op_type else b.MatMul
        return build(*operands, **node.attributes)


def _is_single(value: ir.Value | None) -> bool:
    return value is None or dims(value) in ((), (1,))


def _real(
    b: Builder, x: ir.Value, scale: ir.Value, zero: ir.Value | None, axis: int = 0
) -> ir.Value:
    if _is_single(scale) and _is_single(zero):
        return b.DequantizeLinear(x, scale, zero)
    shape = static_dims(x)[axis:][:1]
    vectors = [np.resize(_elements(value), shape) for value in (scale, zero) if value]
    return b.DequantizeLinear(x, *vectors, axis=axis % (rank(x) or 1))


def _without_shift(b: Builder, node: ir.Node) -> ir.Value | None:
    """For onnxruntime's sake, levels may be moved by 128 between int8 and uint8."""
    is_dequantiser = is_op(node, "DequantizeLinear")
    cast = producer(required(node), "Cast") if is_dequantiser else node
    if (
        not cast
        or not is_op(cast, "Cast")
        or not (found := match(cast, op.Cast(op.Add(op.Cast("x"), "n"))))
    ):
        return None
    x, old, new = found["x"], found["x"].dtype, cast.outputs[0].dtype
    own = quantisation_of(node if is_dequantiser else producer(x, "QuantizeLinear"))
    if not own or not old or not new or {old, new} != {INT8, UINT8} or own.axis is not None:
        return None
    if scalar(found["n"]) != new.min - old.min:
        return None
    if is_dequantiser:
        return b.DequantizeLinear(x, own.scale, own.as_type(old).zero)
    return b.QuantizeLinear(upstream_of(x, "QuantizeLinear"), own.scale, own.as_type(new).zero)


def _static_layer(b: Builder, node: ir.Node) -> ir.Value | None:
    if not is_op(node, "QLinearConv", "QLinearMatMul"):
        return None
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = (required(node, n) for n in range(8))
    if not all(map(is_stored, node.inputs[1:])) or not all(map(_is_single, (x_scale, scale))):
        return None
    if scale.dtype != FLOAT or (rank(w_scale) or 0) > 1:
        return None
    is_conv = node.op_type == "QLinearConv"
    operands = [_real(b, x, x_scale, x_zero), _real(b, w, w_scale, w_zero, 0 if is_conv else -1)]
    if bias := operand(node, 8):
        operands.append(_real(b, bias, b.constant(_elements(x_scale) * _elements(w_scale)), None))
    return b.QuantizeLinear(_float_form(b, node, *operands), scale, zero)


def _dynamic_layer(b: Builder, node: ir.Node) -> ir.Value | None:
    if not is_op(node, "Mul") or not (found := match(node, op.Mul(op.Cast("sums"), "scales"))):
        return None
    layer, scales = producer(found["sums"], *_PRODUCTS), producer(found["scales"], "Mul")
    if layer is None or scales is None or node.outputs[0].dtype != FLOAT:
        return None
    x_scale, w_scale = sorted((required(scales, n) for n in (0, 1)), key=is_stored)
    x, w, x_zero, w_zero = required(layer), required(layer, 1), operand(layer, 2), operand(layer, 3)
    is_dense = layer.op_type == "MatMulInteger" and rank(w) == 2 and rank(w_scale) == 1
    if not (_is_single(x_scale) and _is_single(x_zero) and (_is_single(w_scale) or is_dense)):
        return None
    if not all(is_stored(value) for value in (w, w_scale, w_zero) if value):
        return None
    operands = _real(b, x, x_scale, x_zero), _real(b, w, w_scale, w_zero, -1 if is_dense else 0)
    return _float_form(b, layer, *operands)


def _dequantise_first(b: Builder, node: ir.Node) -> ir.Value | None:
    quantisation = quantisation_of(node) if is_op(node, "DequantizeLinear") else None
    move = producer(required(node), *_SELECTING) if quantisation else None
    if not quantisation or quantisation.axis is not None or not move or len(move.outputs) > 1:
        return None
    with b.layer(layer_name(move)):
        real = b.like(node, required(move), *node.inputs[1:]).outputs[0]
        return b.like(move, real, *move.inputs[1:]).outputs[0]
