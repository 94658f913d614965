"""`chunk`, `split` and `unbind`, which PyTorch's exporter writes as sequences. These hide shapes.

Before: x -> SplitToSequence(8) -> SequenceAt(1)
After:  x -> Slice(8, 16)
"""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import rank
from irconv.graph.read import attr, ints, is_op, operand, producer, required


def piece(b: Builder, node: ir.Node) -> ir.Value | None:
    split = producer(required(node), "SplitToSequence") if is_op(node, "SequenceAt") else None
    if split is None or not (position := ints(operand(node, 1))) or (index := position[0]) < 0:
        return None
    x, axis, given = required(split), attr(split, "axis", 0), operand(split, 1)
    if given is None and not attr(split, "keepdims", 1):
        return b.Gather(x, index, axis=axis)
    if not (lengths := [1] if given is None else ints(given)):
        return None
    if given is None or not rank(given):
        lengths *= index + 1
    if index >= len(lengths):
        return None
    start = sum(lengths[:index])
    return b.Slice(x, [start], [start + lengths[index]], [axis])
