"""For the PyTorch target: keep the weights of a PyTorch source as its checkpoints hold them."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.modules import pin_weights, state_dict
from irconv.graph.read import is_op, operand
from irconv.passes.roles import final_uses


def keep_weights(model: ir.Model) -> None:
    """Let no pass fold a Transpose, a Reshape or a Slice into a weight of the state dict.

    Those of recurrent layers and of PReLU are folded, since the back end gives them their
    arrangement back.
    """
    keys, stored = state_dict(model) or {}, model.graph.initializers
    pin_weights(model, [key for key in keys if key in stored and not _is_restored(stored[key])])


def _is_restored(weight: ir.Value) -> bool:
    def restores(node: ir.Node) -> bool:
        is_recurrent = is_op(node, "LSTM", "GRU", "RNN") and operand(node, 4) is None
        return is_recurrent or is_op(node, "PRelu")

    return all(restores(node) for node, _ in final_uses(weight))
