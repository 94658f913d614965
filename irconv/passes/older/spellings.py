"""Basic operators, which `lowering` leaves alone, spelled out in those that opset 11 has."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import dims
from irconv.graph.edit import Replacement
from irconv.graph.read import attr, operand, required, scalar

_Spelling = Callable[[Builder, ir.Node, ir.Value], Replacement]
_SPELLINGS: dict[str, tuple[int, _Spelling]] = {}


def spell_out(b: Builder, node: ir.Node, version: int) -> Replacement:
    """None if the opset has the operator, or if there is no exact spelling."""
    since, spelling = _SPELLINGS.get(node.op_type, (0, None))
    return spelling(b, node, required(node)) if spelling and version < since else None


def _new_in(version: int, *op_types: str) -> Callable[[_Spelling], _Spelling]:
    def register(spelling: _Spelling) -> _Spelling:
        _SPELLINGS.update(dict.fromkeys(op_types, (version, spelling)))
        return spelling

    return register


@_new_in(12, "GreaterOrEqual", "LessOrEqual")
def _or_equal(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    strict = b.node(node.op_type.removesuffix("OrEqual"), *node.inputs).outputs[0]
    return b.Or(strict, b.Equal(*node.inputs))


@_new_in(12, "Min", "Max", "Clip")
def _integer_bounds(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    """They took only floats, and shape arithmetic uses them on integers."""
    if x.dtype not in (ir.DataType.INT32, ir.DataType.INT64):
        return None
    for index, bound in enumerate(node.inputs[1:]):
        is_lower = node.op_type == "Max" or (node.op_type == "Clip" and index == 0)
        if bound is not None:
            x = b.Where((b.Less if is_lower else b.Greater)(x, bound), bound, x)
    return x


@_new_in(14, "Trilu")
def _trilu(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    shape, offset = b.Shape(x), operand(node, 1)
    rows, columns = (b.Range(0, b.Gather(shape, axis), 1) for axis in (-2, -1))
    diagonal = b.Sub(columns, b.Unsqueeze(rows, [1]))
    beyond = b.Less if attr(node, "upper", 1) else b.Greater
    is_cleared = beyond(diagonal, 0 if offset is None else offset)
    if x.dtype == ir.DataType.BOOL:
        return b.And(b.Not(is_cleared), x)
    return b.Where(is_cleared, 0, x)


@_new_in(12, "Dropout")
def _dropout(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    is_training = operand(node, 2) is not None and scalar(operand(node, 2)) != 0
    return None if is_training or len(node.outputs) > 1 else b.Identity(x)


@_new_in(15, "Shape")
def _part_of_shape(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    start, end = attr(node, "start", 0), attr(node, "end")
    if not start and end is None:
        return None
    return b.Slice(b.Shape(x), [start], [np.iinfo(np.int64).max if end is None else end])


@_new_in(18, "Split")
def _split_evenly(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    """The last part may be shorter now, and a dynamic size does not say whether it will be."""
    axis, count, sizes = attr(node, "axis", 0), attr(node, "num_outputs"), dims(x)
    if count is None or (sizes and isinstance(sizes[axis], int)):
        return None
    part = b.Div(b.Add(b.Gather(b.Shape(x), [axis]), count - 1), count)
    bounds = [b.Mul(part, index) for index in range(count + 1)]
    return [b.Slice(x, start, end, [axis]) for start, end in itertools.pairwise(bounds)]


@_new_in(13, "Softmax", "LogSoftmax", "Hardmax")
def _softmax(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    """It used to work on all axes from `axis` on together."""
    axis, sizes = attr(node, "axis", -1), dims(x)
    if sizes is None or set(sizes[axis:][1:]) <= {1}:
        return None
    perm = list(range(len(sizes)))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    y = b.node(node.op_type, b.Transpose(x, perm=perm), axis=-1).outputs[0]
    return b.Transpose(y, perm=perm)
