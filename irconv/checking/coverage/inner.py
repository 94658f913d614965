"""Values to make up for inner tensors: for results of layers, and for what decides something."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.coverage.parts import is_weight, stored_behind
from irconv.checking.coverage.reach import Observed
from irconv.checking.decisions import is_step
from irconv.checking.subject import is_float
from irconv.graph.dataflow import data_inputs
from irconv.graph.functions import is_linear
from irconv.graph.read import Array, attr, is_op, operand, scalar

_WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"}
_NORMALISING = {"BatchNormalization", "GroupNormalization", "InstanceNormalization"}
_NORMALISING |= {"LayerNormalization", "RMSNormalization"}
_MASKING = 5e3
_WIDE = 8
_NEAR = 1e-3
"""A threshold is approached to this part of its size."""
_FEW, _CROWD = 48, 600


def continuous_and_unbounded(
    model: ir.Model, data: Sequence[ir.Value]
) -> tuple[set[str], set[str]]:
    """The tensors that take all values within some range, and those of them that take any value.

    `data` are the inputs that do. Two sound graphs may differ on values that a tensor never has,
    as a mask of 0.5 or a negative probability. So most segments begin at an unbounded tensor.
    """
    continuous, unbounded = set(data), set[ir.Value]()
    for node in model.graph:
        operands, result = list(data_inputs(node)), node.outputs[0]
        has_weight = any((x := stored_behind(value)) and is_weight(x) for value in operands)
        is_computed = not all(map(stored_behind, operands))
        if not is_float(result) or is_step(node) or not is_computed:
            continue
        if is_op(node, "Add", "Sub"):
            is_free = not unbounded.isdisjoint(operands) and continuous.issuperset(operands)
            is_free |= has_weight and not continuous.isdisjoint(operands)
        elif is_op(node, "Gather"):
            is_free = has_weight
        else:
            is_weighted = is_linear(node) or node.op_type in _WEIGHTED
            is_free = node.op_type in _NORMALISING or (is_weighted and has_weight)
        if is_free:
            unbounded.add(result)
        if is_free or not continuous.isdisjoint(operands):
            continuous.update(filter(is_float, node.outputs))
    return {x.name or "" for x in continuous}, {x.name or "" for x in unbounded}


def activations(seen: Observed, bends: Sequence[float], seed: int) -> list[Array]:
    """As large as on the samples, and then large enough to pass every bend.

    A tensor that was never negative stays so: it may be a sum of squares, with a root to follow.
    """
    sizes = [abs(x) for x in (seen.span.low, seen.span.high) if 0 < abs(x) < _MASKING]
    usual = max(sizes, default=1)
    wide = max(2 * usual, _WIDE, *(2 * abs(x) for x in bends if abs(x) < _MASKING))
    is_positive = seen.span.low >= 0 and seen.span.high > 0 and math.prod(seen.shape) > _WIDE
    rng = np.random.default_rng(seed)
    noise = [rng.random(seen.shape, np.float32) for _ in range(2)]
    return [
        size * (x if is_positive else 2 * x - 1)
        for size, x in zip((usual, wide), noise, strict=True)
    ]


def around(seen: Observed, threshold: float) -> list[Array]:
    """All on the side that the samples were on; one just past it; a few well past it.

    What passes a threshold is often listed, and work on that list grows with its length.
    """
    rng, count = np.random.default_rng(0), math.prod(seen.shape)
    side = 1 if seen.span.low + seen.span.high > 2 * threshold else -1
    size = abs(threshold) or 1
    distances = side * size * rng.uniform(2 * _NEAR, 0.9, (3, count))
    places = rng.permutation(count)[: min(_FEW, (count + 1) // 2)]
    distances[:2, places[:1]] = side * size * _NEAR * np.array([[1], [-1]])
    distances[2, places] *= -1
    return list((threshold + distances).reshape(3, *seen.shape))


def detections(node: ir.Node, boxes: Observed, scores: Observed) -> Iterator[tuple[Array, Array]]:
    """For a NonMaxSuppression: boxes and scores that test its overlap, its score and its count."""
    most, overlap, least = (scalar(operand(node, index)) for index in (2, 3, 4))
    images, classes, count = scores.shape
    floor = 0.0 if least is None or not math.isfinite(least) else least
    room = 1 - floor if 0 <= floor < 1 else abs(floor)
    extent = boxes.span.high if 0.5 < boxes.span.high < _MASKING else 1
    rng = np.random.default_rng(0)

    def scene(overlaps: Sequence[float], falling: Sequence[float]) -> tuple[Array, Array]:
        """Boxes in pairs, each in a cell of its own. The second is shifted for its overlap."""
        pair, is_second = np.divmod(np.arange(count), 2)
        side = math.ceil(math.sqrt(len(falling) / 2))
        wanted = np.resize(overlaps, count)[pair]
        corner = np.stack(np.divmod(pair % side**2, side), 1) + 0.05
        sizes = np.array([0.4, 0.3])
        corner[np.arange(count), pair % 2] += (
            is_second * sizes[pair % 2] * (1 - wanted) / (1 + wanted)
        )
        is_centred = attr(node, "center_point_box", 0)
        rows = [corner + sizes / 2, corner * 0 + sizes] if is_centred else [corner, corner + sizes]
        made = (
            np.zeros(boxes.shape),
            floor - (abs(floor) or 1) * rng.uniform(0.5, 0.9, scores.shape),
        )
        for image in range(images):
            places = rng.permutation(count)
            made[0][image, places] = np.concatenate(rows, 1) * extent / side
            for turn, kind in enumerate(dict.fromkeys([image % classes, classes - 1])):
                own = np.array(falling[:count]) + turn * room * _NEAR / 16
                made[1][image, kind, places[: len(own)]] = own
        return made

    def above(number: int) -> list[float]:
        return list(floor + room * np.linspace(0.95, 0.05, number))

    near = [overlap * (1 + 8 * _NEAR), overlap * (1 - 8 * _NEAR)] if overlap else []
    sweep = list(rng.permutation(np.linspace(0.07, 0.93, _FEW // 2)))
    yield scene([*near, *sweep], above(_FEW))
    margin = (abs(floor) or 1) * _NEAR
    yield scene([0], [floor + margin, floor - margin, floor + room / 2])
    yield scene([0], above(int(min(2 * (most or _CROWD), _CROWD))))
