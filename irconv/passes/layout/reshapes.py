"""Carry a permutation through Reshape and Flatten."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from irconv.graph import functions
from irconv.graph.build import Builder
from irconv.graph.contents import contents
from irconv.graph.dims import Dims, dims, is_static, product, rank, static_dims
from irconv.graph.edit import set_operand
from irconv.graph.families import ELEMENTWISE
from irconv.graph.read import attr, is_op, is_stored, operand, required
from irconv.graph.reshape import axis_groups, constant_shape

from .rules import rule
from .views import Perm, Views, identity, permute

Groups = list[tuple[list[int], list[int]]]


@rule("Reshape", "Flatten")
def _reshape(views: Views, node: ir.Node) -> Perm | None:
    x, y = required(node), node.outputs[0]
    source, target, held = views.dims(x), views.dims(y), views.of(x).perm
    wanted = views.image_perm(y) or identity(len(target))
    if is_stored(views.of(x).tensor) or (held, wanted) == (
        identity(len(held)),
        identity(len(target)),
    ):
        return None
    if (groups := axis_groups(source, target)) is not None:
        for old, new in _plans(groups, held, wanted):
            if _rewire(views, node, old, new):
                return new
    return _into_weights(views, node)


def _plans(groups: Groups, held: Perm, wanted: Perm) -> Iterable[tuple[Perm, Perm]]:
    """Orders of the input and the output in which the Reshape still only regroups axes."""
    if (carried := _follow(groups, held, wanted)) is not None:
        yield held, carried
    if wanted != identity(len(wanted)):
        needed = _follow([(new, old) for old, new in groups], wanted, held)
        if needed is not None:
            yield needed, wanted


def _follow(groups: Groups, perm: Perm, preferred: Perm) -> Perm | None:
    """The order on the far side; None if `perm` tears a run of axes apart."""
    near = [axis for axis in perm if any(axis in run for run, _ in groups)]
    ordered = sorted(groups, key=lambda group: near.index(group[0][0]))
    if [axis for run, _ in ordered for axis in run] != near:
        return None
    far = [axis for _, run in ordered for axis in run]
    if [axis for axis in preferred if axis in far] == far:
        return preferred
    for axis in sorted(set(preferred) - set(far)):  # the axes of size 1
        far.insert(far.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(far)


def _rewire(views: Views, node: ir.Node, old: Perm, new: Perm) -> bool:
    b, x = Builder(views.model, node), required(node)
    source, target = permute(views.dims(x), old), permute(views.dims(node.outputs[0]), new)
    if (constant := constant_shape(source, target)) is not None:
        shape = b.constant(constant, ir.DataType.INT64, "shape")
        node.attributes.clear()
    elif node.op_type == "Reshape" and _names_every_size(node):
        shape = b.Gather(required(node, 1), list(new))
    else:
        return False
    node.op_type = "Reshape"
    node.replace_input_with(0, views.arranged(b, x, old))
    set_operand(node, 1, shape)
    return True


def _names_every_size(reshape: ir.Node) -> bool:
    """A 0 in the shape copies the size at its own place, so such a shape cannot be permuted."""
    sizes = contents(operand(reshape, 1))
    return sizes is not None and (bool(attr(reshape, "allowzero")) or not {0, None} & set(sizes))


def _into_weights(views: Views, node: ir.Node) -> Perm | None:
    """Flatten in the order at hand, and reorder the weights of the dense layers that follow."""
    x, y = required(node), node.outputs[0]
    (tensor, held), source, target = views.of(x), views.dims(x), views.dims(y)
    if len(target) != 2 or not held or held[0] != 0 or not is_static(source[1:]):
        return None
    if product(source[1:]) != target[1] or (found := _dense_readers(y)) is None:
        return None
    between, layers = found
    for value in between:
        value.name = f"{value.name}_reordered"  # its features are no longer those of the source
    for layer in layers:
        b, weight, axis = Builder(views.model, layer), required(layer, 1), _feature_axis(layer)
        key = (b.graph, weight, axis, source[1:], held)
        if key not in views.made:
            views.made[key] = _reordered(b, weight, axis or 0, source[1:], held[1:])
        layer.replace_input_with(1, views.made[key])
    node.op_type = "Flatten"
    node.attributes.clear()
    node.resize_inputs(1)
    node.replace_input_with(0, tensor)
    return identity(2)


def _dense_readers(flat: ir.Value) -> tuple[list[ir.Value], list[ir.Node]] | None:
    """The layers that read a flat tensor, if nothing else cares for the order of its features."""
    between, layers = [flat], []
    for value in between:
        if value.is_graph_output():
            return None
        for node, index in value.uses():
            if index == 0 and _feature_axis(node) is not None and _owns_weight(node):
                layers.append(node)
            elif index == 0 and is_op(node, *ELEMENTWISE) and _has_only_scalars(node):
                between += node.outputs
            else:
                return None
    return between, layers


def _feature_axis(node: ir.Node) -> int | None:
    """The axis of a dense layer's weight that runs over its input features."""
    if functions.is_linear(node):
        return 1
    if is_op(node, "Gemm", "MatMul") and not attr(node, "transA") and rank(required(node, 1)) == 2:
        return int(attr(node, "transB", 0))
    return None


def _owns_weight(layer: ir.Node) -> bool:
    """Whether the weight is stored, and serves no other kind of reader."""
    weight = required(layer, 1)
    readers = [node for node in weight.consumers() if not is_op(node, "Reshape")]
    return is_stored(weight) and all(node.op_type == layer.op_type for node in readers)


def _has_only_scalars(node: ir.Node) -> bool:
    return all(value is None or dims(value) in ((), (1,)) for value in node.inputs[1:])


def _reordered(
    b: Builder, weight: ir.Value, axis: int, sizes: Dims, order: Sequence[int]
) -> ir.Value:
    shape = list(static_dims(weight))
    unfolded = [int(size) for size in (*shape[:axis], *sizes, *shape[axis + 1 :])]
    perm = [0, *order] if axis else [*(place - 1 for place in order), len(order)]
    return b.Reshape(b.Transpose(b.Reshape(weight, unfolded), perm=perm), shape)
