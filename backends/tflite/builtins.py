"""Keep to TFLite's built-in operators, which are fewer than Keras's."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.dims import rank
from irconv.graph.edit import remove_unused, replace_node
from irconv.graph.read import all_values, attr, is_op, required, subgraphs
from irconv.passes.fold import fold_constants
from irconv.passes.lowering import lower
from irconv.passes.lowering.rules import NodeOps, apply
from irconv.runtime.bfloat16 import widen

from ..keras import lower_for_keras
from .formulas import FORMULAS

_MISSING = ("Celu", "Selu", "Softsign", "IsInf")
"""The converter has no form for them."""
_MOST_AXES = 5


def lower_for_tflite(model: ir.Model) -> None:
    """Spell out what the converter would leave to the Flex delegate, which is all of TensorFlow.

    Before: x -> Cosh -> y
    After:  x -> Exp, Neg, Exp, Add, Mul -> y
    """
    _widen_short_floats(model)
    lower(model, lambda node: not _has_no_kernel(node))
    for node in list(model.graph.all_nodes()):
        if is_op(node, *FORMULAS) and (new := apply(FORMULAS[node.op_type], NodeOps(model, node))):
            replace_node(model, node, new)
    remove_unused(model)
    lower(model, lambda node: not is_op(node, *_MISSING))
    lower_for_keras(model)


def _widen_short_floats(model: ir.Model) -> None:
    """TFLite's kernels compute in float32. Each result is rounded, as it is in the source."""
    for short in ir.TensorType(ir.DataType.FLOAT16), ir.TensorType(ir.DataType.BFLOAT16):
        if any(value.type == short for value in all_values(model.graph)):
            for node in list(model.graph.all_nodes()):
                if not is_op(node, "Cast", "BitCast", "Shape") and not subgraphs(node):
                    widen(node, short)
            fold_constants(model)


def _has_no_kernel(node: ir.Node) -> bool:
    if is_op(node, "Pad"):
        return (rank(required(node)) or 0) > _MOST_AXES
    if is_op(node, "Conv"):
        return rank(required(node)) == 5 and attr(node, "group", 1) > 1
    if not is_op(node, "MaxPool", "AveragePool") or len(attr(node, "kernel_shape")) != 3:
        return False
    is_same = attr(node, "auto_pad", "").startswith("SAME")
    return bool(is_same or attr(node, "ceil_mode") or any(attr(node, "pads", ())))
