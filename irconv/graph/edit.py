"""Change a graph in place, keeping its ports and the names of its values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.metadata import layer_name, perm, set_layer_name, set_perm
from irconv.graph.read import is_used, subgraphs

Replacement = ir.Value | Sequence[ir.Value | None] | None
Rule = Callable[[Builder, ir.Node], Replacement]
"""Builds what a node's outputs should be replaced with, or returns None to leave it."""


def rewrite(model: ir.Model, rule: Rule) -> bool:
    """Offer a rule each node, in order and in subgraphs too. Return whether it took any."""
    changed = False
    for node in list(model.graph.all_nodes()):
        if node.graph is not None and (new := rule(Builder(model, node), node)) is not None:
            replace_node(model, node, [new] if isinstance(new, ir.Value) else new)
            changed = True
    if changed:
        remove_unused(model)
    return changed


def replace_node(model: ir.Model, node: ir.Node, new: Sequence[ir.Value | None]) -> None:
    """Replace a node's outputs and remove it. Outputs without a replacement must be unused."""
    for old, value in zip(node.outputs, new, strict=False):
        if value is not None:
            replace_value(Builder(model, node), old, value)
    assert not any(map(is_used, node.outputs)), f"an output of {node.op_type} is still read"
    _remove(node)


def replace_value(b: Builder, old: ir.Value, new: ir.Value) -> None:
    """Make all readers of `old` read `new`, which holds the same numbers.

    A value that nothing read yet takes over the name, by which checks find it again.
    """
    is_fresh = new.producer() is not None and not is_used(new) and new.graph is old.graph
    if old.is_graph_output() and not is_fresh:
        for reader, index in old.uses():
            reader.replace_input_with(index, new)
        if new.producer() is None or new.is_graph_output() or new.graph is not old.graph:
            new = b.Identity(new)
        is_fresh = True
    if new.shape is None:
        new.shape = old.shape
    if new.type is None:
        new.type = old.type
    if is_fresh and old.name:
        new.name = old.name
        new.metadata_props.update(old.metadata_props)
        set_perm(new, perm(old))
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def inline_branch(model: ir.Model, node: ir.Node, is_true: bool) -> None:
    """Replace an If by one of its branches. A walk over the graph meets its nodes next."""
    assert node.graph is not None
    branch = node.attributes["then_branch" if is_true else "else_branch"].as_graph()
    nodes, results = list(branch), list(branch.outputs)
    branch.outputs.clear()
    branch.remove(nodes)
    for name in list(branch.initializers):
        value = branch.initializers.pop(name)
        value.name = Builder(model).free_name(name)
        model.graph.initializers.add(value)
    copies = [ir.node("Identity", [result]) for result in results]
    for copy in copies:
        set_layer_name(copy, layer_name(node))
    node.graph.insert_after(node, [*nodes, *copies])
    replace_node(model, node, [copy.outputs[0] for copy in copies])


def set_attr(node: ir.Node, name: str, value: Any) -> None:
    node.attributes[name] = ir.convenience.convert_attribute(name, value)


def set_operand(node: ir.Node, index: int, value: ir.Value | None) -> None:
    if index >= len(node.inputs):
        node.resize_inputs(index + 1)
    node.replace_input_with(index, value)


def remove_unused(model: ir.Model) -> None:
    """Remove the nodes and weights that no output depends on. Inputs stay."""
    _remove_unused_nodes(model.graph)
    for name, value in list(model.graph.initializers.items()):
        if not is_used(value):
            del model.graph.initializers[name]


def _remove_unused_nodes(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if any(map(is_used, node.outputs)):
            for body in subgraphs(node):
                _remove_unused_nodes(body)
        else:
            _remove(node)


def _remove(node: ir.Node) -> None:
    for body in subgraphs(node):
        for inner in body.all_nodes():
            inner.resize_inputs(0)
    node.resize_inputs(0)
    assert node.graph is not None
    node.graph.remove(node)
