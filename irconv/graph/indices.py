"""Apply a graph's reshapes and slices to an array of indices, to see where each element goes."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from irconv.graph.dims import dims, evaluate, names_in
from irconv.graph.moves import slices
from irconv.graph.read import Array, array, attr, is_op

RESHAPES = "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"
SELECTIONS = "Split", "Slice", "Gather"
_MOST_ELEMENTS = 1 << 24


def trial_sizes(value: ir.Value, number: int = 0) -> list[int] | None:
    """The shape, with this number for each dynamic size, or else a small one of its own."""
    if (sizes := dims(value)) is None:
        return None
    numbers = {
        name: number or 2 + sum(name.encode()) % 5 for size in sizes for name in names_in(size)
    }
    found = [evaluate(size, numbers) for size in sizes]
    return found if 0 < math.prod(found) <= _MOST_ELEMENTS else None


def moved_indices(result: ir.Value, x: Array, number: int = 0) -> Array | None:
    """The result of a reshape, Transpose or selection, if its first input were `x`."""
    node, sizes = result.producer(), trial_sizes(result, number)
    if node is None or sizes is None:
        return None
    if not is_op(node, *RESHAPES) and any(array(each) is None for each in node.inputs[1:]):
        return None
    axis = attr(node, "axis", 0)
    if node.op_type == "Transpose":
        x = x.transpose(attr(node, "perm"))
    elif node.op_type == "Gather":
        x = np.take(x, np.asarray(array(node.inputs[1])), axis, mode="wrap")
    elif node.op_type == "Slice":
        x = x[slices(node, x.shape)]
    elif node.op_type == "Split":
        first = sum(
            (trial_sizes(each, number) or sizes)[axis] for each in node.outputs[: result.index()]
        )
        x = x.take(range(first, first + sizes[axis]), axis, mode="wrap")
    return x.reshape(sizes) if x.size == math.prod(sizes) else None
