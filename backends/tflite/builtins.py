"""Keep to TFLite's built-in operators, which are fewer than Keras's."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.edit import remove_unused, replace_node
from irconv.graph.read import attr, is_op
from irconv.passes.lowering import lower
from irconv.passes.lowering.rules import NodeOps, apply

from ..keras import lower_for_keras
from .formulas import FORMULAS

_MISSING = ("Celu", "Selu", "Softsign", "IsInf")
"""The converter has no form for them."""


def lower_for_tflite(model: ir.Model) -> None:
    """Spell out what the converter would leave to the Flex delegate, which is all of TensorFlow.

    Before: x -> Cosh -> y
    After:  x -> Exp, Neg, Exp, Add, Mul -> y
    """
    lower(model, lambda node: not _is_padded_3d_pool(node))
    for node in list(model.graph.all_nodes()):
        if is_op(node, *FORMULAS) and (new := apply(FORMULAS[node.op_type], NodeOps(model, node))):
            replace_node(model, node, new)
    remove_unused(model)
    lower(model, lambda node: not is_op(node, *_MISSING))
    lower_for_keras(model)


def _is_padded_3d_pool(node: ir.Node) -> bool:
    if not is_op(node, "MaxPool", "AveragePool") or len(attr(node, "kernel_shape")) != 3:
        return False
    is_same = attr(node, "auto_pad", "").startswith("SAME")
    return bool(is_same or attr(node, "ceil_mode") or any(attr(node, "pads", ())))
