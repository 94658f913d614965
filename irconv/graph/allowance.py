"""A bound on the constants that irconv computes, since a few words can ask for any size."""

from __future__ import annotations

import math

import onnx_ir as ir

from irconv.limits import LimitError

MAX_ELEMENTS = 1 << 24


def reserve(model: ir.Model, *shape: int) -> None:
    """Count a constant of this shape towards the model's total, before it is made."""
    total = model.meta.get("computed_elements", 0) + math.prod(shape)
    if total > MAX_ELEMENTS:
        excess = f"one of the shape {list(shape)} brings them to over {MAX_ELEMENTS:,} numbers"
        raise LimitError.past("computed constants", excess)
    model.meta["computed_elements"] = total
