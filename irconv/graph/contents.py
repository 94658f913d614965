"""Follow shape arithmetic without running it.

The contents of a short integer tensor are known element by element, each as a number, as the
size of a dynamic axis, or as None. So `Shape(x)[1]` is a constant even when the batch is free.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.graph.dims import (
    Dim,
    difference,
    dims,
    is_static,
    product,
    quotient,
    static_dims,
    total,
)
from irconv.graph.read import Array, attr, ints, operand, required

MAX_ELEMENTS = 32
_TYPES = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
Element = Dim | None


def is_short_integers(value: ir.Value) -> bool:
    shape = dims(value)
    return (
        value.dtype in _TYPES and is_static(shape) and len(shape) < 2 and sum(shape) <= MAX_ELEMENTS
    )


def contents(value: ir.Value | None) -> list[Element] | None:
    """The elements of a short integer scalar or vector; None for any other value."""
    elements = _elements(value)
    return None if elements is None else list(elements.flat)


def propagate(node: ir.Node) -> None:
    """Work out the contents of a node's output. Its shape must be known by now."""
    output = node.outputs[0]
    output.meta.pop("contents", None)
    if node.domain or not is_short_integers(output):
        return
    result = _compute(node)
    if result is not None:
        output.meta["contents"] = np.array(result, object).reshape(static_dims(output))


def _elements(value: ir.Value | None) -> Array | None:
    if value is None or value.shape is None or not is_short_integers(value):
        return None
    if value.const_value is not None:
        return value.const_value.numpy().astype(np.int64).astype(object)
    known: Array = value.meta.get("contents", np.full(value.shape.numpy(), None, object))
    return known


def _compute(node: ir.Node) -> Any:
    if node.op_type in ("Shape", "Size"):
        if (shape := dims(required(node))) is None:
            return None
        shape = shape[attr(node, "start") : attr(node, "end")]
        return shape if node.op_type == "Shape" else product(shape)
    operands = [_elements(value) for value in node.inputs if value is not None]
    known = [elements for elements in operands if elements is not None]
    if not known or len(known) < len(operands):
        return None
    x = known[0]
    match node.op_type:
        case "Identity" | "Reshape" | "Squeeze" | "Unsqueeze":
            return x
        case "Cast" if node.outputs[0].dtype == ir.DataType.BOOL:
            return np.frompyfunc(lambda a: int(a != 0) if isinstance(a, int) else None, 1, 1)(x)
        case "Cast":
            is_narrowed = node.outputs[0].dtype == ir.DataType.INT32
            return None if is_narrowed and any(_is_wide(element) for element in x.flat) else x
        case "Concat":
            return np.concatenate(known)
        case "Gather" if (indices := ints(operand(node, 1))) is not None:
            return x[indices] if all(-len(x) <= index < len(x) for index in indices) else None
        case "Slice" if all(value is None or ints(value) for value in node.inputs[1:]):
            start, end, _, step = ((ints(operand(node, i)) or [1])[0] for i in range(1, 5))
            return x[start:end:step] if step > 0 or start >= -len(x) else None
        case "ReduceProd" if len(known) == 1 and not attr(node, "noop_with_empty_axes"):
            return product(x.flat)
        case name if name in _ELEMENTWISE:
            return np.frompyfunc(_ELEMENTWISE[name], len(known), 1)(*known)
    return None


def _is_wide(element: Element) -> bool:
    return isinstance(element, int) and not -(2**31) <= element < 2**31


def _equal(a: Element, b: Element) -> Element:
    if a is None or b is None:
        return None
    if a == b or (isinstance(a, int) and isinstance(b, int)):
        return int(a == b)
    is_negative = any(isinstance(element, int) and element < 0 for element in (a, b))
    return 0 if is_negative else None


_ELEMENTWISE: dict[str, Callable[..., Element]] = {
    "Add": lambda a, b: total([a, b]),
    "Sub": difference,
    "Mul": lambda a, b: product([a, b]),
    "Div": quotient,
    "Equal": _equal,
    "Not": lambda a: 1 - a if a in (0, 1) else None,
    "Where": lambda condition, a, b: (a if condition else b) if condition in (0, 1) else None,
}
