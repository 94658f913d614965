"""Dense layers, and a bias that is added in a node of its own."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph import functions
from irconv.graph.build import Builder
from irconv.graph.dims import dims, is_static, rank
from irconv.graph.metadata import Role, layer_name, role
from irconv.graph.patterns import match, op
from irconv.graph.read import (
    attr,
    is_op,
    is_stored,
    operand,
    producer,
    required,
    sole_reader,
    upstream_of,
)

from .norms import is_learned, is_per_channel


def convolution_bias(b: Builder, node: ir.Node) -> ir.Value | None:
    layers = [op.Conv("x", "w", name="layer"), op.ConvTranspose("x", "w", name="layer")]
    found = match(node, op.Add(layers, "bias"))
    if (
        not found
        or not is_learned(found["bias"])
        or not is_per_channel(found["bias"], found["layer"])
    ):
        return None
    layer = found.node("layer")
    with b.layer(layer_name(layer)):
        bias = b.Reshape(found["bias"], [-1])
        return b.like(layer, *layer.inputs, bias).outputs[0]


def linear(b: Builder, node: ir.Node) -> ir.Value | None:
    """MatMul or Gemm on a weight; or the Add of a bias to a Linear that this has just made."""
    if is_op(node, "Add"):
        return _add_bias(b, node)
    if not is_op(node, "MatMul", "Gemm") or attr(node, "transA") or attr(node, "alpha", 1) != 1:
        return None
    x, weight, bias = required(node), required(node, 1), operand(node, 2)
    if not _is_matrix(weight) or not rank(x) or is_stored(x):
        return None
    if not attr(node, "transB"):
        weight = _transposed(b, weight)
    if bias is not None and attr(node, "beta", 1) == 1 and _is_bias(bias, weight):
        return b.LinearWithBias(x, weight, b.Reshape(bias, [-1]), domain=functions.LAYERS)
    product = b.Linear(x, weight, domain=functions.LAYERS)
    if bias is None:
        return product
    return b.Add(product, bias if attr(node, "beta", 1) == 1 else b.Mul(bias, attr(node, "beta")))


def _add_bias(b: Builder, node: ir.Node) -> ir.Value | None:
    for index in 0, 1:
        product, bias = required(node, index), required(node, 1 - index)
        layer = product.producer()
        if layer is None or not functions.is_linear(layer) or len(layer.inputs) > 2:
            continue
        x, weight = required(layer), required(layer, 1)
        fits = _is_bias(bias, weight) and rank(node.outputs[0]) == rank(product)
        if fits and sole_reader(product) is node and _is_weight(bias):
            # Exporters leave a MatMul's weight nameless more often than its bias.
            is_nameless = layer_name(layer).startswith(("onnx::", "val_"))
            with b.layer(layer_name(node if is_nameless else layer)):
                return b.LinearWithBias(x, weight, b.Reshape(bias, [-1]), domain=functions.LAYERS)
    return None


def _is_weight(value: ir.Value) -> bool:
    """Under mixed precision, it is cast as it is used."""
    return is_learned(upstream_of(value, "Transpose", "Cast"))


def _is_matrix(value: ir.Value) -> bool:
    is_weight = _is_weight(value) or role(value) == Role.CONSTANT
    is_float = value.dtype is not None and value.dtype.is_floating_point()
    return is_weight and is_float and rank(value) == 2 and is_static(dims(value))


def _is_bias(bias: ir.Value, weight: ir.Value) -> bool:
    sizes, units = dims(bias), (dims(weight) or ())[:1]
    is_held = _is_weight(bias) or is_stored(bias)
    return is_held and sizes is not None and sizes[-1:] == units and set(sizes[:-1]) <= {1}


def _transposed(b: Builder, weight: ir.Value) -> ir.Value:
    """One Transpose serves all layers that share the weight, so that it can be folded."""
    if (maker := producer(weight, "Transpose")) and attr(maker, "perm", [1, 0]) == [1, 0]:
        return required(maker)
    for reader in weight.consumers():
        if reader.meta.get("for_linear") and reader.graph is b.graph:
            return reader.outputs[0]
    node = b.node("Transpose", weight, perm=[1, 0])
    node.meta["for_linear"] = True
    return node.outputs[0]
