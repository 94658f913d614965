"""NonMaxSuppression: a loop over images and classes, since TFLite's takes one of each."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from irconv.graph.expr import BOOL, FLOAT, INT32, INT64

from .. import words
from ..graph import Tensor
from ..words import concat, op, reshape, take, vector
from .control import loosened, repeat
from .elementwise import divide
from .reductions import reduced

_FLOATS = np.finfo(np.float32)


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    b, (images, classes, count) = boxes.b, words.sizes_of(scores)
    if center_point_box:
        centres, extents = (take(boxes, b.constant(pair), 2) for pair in ([0, 1], [2, 3]))
        boxes = concat([centres - extents * 0.5, centres + extents * 0.5], 2)
    limit = words.scalar(b, 0 if most is None else words.integers(most)[0])
    floor = b.constant(-np.inf, FLOAT) if least is None else reshape(least, ())
    # TFLite also suppresses an overlap that equals the threshold.
    threshold = b.constant(0, FLOAT) if overlap is None else reshape(overlap, ())
    threshold = threshold * float(1 + _FLOATS.eps) + float(_FLOATS.tiny)
    rows = words.reshape_to(scores, [images * classes, count])

    def step(turn: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        image, row = divide(turn, words.scalar(b, classes)), take(rows, turn)
        passing = reduced("SUM", b.elementwise("GREATER", row, floor).cast(INT32), [0], False)
        _, order = b.emit_many("TOPK_V2", [row, passing], [(None, [None]), (INT32, [None])])
        chosen = take(order, _survivors(take(take(boxes, image), order), limit, threshold))
        found = words.unsqueeze(chosen, 1) * b.constant([0, 0, 1])
        return [concat([state[0], found + vector(b, [image, turn - image * classes, 0])], 0)]

    spare_row = loosened(b.constant([[0, 0, 0]]), [None, 3])
    _, selected = repeat(b, images * classes, [spare_row], step)
    return b.emit("SLICE", selected, [1, 0], [-1, 3], shape=[None, 3]).cast(INT64)


def _survivors(boxes: Tensor, limit: Tensor, threshold: Tensor) -> Tensor:
    """The places of the boxes that are kept, of those that are given best first.

    Ranks stand in for the scores, so that the first of equal ones wins, as in ONNX. TFLite picks a
    box again and again unless it suppresses itself. One that does not overlaps no other either.
    """
    b, count = boxes.b, words.scalar(boxes.b, words.size_of(boxes, 0))
    y1, x1, y2, x2 = (take(boxes, b.constant(corner), 1) for corner in range(4))
    areas = b.elementwise("ABS", (y2 - y1) * (x2 - x1))
    tests = (
        ("GREATER", areas, 0),
        ("LESS", areas, float(_FLOATS.max) / 2),
        ("LESS_EQUAL", threshold, 1),
    )
    is_rival = functools.reduce(
        functools.partial(b.elementwise, "LOGICAL_AND"), (b.elementwise(*test) for test in tests)
    )
    ranks = words.where(is_rival, (count - words.arange(b, count)).cast(FLOAT), 0)
    room = words.smaller(words.larger(limit, 0), count)
    operands = [boxes, ranks, room, threshold, np.float32(0)]
    picks, picked = b.emit_many("NON_MAX_SUPPRESSION_V4", operands, [(INT32, [None]), (INT32, ())])
    votes = b.elementwise("LESS", words.arange(b, room), picked).cast(INT32)
    marks = b.emit("SCATTER_ND", words.unsqueeze(picks, 1), votes, vector(b, [count]), shape=[None])
    is_kept = words.where(is_rival, marks, 1).cast(BOOL)
    places = reshape(b.emit("WHERE", is_kept, shape=[None, 1], dtype=INT64), [None])
    return b.emit("STRIDED_SLICE", places, [0], vector(b, [room]), [1], shape=[None])
