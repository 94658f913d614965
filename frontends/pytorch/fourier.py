"""Fourier transforms whose length is no power of two, such as speech's 400."""

from __future__ import annotations

from contextlib import suppress

import onnx_ir as ir

from irconv.graph.contents import contents
from irconv.graph.dims import dims, set_dims
from irconv.graph.edit import remove_unused, replace_node
from irconv.graph.expr import ExprError
from irconv.graph.inference import infer_shapes
from irconv.graph.read import ints, is_op, operand, required
from irconv.passes.lowering import signals
from irconv.passes.lowering.rules import NodeOps, apply

_LONGEST = 4096


def tabulate_transforms(model: ir.Model) -> None:
    """Make them products with tables. onnxruntime's own err by 5e-5 of the peak at that length."""
    if not any(is_op(node, "STFT", "DFT") for node in model.graph.all_nodes()):
        return
    infer_shapes(model)
    for op_type, rule in ("STFT", signals.stft), ("DFT", signals.dft):
        for node in list(model.graph.all_nodes()):
            if is_op(node, op_type) and (length := _length(node)) and length & (length - 1):
                if op_type == "STFT" and (window := operand(node, 2)):
                    set_dims(window, [length])
                with suppress(ExprError):
                    if results := apply(rule, NodeOps(model, node)):
                        replace_node(model, node, results)
    remove_unused(model)


def _length(node: ir.Node) -> int | None:
    """Unless it is dynamic, or too long for a table."""
    if given := operand(node, 3 if node.op_type == "STFT" else 1):
        [length] = contents(given) or [None]
    elif node.op_type == "DFT" and (sizes := dims(required(node))):
        length = sizes[(ints(operand(node, 2)) or [-2])[0]]
    else:
        return None
    return length if isinstance(length, int) and length <= _LONGEST else None
