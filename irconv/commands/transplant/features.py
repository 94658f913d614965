"""The order of the features that flattening an image gives."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from irconv.graph.dims import dims, is_static
from irconv.graph.families import ELEMENTWISE
from irconv.graph.read import Array, attr, is_op, is_stored, producer, required

_KEEPING = ("BatchNormalization", "LayerNormalization", "LpNormalization", *ELEMENTWISE)
_MAX_DEPTH = 64


def channels_last_order(features: int, channels: int) -> Array:
    return np.arange(features).reshape(channels, -1).T.ravel()


def feature_order(flat: ir.Value, *, channels_last: bool = False) -> Array | None:
    """For each feature, the place that flattening channels-first would give it. None if its own.

    With `channels_last`: were every image in this graph flattened in that order.
    """
    order = _order(flat, channels_last, _MAX_DEPTH)
    return None if order is None or (np.diff(order) == 1).all() else order


def _order(flat: ir.Value, channels_last: bool, depth: int) -> Array | None:
    sizes, node = dims(flat), flat.producer()
    if not sizes or len(sizes) != 2 or not isinstance(count := sizes[1], int):
        return None
    if node is None or not depth:
        return np.arange(count)
    sources = [value for value in node.inputs if value is not None and not is_stored(value)]
    if is_op(node, "Reshape", "Flatten"):
        return _flattened(required(node), count, channels_last)
    if is_op(node, "Concat") and attr(node, "axis") in (1, -1):
        parts: list[Array] = []
        for index in range(len(node.inputs)):
            if (part := _order(required(node, index), channels_last, depth - 1)) is None:
                return None
            parts.append(part + sum(map(len, parts)))
        return np.concatenate(parts)
    if is_op(node, *_KEEPING) or node.op_type == "SiLU":
        for source in sources:
            if (dims(source) or ())[1:] == (count,):
                return _order(source, channels_last, depth - 1)
    return np.arange(count)


def _flattened(image: ir.Value, count: int, channels_last: bool) -> Array:
    turn = producer(image, "Transpose")
    perm = attr(turn, "perm", [1]) if turn else [1]
    is_turned = turn is not None and perm[0] == 0
    sizes = (dims(required(turn) if turn and is_turned else image) or ())[1:]
    if not is_static(sizes) or len(sizes) < 2 or math.prod(sizes) != count:
        return np.arange(count)
    if channels_last:
        return channels_last_order(count, sizes[0])
    numbers = np.arange(count).reshape(1, *sizes)
    return (numbers.transpose(perm) if is_turned else numbers).ravel()
