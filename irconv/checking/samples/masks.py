"""Which inputs are masks, by their use or their name, and which two values each takes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from irconv.checking.samples.uses import CARRIERS, COMPARISONS, Use, constants, follow
from irconv.checking.subject import is_float
from irconv.graph.dims import dims, is_static
from irconv.graph.read import Array, is_op, is_stored, required, upstream_of

_LARGE = 1e3
_HIDDEN = -1e4
"""Nothing is left of it after a softmax, and float16 holds it."""
_SIZE_READERS = ("Shape", "Size")


class Mask(NamedTuple):
    hidden: float
    visible: float

    def show_first(self, values: Array) -> None:
        """Attention to nothing is not defined, so each row begins with a visible element."""
        if values.ndim:
            long = (axis for axis in range(1, values.ndim) if values.shape[axis] > 1)
            np.moveaxis(values, max(long, default=-1), 0)[:1] = self.visible


class Finding(NamedTuple):
    mask: Mask
    is_certain: bool
    """If not, other values may make sense too, as in a soft mask or a bias."""


def find_mask(port: ir.Value) -> Finding | None:
    sizes = dims(port)
    if port.dtype == ir.DataType.STRING or (is_static(sizes) and math.prod(sizes) == 1):
        return None
    uses = [use for use in follow(port) if not is_op(use.node, *_SIZE_READERS)]
    is_named = "mask" in (port.name or "").lower()
    if found := next(filter(None, map(_scaled_to_hide, uses)), None):
        return Finding(found, is_certain=True)
    if is_float(port) and uses and (any if is_named else all)(map(_is_added_to_scores, uses)):
        return Finding(Mask(_HIDDEN, 0), is_certain=is_named)
    hides = [(use, _hides_if_true(use)) for use in uses]
    hiding = next(((use, hide) for use, hide in hides if hide is not None), None)
    is_two_valued = any(map(_is_test, uses)) and all(_is_test(x) or _weighs(x) for x in uses)
    if not (is_named or is_two_valued or (hiding and port.dtype == ir.DataType.BOOL)):
        return None
    is_inverted = hiding is not None and hiding[1] == bool(hiding[0].scale + hiding[0].offset)
    if any(not 0 <= use.undo(x) <= 1 for use in uses if use.is_unscaled for x in use.others()):
        return Finding(Mask(0, 1), is_certain=False)  # as a map of classes is
    is_certain = hiding is not None or (is_named and (is_two_valued or not is_float(port)))
    return Finding(Mask(1, 0) if is_inverted else Mask(0, 1), is_certain)


def _scaled_to_hide(use: Use) -> Mask | None:
    """As in `scores + (1 - mask) * -1e9`, or `scores - mask * 1e9`."""
    if not is_op(use.node, "Add", "Attention", "Sub", "Sum", "Where"):
        return None
    sign = -1 if is_op(use.node, "Sub") and use.index == 1 else 1
    at_0, at_1 = sign * use.offset, sign * (use.scale + use.offset)
    if at_1 == 0 and at_0 <= -_LARGE:
        return Mask(0, 1)
    return Mask(1, 0) if at_0 == 0 and at_1 <= -_LARGE else None


def _is_added_to_scores(use: Use) -> bool:
    if is_op(use.node, "Attention"):
        return use.index == 3
    if not (is_op(use.node, "Add") and use.is_unscaled):
        return False
    other = upstream_of(required(use.node, 1 - use.index), *CARRIERS)
    return bool(other.producer()) and _reaches_softmax(use.node.outputs[0])


def _reaches_softmax(value: ir.Value, depth: int = 2) -> bool:
    return any(
        is_op(use.node, "Softmax", "LogSoftmax")
        or (
            depth
            and is_op(use.node, "Add", "Max")
            and _reaches_softmax(use.node.outputs[0], depth - 1)
        )
        for use in follow(value)
    )


def _is_test(use: Use) -> bool:
    """Whether it tells 0 from 1."""
    if {use.offset, use.scale + use.offset} != {0, 1}:
        return False
    return use.is_truth or (is_op(use.node, "Equal") and use.others() in ([0], [1]))


def _weighs(use: Use) -> bool:
    """As in a mean over the visible elements."""
    if is_op(use.node, "Mul"):
        other = upstream_of(required(use.node, 1 - use.index), *CARRIERS)
        return not is_stored(other) and dims(other) != dims(required(use.node, use.index))
    is_filled = is_op(use.node, "Where") and not use.is_unscaled
    return is_filled or is_op(use.node, "ReduceSum", "CumSum")


def _hides_if_true(use: Use, depth: int = 6) -> bool | None:
    """Whether a Where puts a large negative number where this is true, or where it is false."""
    node = use.node
    if is_op(node, "Where") and use.index == 0:
        fills = [_is_low(constants(required(node, index))) for index in (1, 2)]
        return fills[0] if any(fills) else None
    if is_op(node, *COMPARISONS) and len(others := use.others()) == 1 and 0 <= others[0] <= 1:
        is_below = node.op_type.startswith("Less") != bool(use.index)
        is_flipped = others == [0] if node.op_type == "Equal" else is_below
    elif use.is_truth or is_op(node, "Not", "And", "Or"):
        is_flipped = node.op_type == "Not"
    else:
        return None
    for later in _truth_uses(node.outputs[0]) if depth else ():
        if (hides := _hides_if_true(later, depth - 1)) is not None:
            return hides != is_flipped
    return None


def _truth_uses(value: ir.Value) -> list[Use]:
    return [use for use in follow(value) if use.is_unscaled]


def _is_low(numbers: Sequence[float]) -> bool:
    return bool(numbers) and max(numbers) <= -_LARGE
