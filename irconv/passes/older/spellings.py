"""Newer operators, spelled out in those that opset 11 has."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import dims, is_static, rank
from irconv.graph.edit import Replacement
from irconv.graph.read import attr, is_used, operand, required, scalar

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


@_new_in(12, "Celu")
def _celu(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    alpha = attr(node, "alpha", 1.0)
    return b.Mul(b.Elu(b.Div(x, alpha)), alpha) if alpha > 0 else None


@_new_in(14, "HardSwish")
def _hard_swish(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    return b.Mul(x, b.HardSigmoid(x, alpha=1 / 6, beta=0.5))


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


@_new_in(15, "CastLike")
def _cast_like(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    dtype = required(node, 1).dtype
    return None if dtype is None else b.Cast(x, to=dtype)


@_new_in(17, "LayerNormalization")
@_new_in(23, "RMSNormalization")
def _layer_norm(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    axis, count = attr(node, "axis", -1), rank(x)
    if (axis >= 0 and count is None) or any(map(is_used, node.outputs[1:])):
        return None
    axes = list(range(axis - (count or 0) if axis >= 0 else axis, 0))
    y = _standardised(b, node, x, axes, is_centred=node.op_type == "LayerNormalization")
    y = b.Mul(_cast(b, y, node.outputs[0].dtype), required(node, 1))
    return y if operand(node, 2) is None else b.Add(y, required(node, 2))


@_new_in(21, "GroupNormalization")  # that of opset 18 is deprecated
def _group_norm(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    if (sizes := dims(x)) is None:
        return None
    y = _standardised(b, node, b.Reshape(x, [0, attr(node, "num_groups"), -1]), [-1])
    y = b.Reshape(_cast(b, y, x.dtype), [0, *sizes[1:]] if is_static(sizes[1:]) else b.Shape(x))
    column = [-1] + [1] * (len(sizes) - 2)
    return b.Add(b.Mul(y, b.Reshape(node.inputs[1], column)), b.Reshape(node.inputs[2], column))


def _standardised(
    b: Builder, node: ir.Node, x: ir.Value, axes: list[int], *, is_centred: bool = True
) -> ir.Value:
    if x.dtype is not None and x.dtype.bitwidth < 32:
        x = b.Cast(x, to=ir.DataType.FLOAT)
    if is_centred:
        x = b.Sub(x, b.ReduceMean(x, axes))
    return b.Div(x, b.Sqrt(b.Add(b.ReduceMean(b.Mul(x, x), axes), attr(node, "epsilon", 1e-5))))


def _cast(b: Builder, x: ir.Value, dtype: ir.DataType | None) -> ir.Value:
    return x if dtype in (None, x.dtype) else b.Cast(x, to=dtype)


@_new_in(18, "Mish")
def _mish(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    return b.Mul(x, b.Tanh(b.Softplus(x)))


@_new_in(20, "Gelu")
def _gelu(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    if attr(node, "approximate", "none") == "tanh":
        inner = b.Add(x, b.Mul(b.Pow(x, b.constant(3, x.dtype)), 0.044715))
        gate = b.Tanh(b.Mul(inner, math.sqrt(2 / math.pi)))
    else:
        gate = b.Erf(b.Div(x, math.sqrt(2)))
    return b.Mul(b.Mul(x, b.Add(gate, 1)), 0.5)


@_new_in(24, "Swish")
def _swish(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    alpha = attr(node, "alpha", 1.0)
    return b.Mul(x, b.Sigmoid(x if alpha == 1 else b.Mul(x, alpha)))


@_new_in(12, "Dropout")
def _dropout(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    is_training = operand(node, 2) is not None and scalar(operand(node, 2)) != 0
    return None if is_training or any(map(is_used, node.outputs[1:])) else b.Identity(x)


@_new_in(15, "Shape")
def _part_of_shape(b: Builder, node: ir.Node, x: ir.Value) -> Replacement:
    start, end = attr(node, "start", 0), attr(node, "end")
    if not start and end is None:
        return None
    return b.Slice(b.Shape(x), [start], [np.iinfo(np.int64).max if end is None else end])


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
