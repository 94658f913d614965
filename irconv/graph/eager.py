"""The operators with which expressions compute indices and weights, in numpy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irconv.graph.read import Array
from irconv.limits import MAX_GROWTH


def evaluate(op_type: str, arrays: Sequence[Any], attributes: dict[str, Any]) -> Array | None:
    """None if the result is too large to store, or the arrays do not fit: inference says why."""
    try:
        if _most_elements(op_type, arrays, attributes) > sum(x.size for x in arrays) + MAX_GROWTH:
            return None
        with np.errstate(all="ignore"):
            return np.asarray(EAGER[op_type](*arrays, **attributes))
    except (ValueError, IndexError):
        return None


def _most_elements(op_type: str, arrays: Sequence[Any], attributes: dict[str, Any]) -> float:
    match op_type:
        case "Range":
            start, limit, step = map(float, arrays)
            return (limit - start) / step
        case "Gather":
            x, indices = arrays
            return float(indices.size * x.size // max(x.shape[attributes.get("axis", 0)], 1))
        case "Concat" | "ReduceSum" | "Reshape" | "Transpose" | "Unsqueeze":
            return sum(x.size for x in arrays)
    return math.prod(np.broadcast_shapes(*(x.shape for x in arrays)))


def _divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in enumerate(shape)])


def _sum(x: Array, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
    chosen = tuple(axes) if len(axes) or noop_with_empty_axes else None
    return np.sum(x, chosen, x.dtype, keepdims=bool(keepdims))


EAGER: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda x, to: x.astype(to.numpy()),
    "Ceil": np.ceil,
    "Clip": np.clip,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Cos": np.cos,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mod": np.mod,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Or": np.logical_or,
    "Range": lambda start, limit, step: np.arange(start, limit, step, dtype=start.dtype),
    "ReduceSum": _sum,
    "Reshape": _reshape,
    "Sin": np.sin,
    "Sub": np.subtract,
    "Transpose": lambda x, perm: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Where": np.where,
}
