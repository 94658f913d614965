"""Operators that make tensors, or rearrange their elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from irconv.codegen.expr import Expr, binary
from irconv.codegen.operands import Integer, Tensor
from irconv.graph.contents import contents
from irconv.graph.dims import Dim, dims, is_anonymous, is_static

from ..words import (
    DataDependent,
    KerasLayer,
    NotFunctional,
    cast,
    helpers,
    last_as_negative,
    one_or_all,
    op,
    ops,
    run_time,
    sliced,
    type_name,
)

if TYPE_CHECKING:
    from ..writer import KerasWriter


@op("Shape")
def shape(
    x: Tensor, *, start: int = 0, end: int | None = None, out: Tensor, writer: KerasWriter
) -> Expr:
    return writer.to_tensor([*map(x.axis_size, range(x.rank)[start:end])], out.value)


@op("Size")
def size(x: Tensor) -> Expr:
    return ops.cast(ops.size(x), "int64")


@op("ConstantOfShape")
def constant_of_shape(sizes: Tensor, *, value: Any = None, out: Tensor) -> Expr:
    fill = 0 if value is None else value.flat[0]
    given, dtype = tuple(sizes.integers()), type_name(out.data_type)
    if fill in (0, 1):
        return NotFunctional((ops.ones if fill else ops.zeros)(given, dtype))
    return NotFunctional(
        ops.full(given, fill if isinstance(fill, np.number) else float(fill), dtype)
    )


@op("Range")
def arange(
    start: Tensor, limit: Tensor, delta: Tensor, *, out: Tensor, writer: KerasWriter
) -> Expr:
    first, last, step = start.number(), limit.number(), delta.number()
    if start.is_float or first is None or last is None or not isinstance(step, np.number | int):
        return DataDependent(run_time.steps(start, limit, delta))
    dtype = type_name(out.data_type)
    if (first, step) == (0, 1) and (
        holder := writer.holder_of((contents(limit.value) or [None])[0])
    ):
        return cast(helpers.positions_along(*holder), ir.DataType.INT32, out.data_type)
    if (first, step) == (0, 1) and writer.integers.is_natural(limit.integers()[0]):
        return NotFunctional(ops.arange(last, dtype=dtype))
    last = (run_time.larger if step > 0 else run_time.smaller)(last, first)
    return NotFunctional(ops.arange(first, last, step, dtype))


@op("Reshape")
def reshape(
    x: Tensor, sizes: Tensor, *, allowzero: int = 0, out: Tensor, writer: KerasWriter
) -> Expr:
    if (known := _known_reshape(x, out, writer)) is not None:
        return known
    target = list(sizes.integers())
    for axis, size in enumerate(target[: 0 if allowzero else x.rank]):
        if size == 0:
            target[axis] = x.axis_size(axis)
        elif not isinstance(size, int) and not _is_traced(out, axis):
            target[axis] = run_time.choose(binary(size, "==", 0), x.axis_size(axis), size)
    return ops.reshape(x, tuple(target))


def _is_traced(out: Tensor, axis: int) -> bool:
    """Whether inference has traced a computed size, which is then no 0 that copies another."""
    sizes = dims(out.value)
    return sizes is not None and not is_anonymous(sizes[axis])


@op("Flatten")
def flatten(x: Tensor, *, axis: int = 1, out: Tensor, writer: KerasWriter) -> Expr:
    if (known := _known_reshape(x, out, writer)) is not None:
        return known
    sizes = [x.axis_size(index) for index in range(x.rank)]
    rows, columns = (math.prod(part[1:], start=part[0]) for part in (sizes[:axis], sizes[axis:]))
    return ops.reshape(x, (rows, columns))


def _known_reshape(x: Tensor, out: Tensor, writer: KerasWriter) -> Expr | None:
    """A reshape that reads no size: one axis may be `-1`, and a layer also keeps the batch."""
    sizes = dims(out.value)
    if sizes is None:
        return None
    target = [size if isinstance(size, int) else -1 for size in sizes]
    if 0 in target and -1 in target:
        return None
    keeps_batch = x.rank > 1 and len(sizes) > 1 and x.dims[0] == sizes[0] and 0 not in target
    if writer.is_functional and keeps_batch and target[1:].count(-1) < 2:
        if len(target) == 2:
            return KerasLayer("Flatten")(x)
        return KerasLayer("Reshape", tuple(target[1:]))(x)
    return ops.reshape(x, tuple(target)) if target.count(-1) < 2 else None


@op("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None, writer: KerasWriter) -> Expr:
    if perm == [1, 0, 2] and x.value in writer.batch_major:
        return writer.batch_major[x.value]
    return ops.transpose(x) if perm is None else ops.transpose(x, tuple(perm))


@op("Squeeze")
def squeeze(x: Tensor, axes: Tensor | None = None, *, writer: KerasWriter) -> Expr:
    if axes is None and not is_static(dims(x.value)):
        return NotFunctional(ops.squeeze(x))
    chosen = axes.constant_ints() if axes else [i for i, n in enumerate(x.dims) if n == 1]
    # A Functional model squeezes only what it knows to be 1, and it infers less than the IR does.
    is_certain = not writer.is_functional or is_static(x.dims[1:])
    if not (is_certain and all(x.dims[axis] == 1 for axis in chosen)):
        return sliced(x, x.rank, {axis % x.rank: 0 for axis in chosen})
    return ops.squeeze(x, one_or_all(chosen)) if chosen else x


@op("Unsqueeze")
def unsqueeze(x: Tensor, axes: Tensor) -> Expr:
    chosen = axes.constant_ints()
    places = sorted(axis % (x.rank + len(chosen)) for axis in chosen)
    return ops.expand_dims(x, one_or_all(places)) if places else x


@op("Concat")
def concat(*inputs: Tensor, axis: int, node: ir.Node, writer: KerasWriter) -> Expr:
    axis = last_as_negative(axis, inputs[0].rank)
    parts = [x for x in inputs if x.dims[axis] != 0] or [inputs[0]]
    if len(parts) == 1:
        return parts[0]
    is_layer = writer.name_of(node) and axis and parts[0].rank > 1 and parts[0].is_float
    if writer.is_functional and is_layer and all(x.role is None for x in parts):
        return KerasLayer("Concatenate", axis=None if axis == -1 else axis)(parts)
    return ops.concatenate(parts, axis=axis)


@op("Split")
def split(
    x: Tensor,
    lengths: Tensor | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    node: ir.Node,
) -> Expr | list[Expr]:
    count, axis = len(node.outputs), axis % x.rank
    size = x.axis_size(axis)
    given = lengths.integers() if lengths else [(size + count - 1) // count] * count
    if count > 1 and isinstance(size, int) and size and given == [size / count] * count:
        return ops.split(x, count, axis=last_as_negative(axis, x.rank))
    cuts = [None, *itertools.accumulate(given[:-1]), None]
    return [sliced(x, x.rank, {axis: slice(*ends)}) for ends in itertools.pairwise(cuts)]


@op("Expand")
def expand(x: Tensor, sizes: Tensor, *, out: Tensor, writer: KerasWriter) -> Expr:
    if is_static(out.dims):
        return ops.broadcast_to(x, out.dims)
    added = out.rank - x.rank
    own: list[Dim] = [*[1] * added, *x.dims]
    repeats = [1 if a == b else b if a == 1 else "" for a, b in zip(own, out.dims, strict=True)]
    if is_static(repeats):
        return _tiled(x, repeats)
    holders = {axis: writer.holder_of(n) for axis, n in enumerate(repeats) if isinstance(n, str)}
    if all(holders.values()):
        fixed = [n if isinstance(n, int) else 1 for n in repeats]
        y = _tiled(x, fixed) if added or max(fixed) > 1 else x
        for axis, holder in holders.items():
            y = ops.take(y, helpers.zeros_along(*holder or ()), axis=axis)
        return y
    wanted = sizes.integers()
    target = [*[1] * (out.rank - len(wanted)), *wanted]
    for axis, (size, repeat) in enumerate(zip(target, repeats, strict=True)):
        if own[axis] != 1:
            old = x.axis_size(axis - added)
            is_kept = repeat == 1 or isinstance(old, int)
            target[axis] = old if is_kept else run_time.choose(binary(size, "==", 1), old, size)
    return NotFunctional(ops.broadcast_to(x, tuple(target)))


@op("Tile")
def tile(x: Tensor, repeats: Tensor) -> Expr:
    return _tiled(x, repeats.integers())


def _tiled(x: Tensor, repeats: Sequence[Integer]) -> Expr:
    wide = ir.DataType.INT32 if x.data_type == ir.DataType.UINT16 else x.data_type  # for TensorFlow
    return cast(ops.tile(cast(x, x.data_type, wide), tuple(repeats)), wide, x.data_type)
