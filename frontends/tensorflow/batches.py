"""Find out which inputs share their batch. TensorFlow declares each free size as just `None`.

The first axes of a graph's nodes and of its edges differ, and must not be taken for each other.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from irconv.graph.dims import Dim, dims, is_anonymous, set_dims
from irconv.graph.families import ELEMENTWISE
from irconv.graph.inference import infer_shapes
from irconv.graph.read import attr, is_op


def name_batches(model: ir.Model) -> None:
    """Tie the inputs' free first axes that an operator lays side by side.

    They are called `batch` if that makes all of them one. onnxruntime relies on such a name.
    """
    while len(batches := _batches(model)) > 1:
        groups = ([size for size in batches if size in sizes] for sizes in _aligned_sizes(model))
        if not (tied := next((group for group in groups if len(group) > 1), None)):
            return
        _rename(model, tied, tied[0])
    if batches:
        _rename(model, batches, "batch")


def _batches(model: ir.Model) -> list[Dim]:
    firsts = (size for value in model.graph.inputs for size in (dims(value) or ())[:1])
    return list(dict.fromkeys(filter(is_anonymous, firsts)))


def _rename(model: ir.Model, old: list[Dim], new: Dim) -> None:
    for value in model.graph.inputs:
        if (sizes := dims(value)) and sizes[0] in old:
            set_dims(value, [new, *sizes[1:]])
    infer_shapes(model)


def _aligned_sizes(model: ir.Model) -> Iterator[set[Dim]]:
    for node in model.graph.all_nodes():
        if not is_op(node, *ELEMENTWISE, "Concat", "MatMul"):
            continue
        shapes = [dims(value) or () for value in node.inputs if value is not None]
        rank = max(map(len, shapes))
        unaligned = {"MatMul": (-1, -2), "Concat": (attr(node, "axis", 0) % (rank or 1) - rank,)}
        for axis in set(range(-rank, 0)).difference(unaligned.get(node.op_type, ())):
            yield {shape[axis] for shape in shapes if len(shape) >= -axis}
