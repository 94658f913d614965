"""Evaluate, lazily, the operators that only move a stored tensor's elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from irconv.graph.dims import dims, is_static, static_dims
from irconv.graph.read import Array, attr, ints, is_stored, operand, required, upstream_of
from irconv.graph.tensors import derived

MOVES = frozenset(
    {"Cast", "Concat", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze"}
    | {"Transpose", "Unsqueeze"}
)
_PLAIN_FLOATS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)
_EAGER_BYTES = 4096
_MOVE = "irconv.move"


class Move(NamedTuple):
    """How a tensor was made. `apply` takes arrays of any type, so that it can move others."""

    apply: Callable[..., Array]
    sources: Sequence[ir.TensorProtocol]


def recorded_move(tensor: ir.TensorProtocol) -> Move | None:
    move: Move | None = tensor.meta.get(_MOVE)
    return move


def with_move(tensor: ir.TensorProtocol, move: Move) -> ir.TensorProtocol:
    tensor.meta[_MOVE] = move
    return tensor


def moved_inputs(node: ir.Node) -> list[ir.Value]:
    """The inputs whose elements one of MOVES gives out; the others say where to."""
    return [required(node, i) for i in range(len(node.inputs) if node.op_type == "Concat" else 1)]


def origin(value: ir.Value) -> ir.Node | None:
    """The node that computed a tensor's elements, however they were arranged since."""
    return upstream_of(value, *MOVES - {"Concat", "Cast"}).producer()


def moved(node: ir.Node) -> list[ir.TensorProtocol] | None:
    """The outputs of a node whose inputs are all stored; None if it is no such operator."""
    if node.domain or node.op_type not in MOVES:
        return None
    if not all(value is None or is_stored(value) for value in node.inputs):
        return None
    sources = moved_inputs(node)
    results: list[ir.TensorProtocol] = []
    for index, output in enumerate(node.outputs):
        shape, dtype = dims(output), output.dtype
        if not is_static(shape) or dtype is None or dtype == ir.DataType.STRING:
            return None
        if node.op_type == "Cast" and not {dtype, sources[0].dtype} <= set(_PLAIN_FLOATS):
            return None
        move = Move(_move(node, index), [x.const_value for x in sources if x.const_value])
        tensor = derived(move.apply, *sources, shape=shape, dtype=dtype)
        is_small = tensor.nbytes <= _EAGER_BYTES
        results.append(
            with_move(ir.Tensor(tensor.numpy().copy(), dtype) if is_small else tensor, move)
        )
    return results


def _move(node: ir.Node, index: int) -> Callable[..., Array]:
    """A function that holds on to no node, since the graph changes before it runs."""
    axis, shapes = attr(node, "axis", 0), [static_dims(value) for value in node.outputs]
    match node.op_type:
        case "Transpose":
            return functools.partial(np.transpose, axes=attr(node, "perm"))
        case "Concat":
            return lambda *parts: np.concatenate(parts, axis)
        case "Split":
            cuts = np.cumsum([shape[axis] for shape in shapes[:-1]])
            return lambda x: np.split(x, cuts, axis)[index]
        case "Slice":
            where = slices(node, static_dims(required(node)))
            return lambda x: x[where]
    return lambda x: x.reshape(shapes[0])


def slices(node: ir.Node, sizes: Sequence[int]) -> tuple[slice, ...]:
    starts, ends = ints(operand(node, 1)) or [], ints(operand(node, 2)) or []
    axes = ints(operand(node, 3)) or range(len(starts))
    steps = ints(operand(node, 4)) or [1] * len(starts)
    where = [slice(None)] * len(sizes)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        where[axis] = slice(max(start, -sizes[axis]), end, step)
    return tuple(where)
