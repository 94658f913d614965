"""Attention with its four projections, as the one layer that Keras has for them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from irconv.graph import functions
from irconv.graph.build import Builder
from irconv.graph.dims import Dims, dims, is_static, rank
from irconv.graph.edit import remove_unused, rewrite
from irconv.graph.indices import RESHAPES, SELECTIONS, moved_indices, trial_sizes
from irconv.graph.metadata import Role, is_filler, layer_name, role
from irconv.graph.modules import common_scope, scope, set_scope, to_scope
from irconv.graph.read import (
    Array,
    array,
    operand,
    producer,
    required,
    scalar,
    sole_reader,
    upstream_of,
)
from irconv.graph.tensors import derived
from irconv.graph.training import freeze, is_frozen, marked

from .attention import LOWEST, Attention, find_attention


@dataclass
class _Projection:
    layer: ir.Node
    features: Array
    """Those of the layer that each head has: (heads, width)."""
    is_time_first: bool
    """Whether the layer's rows run over the length, and within that over the batch."""


def recover_multi_head_attention(model: ir.Model) -> None:
    """Recover attention whose heads are nothing but slices of dense layers.

    Before: three Linear -> Reshape, Transpose -> attention -> Transpose, Reshape -> Linear
    After:  MultiHeadAttention(query, key, value, eight weights, mask)

    One dense layer may serve all three. To learn which features each head has, the reshapes and
    transposes are applied to an array of indices.
    """
    rewrite(model, _multi_head)
    remove_unused(model)


def _multi_head(b: Builder, node: ir.Node) -> ir.Value | None:
    last = (
        upstream_of(required(node), *RESHAPES, "Transpose").producer()
        if functions.is_linear(node)
        else None
    )
    if last is None or (found := find_attention(b, last)) is None:
        return None
    heads = [(found.queries, 2), (found.turned_keys, 3), (found.values, 2)]
    projections = [x for value, axis in heads if (x := _projection(value, axis))]
    if len(projections) < 3 or (is_time_first := _joining(node, last.outputs[0])) is None:
        return None
    layers = [*(each.layer for each in projections), node]
    is_scaled = math.isclose(found.scale**2 * projections[0].features.shape[1], 1, rel_tol=1e-6)
    pairs = zip(projections, heads, strict=True)
    inputs = [y for each, (value, axis) in pairs if (y := _sequence(b, each, value, axis))]
    if not is_scaled or len(inputs) < 3 or not _are_own(layers) or not _are_apart(projections):
        return None
    if (masking := _masking(b, found)) is None:
        return None
    suffix, masks = masking
    name = ".".join(common_scope([to_scope(layer_name(each)) for each in layers]))
    with b.layer(name or layer_name(layers[0])):
        weights = [x for each in projections for x in _split(b, each.layer, each.features)]
        weights += _joined(b, node, projections[2].features.shape)
        fused = b.node(
            f"MultiHeadAttention{suffix}",
            *inputs,
            *weights,
            *masks,
            scale=found.scale,
            domain=functions.LAYERS,
        )
    if scope(node) is not None:
        set_scope(fused, common_scope([scope(each) or () for each in layers]))
    y = marked(fused.outputs[0], rate=found.dropout)
    y = b.Transpose(y, perm=[1, 0, 2]) if is_time_first else y
    return y if rank(node.outputs[0]) == 3 else b.Flatten(y, axis=2)


def _origins(value: ir.Value, start: ir.Value | None = None) -> tuple[ir.Value, Array] | None:
    """The tensor that is only moved into `value`, and the index in it of each element."""
    node = producer(value, *RESHAPES, *SELECTIONS, "Transpose")
    if value is start or node is None:
        sizes = trial_sizes(value)
        if sizes is None:
            return None
        return value, np.arange(math.prod(sizes), dtype=np.int32).reshape(sizes)
    found = _origins(required(node), start)
    indices = moved_indices(value, found[1]) if found else None
    return (found[0], indices) if found and indices is not None else None


def _projection(heads: ir.Value, length_axis: int) -> _Projection | None:
    found = _origins(heads)
    layer = found and found[0].producer()
    if not (found and layer and functions.is_linear(layer)):
        return None
    width = (dims(found[0]) or ())[-1]
    assert isinstance(width, int)
    rows, columns = np.divmod(np.moveaxis(found[1], length_axis, 1), width)
    order = _row_order(rows.reshape(*rows.shape[:2], -1))
    is_whole = rows.shape[0] * rows.shape[1] * width == math.prod(trial_sizes(found[0]) or ())
    if order is None or not is_whole or (columns != columns[0, 0]).any():
        return None
    return _Projection(layer, columns[0, 0], order)


def _row_order(rows: Array) -> bool | None:
    """Whether (batch, length, features) holds the rows time first; None if in neither order."""
    batch, length, _ = rows.shape
    counted = np.arange(batch * length)
    for is_time_first, wanted in enumerate(
        [counted.reshape(batch, -1), counted.reshape(length, -1).T]
    ):
        if (rows == wanted[..., None]).all():
            return bool(is_time_first)
    return None


