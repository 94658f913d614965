"""Store a learned weight in the arrangement in which it is used."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import dims, is_static, total_size
from irconv.graph.edit import remove_unused, replace_node
from irconv.graph.metadata import Role, role
from irconv.graph.modules import pinned_weights
from irconv.graph.moves import MOVES, moved, moved_inputs
from irconv.graph.read import is_op, is_stored, producer, required, sole_reader, upstream_of
from irconv.graph.training import freeze, is_frozen


def fold_weight_moves(model: ir.Model) -> None:
    """Fold Transpose, Reshape, Slice, Concat and the like into the weights that they move.

    Before: x -> MatMul(Transpose(fc.weight))
    After:  x -> MatMul(fc.weight)

    It is done only where every element ends up in exactly one place. A weight that is used in two
    arrangements stays one weight, and one of which only a part is used keeps the rest.
    """
    _cast_last(model)
    for nodes in _connected_moves(model):
        weights = dict.fromkeys(v for node in nodes for v in moved_inputs(node) if _is_learned(v))
        inside = set(nodes)
        values = [*weights, *(value for node in nodes for value in node.outputs)]
        ends = [
            value
            for value in values
            if value.is_graph_output() or any(user not in inside for user in value.consumers())
        ]
        is_alike = len({(role(weight), is_frozen(weight)) for weight in weights}) == 1
        is_pinned = any(weight.name in pinned_weights(model) for weight in weights)
        if total_size(ends) == total_size(weights) and is_alike and not is_pinned:
            _fold(model, nodes, ends)
    remove_unused(model)


def _is_learned(value: ir.Value) -> bool:
    return role(value) in (Role.PARAMETER, Role.BUFFER)


def _cast_last(model: ir.Model) -> None:
    """Under mixed precision a weight is narrowed as it is used. It can be moved before that."""
    for node in list(model.graph.all_nodes()):
        cast = producer(required(node), "Cast") if is_op(node, "Reshape", "Transpose") else None
        if cast is None or cast.graph is not node.graph:
            continue
        is_weight = _is_learned(upstream_of(required(cast), "Reshape", "Transpose"))
        if is_weight and sole_reader(cast.outputs[0]) and not _widens(cast):
            b = Builder(model, node)
            move = b.like(node, required(cast), *node.inputs[1:])
            replace_node(model, node, b.like(cast, *move.outputs).outputs)
            b.graph.remove(cast, safe=True)


def _connected_moves(model: ir.Model) -> list[list[ir.Node]]:
    """The nodes that only move learned weights, in groups that share no weight."""
    group_of: dict[ir.Value, list[ir.Node]] = {}
    for node in model.graph.all_nodes():
        if not is_op(node, *MOVES) or not all(is_static(dims(value)) for value in node.outputs):
            continue
        data = moved_inputs(node)
        if not all(value in group_of or _is_learned(value) for value in data):
            continue
        if not all(value is None or is_stored(value) for value in node.inputs[len(data) :]):
            continue
        if node.op_type == "Cast" and not _widens(node):
            continue
        joined = {id(group_of[value]): group_of[value] for value in data if value in group_of}
        group = [member for members in joined.values() for member in members] + [node]
        for member in group:
            group_of.update(dict.fromkeys([*moved_inputs(member), *member.outputs], group))
    return list({id(group): group for group in group_of.values()}.values())


def _widens(cast: ir.Node) -> bool:
    old, new = required(cast).dtype, cast.outputs[0].dtype
    return bool(old and new and new.is_floating_point() and new.bitwidth > old.bitwidth >= 16)


def _fold(model: ir.Model, nodes: list[ir.Node], ends: list[ir.Value]) -> None:
    """Fold each node; then give the results their sources' names, which are free by then."""
    names = {
        value: value.name or ""
        for node in nodes
        for value in moved_inputs(node)
        if is_stored(value)
    }
    results, initializers = [], model.graph.initializers
    for node in nodes:
        source, b = required(node), Builder(model, node)
        kind = role(source) or Role.PARAMETER
        new = [freeze(b.stored("folded", x, kind), is_frozen(source)) for x in moved(node) or ()]
        names.update(dict.fromkeys(new, names[source]))
        results += [value for old, value in zip(node.outputs, new, strict=True) if old in ends]
        replace_node(model, node, new)
    for value in names.keys() - results:
        if not value.uses():
            del initializers[value.name or ""]
    for value in results:
        value.name = b.free_name(names[value])
