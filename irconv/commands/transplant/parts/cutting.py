"""Replace a dense layer or a convolution by several, each with some of its output features."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from irconv.commands.transplant.layers import Network, WeightLayer
from irconv.commands.transplant.placement import element_indices
from irconv.commands.transplant.words import split_name
from irconv.graph import functions
from irconv.graph.build import Builder
from irconv.graph.dims import static_dims
from irconv.graph.edit import replace_node
from irconv.graph.metadata import role
from irconv.graph.moves import Move, with_move
from irconv.graph.read import Array, attr, is_op, is_stored, required
from irconv.graph.tensors import derived

Parts = dict[str, Array]
"""The output features that each part has, by its name."""


def feature_axis(layer: WeightLayer) -> int | None:
    """That of its output, if each row of its weight gives one feature from the whole input."""
    node = layer.node
    if not layer.is_major or not all(is_stored(x) for x in node.inputs[1:] if x is not None):
        return None
    if functions.is_linear(node) or (is_op(node, "Gemm") and layer.is_sketch):
        return -1
    return 1 if is_op(node, "Conv") and attr(node, "group", 1) == 1 else None


def joint_name(layer: WeightLayer) -> str:
    """A product within a module, as in MultiheadAttention, goes by its weight's name."""
    is_loose = layer.name.rpartition(".")[2] in ("matmul", "gemm") and layer.keys
    return split_name(layer.keys[0], {})[0] if is_loose else layer.name


def by_joint_name(layers: Sequence[WeightLayer]) -> dict[str, dict[WeightLayer, Array]]:
    """Each layer's rows among all of that name: a model may cut one weight for several layers."""
    groups: dict[str, dict[WeightLayer, Array]] = {}
    for layer in layers:
        groups.setdefault(joint_name(layer), {})[layer] = np.arange(layer.shape[0])
    for group in groups.values():
        if len(group) > 1 and all(layer.keys for layer in group):
            starts = {layer: _row_starts(layer) for layer in group}
            all_starts = np.unique(np.concatenate([*starts.values()]))
            group.update({layer: all_starts.searchsorted(own) for layer, own in starts.items()})
    return groups


def _row_starts(layer: WeightLayer) -> Array:
    weight = layer.operands["weight"].const_value
    assert weight is not None
    return element_indices(weight).reshape(layer.shape[0], -1)[:, 0].copy()


def cut(
    network: Network, layer: WeightLayer, parts: Mapping[str, Array], name: str | None
) -> dict[str, WeightLayer]:
    """The graph computes what it did. The parts are called `name:part`, or keep the layer's name.

    Before: x -> Linear(W) -> y
    After:  x -> Linear(W[rows]) for each part -> Concat -> Gather -> y
    """
    node, axis, pieces = layer.node, feature_axis(layer), {}
    b = Builder(network.model, node)
    for part, rows in parts.items():
        with b.layer(f"{name}:{part}" if name else layer.name):
            weights = [_rows_of(b, value, rows) for value in node.inputs[1:] if value is not None]
            pieces[part] = WeightLayer(
                b.current_layer,
                [b.like(node, required(node), *weights)],
                is_sketch=layer.is_sketch,
                part=part,
                rows=rows if layer.rows is None else layer.rows[rows],
                input_order=layer.input_order,
            )
    joined = b.Concat(*(piece.result for piece in pieces.values()), axis=axis)
    order = np.argsort(np.concatenate([*parts.values()]))
    replace_node(network.model, node, [b.Gather(joined, order, axis=axis)])
    place = network.layers.index(layer)
    network.layers[place : place + 1] = pieces.values()
    return pieces


def _rows_of(b: Builder, weight: ir.Value, rows: Array) -> ir.Value:
    assert weight.const_value is not None
    move = Move(functools.partial(np.take, indices=rows, axis=0), [weight.const_value])
    tensor = derived(move.apply, weight, shape=(len(rows), *static_dims(weight)[1:]))
    return b.stored(weight.name or "", with_move(tensor, move), role(weight))