def _joining(layer: ir.Node, heads: ir.Value) -> bool | None:
    """Whether the last layer takes the heads' results time first; None unless side by side."""
    found, sizes = _origins(required(layer), heads), list(dims(heads) or ())
    if found is None or found[0] is not heads or not is_static(sizes[1::2]):
        return None
    count = math.prod(shape := trial_sizes(heads) or [])
    joined = np.arange(count).reshape(shape).swapaxes(1, 2).reshape(shape[0], shape[2], -1)
    for is_time_first in False, True:
        wanted = joined.swapaxes(0, 1) if is_time_first else joined
        order: Dims = (sizes[2], sizes[0]) if is_time_first else (sizes[0], sizes[2])
        is_flat = found[1].shape == (shape[0] * shape[2], wanted.shape[2])
        fits = is_flat or (dims(required(layer)) or ())[:-1] == order
        if fits and np.array_equal(found[1].ravel(), wanted.ravel()):
            return is_time_first
    return None


def _sequence(
    b: Builder, projection: _Projection, heads: ir.Value, length_axis: int
) -> ir.Value | None:
    """The layer's input as (batch, length, features)."""
    x, sizes = required(projection.layer), dims(heads) or ()
    features = (dims(x) or ())[-1:]
    x = x if rank(x) == 3 else upstream_of(x, "Reshape", "Flatten")
    batch, length = sizes[0], sizes[length_axis]
    if not projection.is_time_first and dims(x) == (batch, length, *features):
        return x
    is_turned = projection.is_time_first or 1 in (batch, length)
    return (
        b.Transpose(x, perm=[1, 0, 2])
        if is_turned and dims(x) == (length, batch, *features)
        else None
    )


def _bias(layer: ir.Node) -> ir.Value | None:
    return None if is_filler(operand(layer, 2), 0) else operand(layer, 2)


def _are_own(layers: Sequence[ir.Node]) -> bool:
    """Whether one layer can hold their weights, and nothing else needs the first three."""
    weights = [x for layer in layers for x in (required(layer, 1), _bias(layer)) if x]
    kinds = {(role(x), x.dtype, is_frozen(x), sole_reader(x) is not None) for x in weights}
    if kinds not in [
        {(Role.PARAMETER, ir.DataType.FLOAT, frozen, True)} for frozen in (True, False)
    ]:
        return False
    needless, left, graph = {layers[-1]}, set(layers[:-1]), layers[-1].graph
    pending = [layers[-1]]
    while pending and left:
        for maker in pending.pop().predecessors():
            readers = [
                x
                for value in maker.outputs
                for x in value.consumers()
                if x.outputs[0].uses() or x in needless or x.outputs[0].is_graph_output()
            ]
            is_output = any(value.is_graph_output() for value in maker.outputs)
            if (
                maker not in needless
                and maker.graph is graph
                and needless.issuperset(readers)
                and not is_output
            ):
                needless.add(maker)
                pending += [] if maker in left else [maker]
                left.discard(maker)
    return len(weights) in (4, 8) and not left


def _are_apart(projections: Sequence[_Projection]) -> bool:
    """Whether each feature of each layer goes to one place."""
    for layer in {each.layer for each in projections}:
        taken = np.concatenate([x.features.ravel() for x in projections if x.layer is layer])
        if sorted(taken) != list(range(int((dims(required(layer, 1)) or ())[0]))):
            return False
    return True


def _masking(b: Builder, found: Attention) -> tuple[str, list[ir.Value]] | None:
    """For a query that sees no key, Keras gives zeros with dropout, and the mean without.

    Where only whole sequences can be hidden, the back end can give the mean with dropout too.
    """
    if found.mask is None:
        return "", []
    if (elements := array(found.mask)) is not None and role(found.mask) == Role.CONSTANT:
        shown = np.atleast_1d(elements == 0)
        if not (shown | (elements <= LOWEST)).all() or not shown.any(-1).all():
            return None
        visible, is_zeroed = b.constant(shown, name="mask"), found.dropout > 0
    elif (choice := producer(found.mask, "Where")) and dims(required(choice)) == dims(found.mask):
        ends = [scalar(x) if role(x) == Role.CONSTANT else None for x in choice.inputs[1:]]
        if {*ends} not in ({0, LOWEST}, {0, -np.inf}):
            return None
        visible, is_zeroed = (
            b.Not(required(choice)) if ends[0] else required(choice),
            -np.inf in ends,
        )
    else:
        return None
    sizes = (1,) * 4 + (dims(visible) or ())
    if is_zeroed != (found.dropout > 0) and (is_zeroed or sizes[-3:-1] != (1, 1)):
        return None
    added = list(range(8 - len(sizes)))
    return "WithMask" if is_zeroed else "WithPadding", [
        b.Unsqueeze(visible, added) if added else visible
    ]


def _parameter(b: Builder, like: ir.Value, tensor: ir.TensorProtocol) -> ir.Value:
    return freeze(b.stored(f"{like.name}_by_head", tensor, Role.PARAMETER), is_frozen(like))


def _split(b: Builder, layer: ir.Node, features: Array) -> list[ir.Value]:
    """The kernel as (inputs, heads, width), and the bias."""
    weight, bias = required(layer, 1), _bias(layer)
    shape = [int((dims(weight) or ())[1]), *features.shape]
    kernel = _parameter(b, weight, derived(lambda x: x.T[:, features], weight, shape=shape))
    if bias is None:
        return [kernel, b.constant(np.zeros(features.shape, np.float32))]
    return [kernel, _parameter(b, bias, derived(lambda x: x[features], bias, shape=features.shape))]


def _joined(b: Builder, layer: ir.Node, heads: Sequence[int]) -> list[ir.Value]:
    weight = required(layer, 1)
    shape = [*heads, int((dims(weight) or ())[0])]
    kernel = _parameter(b, weight, derived(lambda x: x.T.reshape(shape), weight, shape=shape))
    return [kernel, _bias(layer) or b.constant(np.zeros(shape[-1], np.float32))]
