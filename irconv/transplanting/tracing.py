"""Run a side's graph for any of its tensors, and measure one side's against the other's."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from irconv.graph.read import Array
from irconv.graph.runtime import open_session
from irconv.transplanting.features import feature_order
from irconv.verification.measure import Difference, difference

Tensors = dict[ir.Value, Array]


class Feed(NamedTuple):
    """One sample, as each side's graph takes it."""

    source: Sequence[Array]
    target: Sequence[Array]
    description: str


def trace(
    model: ir.Model, values: Iterable[ir.Value], feeds: Sequence[Sequence[Array]]
) -> list[Tensors]:
    graph = model.graph
    ports = list(graph.outputs)
    inner = [x for x in dict.fromkeys(values) if x not in ports and not x.is_graph_input()]
    graph.outputs.extend(inner)
    try:
        run = open_session(model)
    finally:
        for _ in inner:
            graph.outputs.pop()
    names = [*graph.inputs, *ports, *inner]
    return [dict(zip(names, [*feed, *run(feed)], strict=True)) for feed in feeds]


def distance(
    target: ir.Value, got: Tensors, source: ir.Value, want: Tensors, *, is_inner: bool
) -> Difference:
    """Axes of size 1 do not count, nor within the network the order of flattened features."""
    mine, theirs = want[source], got[target]
    if is_inner:
        mine, theirs = _in_order(source, mine), _in_order(target, theirs)
    if np.squeeze(mine).shape == np.squeeze(theirs).shape:
        theirs = theirs.reshape(mine.shape)
    if mine.dtype.kind == "f" and not np.isfinite(mine).any() and mine.size:
        return Difference(math.inf, "cannot be compared: the source gives only NaN or infinity")
    return difference(
        theirs.astype(mine.dtype) if theirs.dtype.kind == mine.dtype.kind else theirs, mine
    )


def _in_order(value: ir.Value, array: Array) -> Array:
    order = feature_order(value)
    return array if order is None else array.take(np.argsort(order), 1)
