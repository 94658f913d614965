"""Compute at conversion time what does not depend on the inputs."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.edit import inline_branch, remove_unused, replace_node
from irconv.graph.inference import ShapeError, infer
from irconv.graph.read import is_op, operand, scalar, subgraphs

from .ceil_mode import settle_ceil_mode
from .constants import computed
from .idle import passed_through
from .ranks import only_branch, settle_squeeze
from .shape_operands import settle_shape_operand
from .weights import fold_weight_moves


def fold_constants(model: ir.Model) -> None:
    """Fold constants, settle shapes, and drop operators that do nothing.

    Before: x -> Reshape(Concat(Gather(Shape(x), 0), [-1])) -> MatMul(Transpose(W))
    After:  x -> Reshape([0, -1]) -> MatMul(W')

    A learned weight is folded only through operators that move its elements, and then keeps its
    name and role. Arithmetic on it stays in the graph, so that training is not changed.
    """
    _fold_graph(model, model.graph)
    remove_unused(model)
    fold_weight_moves(model)
    settle_ceil_mode(model)


def _fold_graph(model: ir.Model, graph: ir.Graph) -> None:
    for node in graph:
        if is_op(node, "If") and (condition := scalar(operand(node, 0))) is not None:
            inline_branch(model, node, bool(condition))
            continue
        try:
            infer(node, model)
        except ShapeError:
            if graph is model.graph:
                raise
            continue  # a branch that is never taken need not fit
        if bodies := subgraphs(node):
            for body in bodies:
                _fold_graph(model, body)
            infer(node, model)
            if is_op(node, "If") and (is_true := only_branch(model, node)) is not None:
                inline_branch(model, node, is_true)
        elif not node.domain:
            b = Builder(model, node)
            if new := passed_through(node) or computed(b, node):
                replace_node(model, node, new)
            elif is_op(node, "Squeeze"):
                settle_squeeze(b, node)
            else:
                settle_shape_operand(b, node)
