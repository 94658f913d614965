"""For a target that does not train: compute what depends on the weights alone."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from irconv.graph.dataflow import upstream
from irconv.graph.metadata import Role, set_role
from irconv.graph.read import is_op, is_stored, subgraphs

from . import fold_constants


def freeze_weights(model: ir.Model, ending_in: Collection[str] | None = None) -> None:
    """Fold arithmetic on learned weights, or only what leads to one of these operators.

    Before: x -> Conv(Mul(g, Div(v, ReduceL2(v))))
    After:  x -> Conv(W)

    A weight that is only transposed stays one weight, and a quantised one stays quantised.
    """
    fixed: set[ir.Value | None] = {None}
    ends: list[ir.Value] = []
    for node in model.graph.all_nodes():
        if is_op(node, "DequantizeLinear") or subgraphs(node) or not node.inputs:
            continue
        if all(value in fixed or is_stored(value) for value in node.inputs):
            fixed.update(node.outputs)
            is_end = not is_op(node, "Transpose") if ending_in is None else is_op(node, *ending_in)
            ends += node.outputs if is_end else ()
    weights = [x for node in upstream(ends).nodes for x in node.inputs if x and is_stored(x)]
    for weight in weights:
        set_role(weight, Role.CONSTANT)
    if weights:
        fold_constants(model)
