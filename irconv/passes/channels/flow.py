"""Follow a channel axis through the operators that keep the channels apart."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from irconv.graph.dims import dims, is_static, product, quotient, rank
from irconv.graph.read import Array, array, attr, ints, is_op, operand, required
from irconv.graph.window import POOLS

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
_ANY_POOL = (*POOLS, "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")


class Place(NamedTuple):
    """Where the channels are. An axis into which others were merged runs over all of them."""

    axis: int
    outer: int = 1
    inner: int = 1

    def spread(self, vector: Array) -> Array:
        """A number for each channel, as one for each position along the axis."""
        return np.tile(np.repeat(vector, self.inner), self.outer)

    def spread_order(self, order: Array) -> Array:
        return (
            np.arange(self.outer * len(order) * self.inner)
            .reshape(self.outer, -1, self.inner)[:, order]
            .ravel()
        )


def carried(node: ir.Node, axis: int) -> Place | None:
    """Where this axis of the first input ends up, if the node treats all along it alike."""
    count = rank(required(node))
    if count is None or len(node.outputs) > 1:
        return None
    if is_op(node, "Transpose"):
        return Place((attr(node, "perm") or list(reversed(range(count)))).index(axis))
    if is_op(node, *RESHAPES):
        return _reshaped(node, axis)
    if is_op(node, "SpaceToDepth") and axis == 1 and attr(node, "mode", "DCR") == "DCR":
        return Place(1, outer=attr(node, "blocksize") ** 2)
    touched = _touched_axes(node, count)
    return None if touched is None or axis in {a % count for a in touched} else Place(axis)


def _touched_axes(node: ir.Node, count: int) -> Iterable[int] | None:
    if is_op(node, *_ANY_POOL):
        return range(2, count)
    if is_op(node, "Slice"):
        return named_axes(node, 3, (dims(required(node, 1)) or ())[:1])
    if is_op(node, "Pad") and (pads := ints(operand(node, 1))) is not None:
        axes = named_axes(node, 3, [count])
        return axes and [a for i, a in enumerate(axes) if pads[i] or pads[i + len(axes)]]
    if is_op(node, "Resize") and "crop" not in attr(node, "coordinate_transformation_mode", ""):
        if (scales := array(operand(node, 2))) is not None and scales.size:
            scaled = attr(node, "axes") or range(count)
            return [axis for axis, scale in zip(scaled, scales, strict=True) if scale != 1]
        before, after = dims(required(node)) or (), dims(node.outputs[0])
        return [a for a in range(count) if before[a] != after[a]] if after else None
    return None


def named_axes(node: ir.Node, index: int, count: Sequence[int | str]) -> list[int] | None:
    """The axes that an input names; if it is left out, the first `count[0]`."""
    if operand(node, index) is not None:
        return ints(operand(node, index))
    return list(range(count[0])) if count and is_static(count) else None


def _reshaped(node: ir.Node, axis: int) -> Place | None:
    before, after = dims(required(node)) or (), dims(node.outputs[0]) or ()
    for index, size in enumerate(after):
        inner = quotient(product(before[axis + 1 :]), product(after[index + 1 :]))
        outer = quotient(size, product([before[axis], inner]))
        if isinstance(inner, int) and isinstance(outer, int):
            return Place(index, outer, inner)
    return None


def per_channel(constant: Array, x: ir.Value, axis: int) -> Array | None:
    """A constant that broadcasts against `x`, as a vector along `axis`; None if it is no such."""
    sizes = dims(x)
    if sizes is None or constant.ndim > len(sizes) or not isinstance(count := sizes[axis], int):
        return None
    shape = (1,) * (len(sizes) - constant.ndim) + constant.shape
    if constant.size != shape[axis] or constant.size not in (1, count):
        return None
    return np.broadcast_to(constant.reshape(-1).astype(np.float64), count)


def along(vector: Array, x: ir.Value, axis: int) -> Array:
    """A vector in the shape that broadcasts along this axis of `x`."""
    return vector.reshape(-1, *(1,) * ((rank(x) or 0) - axis - 1))
