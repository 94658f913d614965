"""The operators at which two correct runtimes may part: step functions and random numbers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.subject import is_float
from irconv.graph.dataflow import upstream
from irconv.graph.read import Array, attr, is_op, operand, required, scalar

QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul")
_CHOICES = ("ArgMax", "ArgMin", "Hardmax", "TopK", "NonMaxSuppression", "NonZero")
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_STEPS = (
    *(*_CHOICES, "Unique", "OneHot"),
    *("Round", "Floor", "Ceil", "Sign", "Mod", "Range", "Shrink", "ThresholdedRelu"),
    *_COMPARISONS,
    *("MaxRoiPool", "RoiAlign"),
)
_RANDOM = (
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
)
_RARELY = 0.01
_IOU_ROUNDING = 1e-5


def is_step(node: ir.Node) -> bool:
    """Whether the least change of a float input can make an output jump."""
    if is_op(node, *QUANTISERS):
        return True
    if not any(value is not None and is_float(value) for value in node.inputs):
        return False
    if is_op(node, "Cast", "CastLike"):
        dtype = node.outputs[0].dtype
        return dtype is not None and not (dtype.is_floating_point() and dtype.bitwidth > 8)
    if is_op(node, "GridSample"):
        return bool(attr(node, "mode") == "nearest")
    return is_op(node, *_STEPS) or (is_op(node, "MaxPool") and len(node.outputs) > 1)


def is_choice(node: ir.Node) -> bool:
    """Whether it picks some elements of a tensor by their values."""
    return is_op(node, *_CHOICES, "Compress")


def is_selection(node: ir.Node) -> bool:
    """Whether the size of its result depends on the values that it reads."""
    return is_op(node, "NonMaxSuppression", "NonZero", "Compress", "Unique")


def threshold_of(node: ir.Node) -> tuple[ir.Value, float] | None:
    """For a comparison of a tensor with a number: the two. Floats are never taken to be equal."""
    for value, other in itertools.permutations(node.inputs) if is_op(node, *_COMPARISONS) else ():
        limit = scalar(other) if other and other.dtype != ir.DataType.STRING else None
        if value and limit is not None and math.isfinite(limit):
            return None if is_float(value) and is_op(node, "Equal") else (value, limit)
    return None


def conditions(model: ir.Model) -> list[ir.Node]:
    """The comparisons and the logic that decide the Ifs of the main graph."""

    def truths(node: ir.Node) -> Iterator[ir.Value]:
        return (value for value in node.inputs if value and value.dtype == ir.DataType.BOOL)

    return upstream((required(x) for x in model.graph if is_op(x, "If")), (), truths).nodes


def is_random(node: ir.Node) -> bool:
    if is_op(node, "Dropout"):
        training = operand(node, 2)
        return training is not None and scalar(training) != 0
    return is_op(node, *_RANDOM)


def open_choices(node: ir.Node) -> list[ir.Value]:
    """The outputs that may differ even for equal inputs. Each has an excuse of its own."""
    if is_random(node):
        return list(node.outputs)
    if is_op(node, "NonMaxSuppression", *QUANTISERS):
        return [node.outputs[0]]
    return [node.outputs[1]] if is_op(node, "TopK") else []


def deciding_tensors(model: ir.Model) -> list[str]:
    """What a graph must be told of another run, in order to decide as that one did."""
    values: list[ir.Value | None] = []
    for node in model.graph:
        if is_step(node):
            values += [value for value in node.inputs if value and is_float(value)]
        values += open_choices(node)
    return list(dict.fromkeys(v.name for v in values if v and v.name and v.producer()))


def is_fair_choice(
    node: ir.Node, computed: Array, observed: Array, given: Sequence[Array | None]
) -> bool:
    """Whether `observed` is as good an answer as `computed`. `given` are the node's inputs."""
    if computed.dtype != observed.dtype or computed.ndim != observed.ndim:
        return False
    if is_op(node, "NonMaxSuppression"):
        return _is_fair_suppression(node, observed, *given)
    if computed.shape != observed.shape:
        return False
    if is_op(node, "TopK"):
        return given[0] is not None and _picks_alike(
            given[0], computed, observed, attr(node, "axis", -1)
        )
    if is_op(node, *QUANTISERS):
        return _rounds_alike(computed, observed, given)
    return False


def _picks_alike(x: Array, computed: Array, observed: Array, axis: int) -> bool:
    """Equal elements may come in any order, but each only once."""
    if ((observed < 0) | (observed >= x.shape[axis])).any():
        return False
    is_distinct = np.diff(np.sort(observed, axis), axis=axis).all()
    picked = (np.take_along_axis(x, indices, axis) for indices in (computed, observed))
    return bool(is_distinct) and np.array_equal(next(picked), next(picked), equal_nan=True)


def _rounds_alike(computed: Array, observed: Array, given: Sequence[Array | None]) -> bool:
    """Scaling is rounded too, so an element midway between two levels may land on either."""
    gaps = np.abs(computed.astype(np.int64) - observed)
    match given:
        case [np.ndarray() as x, np.ndarray(size=1) as scale, *_]:
            is_midway = np.abs(x.astype(float) / scale.item() % 1 - 0.5) <= _RARELY
            return bool((gaps <= is_midway).all())
    is_rare = np.count_nonzero(gaps) <= max(_RARELY * gaps.size, 1)
    return bool(is_rare and gaps.max(initial=0) <= 1)


def _is_fair_suppression(
    node: ir.Node,
    chosen: Array,
    boxes: Array | None,
    scores: Array | None,
    *limits: Array | None,
) -> bool:
    """Replay it. Equal scores come in any order, and an overlap at the limit goes either way."""
    stated = [None if limit is None else limit.item() for limit in (*limits, None, None, None)]
    is_known = all(stated[i] is not None for i, value in enumerate(node.inputs[2:]) if value)
    if boxes is None or scores is None or not is_known or chosen.shape[1:] != (3,):
        return False
    groups = chosen[:, 0] * scores.shape[1] + chosen[:, 1]
    if (chosen < 0).any() or (chosen >= scores.shape).any() or (np.diff(groups) < 0).any():
        return False
    most, overlap, least = stated[0] or 0, stated[1] or 0, stated[2]
    if attr(node, "center_point_box", 0):
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = np.concatenate([centres - halves, centres + halves], -1)
    for group, (image, kind) in enumerate(np.ndindex(scores.shape[:2])):
        score, picks = scores[image, kind], chosen[groups == group, 2]
        allowed = score > (-np.inf if least is None else least)
        due = allowed.copy()
        for pick in picks:
            if not allowed[pick] or (score[due] > score[pick]).any():
                return False
            overlaps = _overlaps(boxes[image], pick)
            allowed &= overlaps <= overlap + _IOU_ROUNDING
            due &= (overlaps <= overlap - _IOU_ROUNDING) | (overlaps == 0)
            allowed[pick] = due[pick] = False
        if len(picks) > most or (len(picks) < most and due.any()):
            return False
    return True


def _overlaps(boxes: Array, pick: int) -> Array:
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(1)
    shared = (np.minimum(high, high[pick]) - np.maximum(low, low[pick])).clip(0).prod(1)
    union = areas + areas[pick] - shared
    overlaps: Array = np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)
    return overlaps
