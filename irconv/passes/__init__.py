"""Rewrites of the IR. Each changes a model in place and leaves it valid and runnable."""

from irconv.passes.cut import cut
from irconv.passes.fold import fold_constants
from irconv.passes.opset import lift_opset

__all__ = [
    "cut",
    "fold_constants",
    "lift_opset",
]
