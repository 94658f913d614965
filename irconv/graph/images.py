"""Find the images: the values whose channel axis a convolution, pool or resize fixes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import onnx_ir as ir

from irconv.graph.dims import dims, rank
from irconv.graph.families import ALONG_AXES, ELEMENTWISE, NORMS, SPATIAL
from irconv.graph.read import attr, is_op, is_stored, required

Order = tuple[int, ...]


def image_orders(model: ir.Model) -> dict[ir.Value, Order]:
    """For each image, the order of its axes that makes it channels-first.

    The knowledge spreads, nearest first, through Transposes and operators that keep the axes.
    """
    orders: dict[ir.Value, Order] = {}
    for node in model.graph.all_nodes():
        if is_spatial(node):
            count = rank(required(node)) or 0
            orders.update(dict.fromkeys([required(node), node.outputs[0]], tuple(range(count))))
    queue = deque(orders)
    while queue:
        value = queue.popleft()
        for other, order in _neighbours(value, orders[value]):
            if other not in orders and not is_stored(other) and rank(other) == len(order):
                orders[other] = order
                queue.append(other)
    return orders


def is_spatial(node: ir.Node) -> bool:
    """Whether a node treats its first input as a channels-first image of 1 to 3 dimensions."""
    if not is_op(node, *SPATIAL):
        return False
    source, target = dims(required(node)), dims(node.outputs[0])
    if source is None or target is None or not 3 <= len(source) <= 5:
        return False
    return node.op_type != "Resize" or source[:2] == target[:2]


def _neighbours(value: ir.Value, order: Order) -> Iterator[tuple[ir.Value, Order]]:
    maker = value.producer()
    for node in [maker, *value.consumers()] if maker else value.consumers():
        if is_op(node, "Transpose"):
            perm = attr(node, "perm") or list(reversed(range(len(order))))
            if node is maker:
                yield required(node), tuple(perm[axis] for axis in order)
            else:
                yield node.outputs[0], tuple(perm.index(axis) for axis in order)
        elif is_op(node, *ELEMENTWISE, "Concat") or node.op_type == "SiLU":
            yield from ((other, order) for other in (*node.inputs, *node.outputs) if other)
        elif is_op(node, *ALONG_AXES, *NORMS, "Gather") and value in (
            node.inputs[0],
            *node.outputs,
        ):
            yield from ((other, order) for other in (required(node), *node.outputs))
