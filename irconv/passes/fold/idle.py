"""Operators that do nothing."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from irconv.graph.dims import dims
from irconv.graph.metadata import Role, role
from irconv.graph.read import (
    attr,
    ints,
    is_stored,
    operand,
    scalar,
)


def passed_through(node: ir.Node) -> Sequence[ir.Value] | None:
    """The input, if the node gives it back unchanged."""
    x, y = operand(node, 0), node.outputs[0]
    if x is None or len(node.outputs) > 1:
        return None
    same_shape = dims(x) is not None and dims(x) == dims(y)
    match node.op_type:
        case "Identity":
            is_needed = x.producer() is None or x.is_graph_output() or x.graph is not y.graph
            is_idle = not (y.is_graph_output() and is_needed)
        case "Cast" | "CastLike":
            is_idle = x.dtype is not None and x.dtype == y.dtype
        case "Concat":
            axis = attr(node, "axis")
            parts = [part for part in node.inputs if part and not _is_empty_along(part, axis)]
            return parts if len(parts) == 1 else None
        case "Sum" | "Max" | "Min" | "Mean":
            is_idle = len(node.inputs) == 1
        case "Reshape" | "Flatten" | "Expand" | "Tile":
            is_idle = same_shape
        case "Slice":
            steps = ints(operand(node, 4)) if operand(node, 4) else [1]
            is_idle = same_shape and steps is not None and min(steps, default=1) > 0
        case "Pad":
            is_idle = is_stored(operand(node, 1)) and not any(ints(operand(node, 1)) or ())
        case "Transpose":
            is_idle = attr(node, "perm") == list(range(len(attr(node, "perm", [0]))))
        case "Mul" | "Div" | "Add" | "Sub":
            neutral, other = node.op_type in ("Mul", "Div"), operand(node, 1)
            is_idle = same_shape and role(other) == Role.CONSTANT and scalar(other) == neutral
        case _:
            is_idle = False
    return [x] if is_idle else None


def _is_empty_along(x: ir.Value, axis: int) -> bool:
    sizes = dims(x) or ()
    return -len(sizes) <= axis < len(sizes) and sizes[axis] == 0
