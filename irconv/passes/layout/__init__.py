"""Change the layout of images in one sweep, with permutations that are applied only on demand."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from irconv.graph import Layout, functions
from irconv.graph.build import Builder
from irconv.graph.dims import rank
from irconv.graph.edit import remove_unused, rewrite
from irconv.graph.families import SPATIAL
from irconv.graph.metadata import set_perm
from irconv.graph.modules import classes
from irconv.graph.read import attr, is_op, producer, required, subgraphs
from irconv.passes.fold import fold_constants

from . import reshapes  # noqa: F401  (it registers its rules)
from .rules import RULES
from .views import Perm, Views, identity, permute


def set_layout(model: ir.Model, layout: Layout, channels_last: Collection[str] = ()) -> None:
    """Give image inputs and outputs this layout, and run the named operators channels-last.

    Before: x[N,C,H,W] -> Conv -> Relu -> Softmax<axis=1> -> y[N,C,H,W]
    After:  x[N,H,W,C] -> channels-last Conv -> Relu -> Softmax<axis=3> -> y[N,H,W,C]

    Each value is held in whatever order its producer finds cheapest, and a Transpose is added only
    where a reader needs another. An operator without a rule gets its inputs in their old order, so
    a missing rule costs a Transpose, never a wrong value.
    """
    views = Views(model, is_channels_last=bool(channels_last))
    graph = model.graph
    perms = [views.port_perm(value, layout) for value in (*graph.inputs, *graph.outputs)]
    keeps_order = not channels_last and all(not x or x == identity(len(x)) for x in perms)
    if keeps_order and classes(model) is not None:  # each module keeps its own transposes
        rewrite(model, _join_transposes)
        fold_constants(model)
        return
    for value in graph.inputs:
        if perm := views.port_perm(value, layout):
            views.hold(value, perm)
    _sweep(views, graph, channels_last)
    _deliver(views, graph, [views.port_perm(value, layout) for value in graph.outputs])
    remove_unused(model)
    fold_constants(model)


def _join_transposes(b: Builder, node: ir.Node) -> ir.Value | None:
    first = producer(required(node), "Transpose") if is_op(node, "Transpose") else None
    if first is None or not (inner := attr(first, "perm")) or not (outer := attr(node, "perm")):
        return None
    return b.Transpose(required(first), perm=permute(inner, outer))


def _sweep(views: Views, graph: ir.Graph, channels_last: Collection[str]) -> None:
    for node in list(graph):
        if node.op_type == "Transpose" and views.absorb(node):
            continue
        if node.op_type in channels_last and (count := _image_rank(views, node)):
            perm: Perm | None = functions.to_last(count)
            views.feed(node, perm)
            functions.make_channels_last(views.model, node, count)
        else:
            rule = RULES.get(node.op_type) if node.domain in ("", functions.LAYERS) else None
            perm = rule(views, node) if rule and _has_ranks(node) else None
            if perm is None:
                views.feed(node)
        for body in subgraphs(node):
            _sweep(views, body, channels_last)
            _deliver(views, body, [None] * len(body.outputs))
        for output in node.outputs if perm else ():
            views.hold(output, perm or ())


def _has_ranks(node: ir.Node) -> bool:
    return all(value is None or value.shape is not None for value in (*node.inputs, *node.outputs))


def _image_rank(views: Views, node: ir.Node) -> int | None:
    count = rank(required(node)) or 0
    if node.domain or len(node.outputs) > 1 or count < 3:
        return None
    return None if node.op_type in SPATIAL and node not in views.spatial else count


def _deliver(views: Views, graph: ir.Graph, perms: list[Perm | None]) -> None:
    """Make each output the tensor that holds it in the wanted order, under its old name."""
    b, outputs = Builder(views.model, graph), list(graph.outputs)
    results = [views.arranged(b, value, perm) for value, perm in zip(outputs, perms, strict=True)]
    graph.outputs.clear()
    for old, new, perm in zip(outputs, results, perms, strict=True):
        if new is old:
            graph.outputs.append(old)
            continue
        name = old.name or ""
        if not old.is_graph_input():
            old.name = f"{name}_permuted"
        set_perm(
            b.output(b.Identity(new) if new in outputs else new, name), views.total_perm(old, perm)
        )
