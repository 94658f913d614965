"""Rewrites of the IR. Each changes a model in place and leaves it valid and runnable."""

from irconv.passes.cut import cut
from irconv.passes.decode_boxes import decode_boxes
from irconv.passes.fold import fold_constants
from irconv.passes.layout import set_layout
from irconv.passes.opset import lift_opset
from irconv.passes.recover import recover_layers, recover_linear

__all__ = [
    "cut",
    "decode_boxes",
    "fold_constants",
    "lift_opset",
    "recover_layers",
    "recover_linear",
    "set_layout",
]
