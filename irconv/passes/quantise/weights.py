"""Store weights in int8: symmetric, with a scale for each output channel."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.files.mapped import release
from irconv.graph.build import Builder
from irconv.graph.dims import rank
from irconv.graph.edit import remove_unused
from irconv.graph.expr import FLOAT, Ops
from irconv.graph.metadata import IS_DYNAMIC, Role, layer_name
from irconv.graph.quantisation import Quantisation
from irconv.graph.read import Array, array, attr, is_op, is_stored, producer, required, upstream_of
from irconv.graph.tensors import lazy

from .groups import weight_place

_PER_CHANNEL_OPSET = 13
_FEW = 1024
"""A weight with fewer elements saves less than its scales and operators take."""


def scales(b: Builder, quantisation: Quantisation) -> list[ir.Value]:
    parts = {"scale": quantisation.scale, "zero_point": quantisation.zero}
    return [b.constant(elements, name=name) for name, elements in parts.items()]


def elements_of(weight: ir.Value) -> Array:
    """Those of a stored tensor, which may be read through a Transpose."""
    if node := producer(weight, "Transpose"):
        return elements_of(required(node)).transpose(attr(node, "perm"))
    return np.asarray(array(weight))


def output_axis(layer: ir.Node) -> int | None:
    """The axis of the weight that runs over the layer's output channels, if one does."""
    if layer.op_type == "ConvTranspose":
        return 1 if attr(layer, "group", 1) == 1 else None
    return int(layer.op_type == "MatMul" or (layer.op_type == "Gemm" and not attr(layer, "transB")))


class Weights:
    """A weight that layers share is stored once."""

    def __init__(self, model: ir.Model) -> None:
        self._has_channels = model.opset_imports[""] >= _PER_CHANNEL_OPSET
        self._levels: dict[tuple[ir.Value, Quantisation], ir.Value] = {}

    def symmetric(self, weight: ir.Value, axis: int | None, least: Any = 0) -> Quantisation:
        """`least` is the smallest scale that will do, for all channels or for each."""
        elements, axis = elements_of(weight), axis if self._has_channels else None
        others = tuple(other for other in range(elements.ndim) if other != axis)
        peaks = np.maximum(elements.max(others), -elements.min(others))
        release(elements)
        scale = np.maximum(peaks / 127, np.max(least) if axis is None else least).astype(np.float32)
        scale = np.where(scale > np.finfo(np.float32).tiny, scale, np.float32(1))
        return Quantisation(scale, np.zeros(scale.shape, np.int8), axis)

    def levels(self, b: Builder, weight: ir.Value, quantisation: Quantisation) -> ir.Value:
        if (key := (weight, quantisation)) not in self._levels:
            stored = upstream_of(weight, "Transpose")
            assert stored.const_value is not None
            tensor, perm = stored.const_value, _order(weight)

            def compute() -> Array:
                levels = quantisation.levels((elements := tensor.numpy()).transpose(perm))
                release(elements)
                return levels

            levels = lazy(
                compute, [tensor.shape.numpy()[axis] for axis in perm], quantisation.dtype
            )
            self._levels[key] = b.stored(f"{stored.name}_quantized", levels, Role.CONSTANT)
        return self._levels[key]

    def quantised(self, b: Builder, weight: ir.Value, quantisation: Quantisation) -> ir.Value:
        """What a layer reads in place of the weight."""
        if (
            (node := producer(weight, "Transpose"))
            and rank(weight) == 2
            and _order(weight) == [1, 0]
        ):
            axis = None if quantisation.axis is None else 1 - quantisation.axis
            return b.Transpose(
                self.quantised(b, required(node), quantisation.along(axis)), perm=[1, 0]
            )
        levels = self.levels(b, weight, quantisation)
        return b.DequantizeLinear(levels, *scales(b, quantisation), axis=quantisation.axis)


def _order(weight: ir.Value) -> list[int]:
    """The axes of the stored tensor, as the layer sees them."""
    if (node := producer(weight, "Transpose")) is None:
        return list(range(rank(weight) or 0))
    inner = _order(required(node))
    return [inner[axis] for axis in attr(node, "perm") or reversed(range(len(inner)))]


def dynamic_layers(model: ir.Model) -> dict[ir.Node, list[int]]:
    """The layers whose weights are worth storing in int8, and which of their inputs those are."""
    found = {}
    for node in model.graph.all_nodes():
        places = [1, 2] if is_op(node, "LSTM", "GRU", "RNN") else [weight_place(node)]
        weights = {n: upstream_of(required(node, n), "Transpose") for n in places if n is not None}
        tensors = [x.const_value for x in weights.values() if is_stored(x) and x.dtype == FLOAT]
        if len(tensors) == len(places) and sum(x.size for x in tensors if x) >= _FEW:
            found[node] = list(weights)
    return found


def quantise_dynamically(model: ir.Model, kept: frozenset[str] = frozenset()) -> None:
    """Store the layers' weights in int8. The target quantises their inputs as they come.

    Before: x -> MatMul(W) -> y
    After:  x -> MatMul(DequantizeLinear(int8 W)) -> y

    Of an embedding, only the rows that are looked up become floats again.
    """
    weights = Weights(model)
    for node, places in dynamic_layers(model).items():
        b = Builder(model, node)
        for index in places if layer_name(node) not in kept else ():
            weight = required(node, index)
            if not np.isfinite((own := weights.symmetric(weight, _axis(node))).scale).all():
                continue
            if node.op_type == "Gather":
                _look_up(b, node, weights.levels(b, weight, own), own)
            else:
                node.replace_input_with(index, weights.quantised(b, weight, own))
                node.metadata_props[IS_DYNAMIC] = "true"
    remove_unused(model)


def _axis(node: ir.Node) -> int | None:
    return 1 if is_op(node, "LSTM", "GRU", "RNN") else output_axis(node)


def _look_up(b: Builder, node: ir.Node, levels: ir.Value, quantisation: Quantisation) -> None:
    """The node's own output stands for the scaled rows from now on."""
    op, indices = Ops(b, folds=False), required(node, 1)
    scale = op(b.constant(quantisation.scale.reshape(-1, 1), name="scale"))
    factors = scale.reshape(1) if quantisation.axis is None else op.Gather(scale, indices)
    node.replace_input_with(0, op.Gather(levels, indices).cast(FLOAT).value)
    node.replace_input_with(1, factors.value)
    node.op_type = "Mul"
    node.attributes.clear()
