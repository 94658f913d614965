"""onnxruntime's ScatterND updates repeated indices from several threads, and loses updates."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import FAR, dims
from irconv.graph.read import attr, required
from irconv.runtime.sessions import has_data_race


def scatter_in_order(b: Builder, node: ir.Node) -> ir.Value | None:
    """Use ScatterElements, which runs in one thread, on a matrix with a row for each index.

    Before: ScatterND(x, indices, updates, reduction)
    After:  Reshape(ScatterElements(Reshape(x), rows, Reshape(updates), reduction))
    """
    if not has_data_race(node):
        return None
    x, indices, updates = (required(node, index) for index in range(3))
    shape, depth = b.Shape(x), b.Shape(indices, start=-1)
    indexed = b.Slice(shape, [0], depth)
    height = b.ReduceProd(indexed)
    width = b.ReduceProd(b.Concat(b.Slice(shape, depth, [FAR]), [1], axis=0))
    if (dims(indices) or ())[-1:] != (1,):
        # A lookup, unlike a sum of strides, takes negative indices and refuses those out of range.
        numbers = b.Range(0, b.Squeeze(height), 1)
        indices = b.GatherND(b.Reshape(numbers, indexed, allowzero=1), indices)
    rows = b.Reshape(indices, [-1, 1])
    updates_shape = b.Concat(b.Shape(rows, end=1), width, axis=0)
    matrix = b.ScatterElements(
        b.Reshape(x, b.Concat(height, width, axis=0), allowzero=1),
        b.Expand(rows, updates_shape),
        b.Reshape(updates, updates_shape, allowzero=1),
        reduction=attr(node, "reduction"),
    )
    y = b.Reshape(matrix, shape, allowzero=1)
    y.shape = node.outputs[0].shape
    return y
