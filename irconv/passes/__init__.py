"""Rewrites of the IR. Each changes a model in place and leaves it valid and runnable."""

from irconv.passes.cut import cut
from irconv.passes.decode_boxes import decode_boxes
from irconv.passes.fold import fold_constants
from irconv.passes.fuse_batch_norm import fuse_batch_norm
from irconv.passes.layout import set_layout
from irconv.passes.normalise_input import normalise_input
from irconv.passes.opset import lift_opset
from irconv.passes.recover import recover_layers, recover_linear
from irconv.passes.set_opset import set_opset
from irconv.passes.swap_rb import swap_rb

TIDYING = (fold_constants, recover_layers)
"""The passes that every model goes through."""

__all__ = [
    "cut",
    "decode_boxes",
    "fold_constants",
    "fuse_batch_norm",
    "lift_opset",
    "normalise_input",
    "recover_layers",
    "recover_linear",
    "set_layout",
    "set_opset",
    "swap_rb",
]
