"""Rewrite what a back end has no native call for into simpler standard operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import onnx_ir as ir

from irconv.graph.edit import remove_unused, replace_node
from irconv.graph.expr import ExprError
from irconv.graph.inference import ShapeError
from irconv.graph.metadata import layer_name
from irconv.graph.read import is_stored, is_used, subgraphs
from irconv.limits import LimitError
from irconv.passes.fold import fold_constants
from irconv.passes.lowering import (  # noqa: F401  (importing a family registers its rules)
    activations,
    convolution,
    functions,
    indexing,
    norms,
    padding,
    pooling,
    products,
    quantisation,
    recurrent,
    reductions,
    regions,
    resize,
    sampling,
    sequences,
    signals,
)
from irconv.passes.lowering.bodies import defined_operators, expand_body
from irconv.passes.lowering.rules import RULES, CannotLowerError, NodeOps, apply

Accepts = Callable[[ir.Node], bool]


def lower(model: ir.Model, accepts: Accepts) -> None:
    """Rewrite the nodes that `accepts` rejects, in small steps, until it takes the result.

    Before: x -> MaxPool<auto_pad=SAME_LOWER>
    Then:   x -> MaxPool<pads=[1, 1, 0, 0]>
    After:  x -> Pad(-inf) -> MaxPool

    A node that no rule helps is left for the back end to report.
    """
    while _lower_nodes(model, list(model.graph), accepts):
        remove_unused(model)
        fold_constants(model)
    remove_unused(model)


def lowered_operators() -> set[str]:
    """The operators that have a rule for some or all of their forms."""
    return RULES.keys() | defined_operators()


def _lower_nodes(model: ir.Model, nodes: Iterable[ir.Node], accepts: Accepts) -> bool:
    changed = False
    for node in nodes:
        for body in subgraphs(node):
            changed |= _lower_nodes(model, list(body), accepts)
        if node.domain or accepts(node):
            continue
        if (added := _take_step(model, node)) is not None:
            _lower_nodes(model, _settled(added), accepts)
            changed = True
    return changed


def _take_step(model: ir.Model, node: ir.Node) -> list[ir.Node] | None:
    """Replace a node by the first rule that takes it; return the nodes that stand for it."""
    for rule in RULES.get(node.op_type, [expand_body]):
        op = NodeOps(model, node)
        try:
            results = apply(rule, op)
        except (CannotLowerError, ExprError):
            continue
        except LimitError as error:
            raise LimitError(f"{layer_name(node)} ({node.op_type}): {error}") from None
        except ShapeError:
            if node.graph is model.graph:
                raise
            continue  # a branch that is never taken need not fit
        if results is not None:
            replace_node(model, node, results)
            return op.added
    return None


def _settled(nodes: list[ir.Node]) -> list[ir.Node]:
    """Leave out nodes that folding may change: a back end wants to see the weights as stored."""
    foldable: set[ir.Value] = set()
    settled = []
    for node in nodes:
        inputs = [value for value in node.inputs if value is not None]
        if all(is_stored(value) or value in foldable for value in inputs):
            foldable.update(node.outputs)
        elif foldable.isdisjoint(inputs) and any(map(is_used, node.outputs)):
            settled.append(node)
    return settled
