"""How a reduced model's answers agree with the float ones, in the terms of its task."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from irconv.checking.subject import Sample, Subject, in_own_layout, is_float
from irconv.graph.dims import rank
from irconv.graph.images import image_orders
from irconv.graph.moves import origin
from irconv.graph.read import Array, attr, is_op
from irconv.passes.quantise.groups import find_groups, weight_place
from irconv.report import Agreement

_SHORTEST_EMBEDDING = 16


def agreements(
    reference: Subject, candidate: Subject, samples: Sequence[Sample], skipped: Collection[str]
) -> Iterator[Agreement]:
    """The top class suits probabilities and logits, and the cosine any other long vectors."""
    groups, images = find_groups(reference.model), image_orders(reference.model)
    dense = {
        x.nodes[-1] for x in groups if weight_place(x.head) and is_op(x.head, "Gemm", "MatMul")
    }
    sides = [side.run(samples) for side in (reference, candidate)]
    for port in reference.model.graph.outputs:
        name, maker = port.name or "", origin(port)
        if name in skipped or maker is None or not is_float(port) or not rank(port):
            continue
        is_softmax = is_op(maker, "Softmax", "LogSoftmax")
        axis = images[port][1] if port in images else -1
        axis = attr(maker, "axis", -1) if is_softmax and port.producer() is maker else axis
        rows = [[_rows(in_own_layout(port, x[name]), axis) for x in side] for side in sides]
        if len({x.shape[1] for side in rows for x in side}) != 1:
            continue
        x, y = map(np.concatenate, rows)
        if x.shape != y.shape or not len(x) or x.shape[1] < 2:
            continue
        is_logits = maker in dense and not is_op(maker, "Relu", "Clip")
        has_classes = is_softmax or is_logits or maker.op_type == "GlobalAveragePool"
        top_class = float(np.mean(x.argmax(1) == y.argmax(1))) if has_classes else None
        cosine = None if is_softmax or x.shape[1] < _SHORTEST_EMBEDDING else _cosine(x, y)
        if has_classes or cosine is not None:
            yield Agreement(name, len(x), top_class, cosine)


def _rows(x: Array, axis: int) -> Array:
    return np.moveaxis(x, axis, -1).reshape(x.size // max(x.shape[axis], 1), x.shape[axis])


def _cosine(x: Array, y: Array) -> float | None:
    """The mean over the rows that have a direction."""
    x, y = (np.nan_to_num(side.astype(float), posinf=0, neginf=0) for side in (x, y))
    lengths, others = np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1)
    cosines = (x * y).sum(1)[lengths > 0] / np.maximum(lengths * others, 1e-300)[lengths > 0]
    return float(cosines.mean()) if len(cosines) else None
