"""Operators that arrange and pick elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError
from irconv.graph.expr import END, INT32, INT64, Expr, Ops, Size, product, unrolled
from irconv.graph.read import Array

from ...tensorflow.operators import indexing, scattering
from ...tensorflow.operators.elementwise import select
from ..table import Weight, fixed, operator

_REFLECT = 0

operator("SHAPE")(lambda op, x: op.Shape(x))
operator("RANK")(lambda op, x: op.const(x.rank, INT32))
operator("ZEROS_LIKE")(lambda op, x: op.full(x.shape, 0, x.dtype))
operator("FILL")(lambda op, shape, value: op.Expand(value, shape.sizes()))
operator("BROADCAST_TO", moves=True)(lambda op, x, shape: op.Expand(x, shape.sizes()))
operator("EXPAND_DIMS", moves=True)(lambda op, x, axis: x.unsqueeze(*fixed(axis)))
operator("REVERSE_V2", moves=True)(lambda op, x, axes: x.flip(*fixed(axes)))
operator("TILE", moves=True)(lambda op, x, repeats: op.Tile(x, repeats.sizes()))
operator("RANGE")(lambda op, *bounds: op.Range(*(x.reshape() if x.rank else x for x in bounds)))
operator("WHERE")(lambda op, condition: op.NonZero(condition).transpose(1, 0))
operator("GATHER_ND", moves=True)(lambda op, x, indices: op.GatherND(x, indices.cast(INT64)))
operator("MATRIX_SET_DIAG")(indexing.set_diagonal)
operator("ONE_HOT")(indexing.one_hot)
operator("SCATTER_ND")(scattering.scatter_nd)


@operator("RESHAPE", moves=True)
def reshape(op: Ops, x: Expr, shape: Expr | None = None, *, new_shape: Array | None = None) -> Expr:
    if shape is not None and shape.rank == 1 and shape.dtype == INT32:
        sizes = shape.sizes()
    else:  # in which [0] stands for a scalar
        sizes = [] if new_shape is None or new_shape.tolist() == [0] else new_shape.tolist()
    y = x.reshape(*sizes)
    if all(isinstance(n, int) for n in x.dims + y.dims) and product(x.shape) != product(y.shape):
        raise InputError(f"it cannot make {list(y.dims)} of {list(x.dims)}")
    return y


@operator("SQUEEZE", moves=True)
def squeeze(op: Ops, x: Expr, *, squeeze_dims: Array | None = None) -> Expr:
    if squeeze_dims is None or not len(squeeze_dims):
        return op.Squeeze(x)
    return x.squeeze(*sorted({axis % x.rank for axis in squeeze_dims.tolist()}))


@operator("TRANSPOSE", moves=True)
def transpose(op: Ops, x: Expr, perm: Expr) -> Expr:
    order = [axis % x.rank for axis in fixed(perm)]
    if sorted(order) != list(range(x.rank)):
        raise InputError(f"{order} is no order of its axes")
    return x.transpose(*order)


@operator("CONCATENATION", weights=dict.fromkeys((0, 1), Weight("weight", is_certain=False)))
def concatenate(op: Ops, *parts: Expr, axis: int = 0) -> Expr:
    return op.concat(parts, axis)


@operator("PACK")
def pack(op: Ops, *parts: Expr, axis: int = 0) -> Expr:
    return op.stack(parts, axis)


@operator("UNPACK", moves=True)
def unpack(op: Ops, x: Expr, *, num: int, axis: int) -> list[Expr]:
    return [part.squeeze(axis) for part in x.split(len(unrolled(num)), axis)]


@operator("SPLIT")
def split(op: Ops, axis: Expr, x: Expr, *, num_splits: int) -> list[Expr]:
    return x.split(len(unrolled(num_splits)), *fixed(axis))


@operator("SPLIT_V", moves=True)
def split_unevenly(op: Ops, x: Expr, lengths: Expr, axis: Expr, *, num_splits: int) -> list[Expr]:
    (along,), sizes = fixed(axis), lengths.sizes()
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[along] - sum(sizes, 1)
    return op.emit("Split", x, sizes, axis=along, outputs=len(unrolled(num_splits)))


@operator("SLICE", moves=True)
def slice_(op: Ops, x: Expr, begin: Expr, size: Expr) -> Expr:
    def end(start: Size, length: Size) -> Size:
        if isinstance(length, int):
            return END if length == -1 else start + length
        return op.Where(op.Equal(length, -1), END, length + start)

    pairs = zip(begin.sizes(), size.sizes(), strict=True)
    return _sliced(x, [(axis, a, end(a, n), 1) for axis, (a, n) in enumerate(pairs)])


def _sliced(x: Expr, cuts: Sequence[tuple[int, Size, Size, int]]) -> Expr:
    """Each cut is an axis, a start, an end and a step."""
    cuts = [cut for cut in cuts if cut[1:] not in ((0, END, 1), (0, x.dims[cut[0]], 1))]
    if not cuts:
        return x
    axes, starts, ends, steps = zip(*cuts, strict=True)
    return x.op.Slice(x, starts, ends, axes, None if set(steps) == {1} else steps)


@operator("STRIDED_SLICE", moves=True)
def strided_slice(
    op: Ops,
    x: Expr,
    begin: Expr,
    end: Expr,
    strides: Expr,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Expr:
    """As `x[...]` in Python. Each mask has a bit for each item between the brackets."""
    items = list(zip(begin.sizes(), end.sizes(), fixed(strides), strict=True))
    taking = sum(not (ellipsis_mask | new_axis_mask) >> n & 1 for n in range(len(items)))
    picks: list[tuple[int, Size]] = []
    added: list[int] = []
    cuts, axis = [], 0
    for n, (start, stop, step) in enumerate(items):
        if ellipsis_mask >> n & 1:
            axis += x.rank - taking
            continue
        if new_axis_mask >> n & 1:
            added.append(axis - len(picks) + len(added))
            continue
        start = (0 if step > 0 else -1) if begin_mask >> n & 1 else start
        if shrink_axis_mask >> n & 1:
            picks.append((axis, start))
        else:
            stop = start + stop if offset else stop
            cuts.append(
                (axis, start, (END if step > 0 else -END) if end_mask >> n & 1 else stop, step)
            )
        axis += 1
    x = _sliced(x, cuts)
    for axis, index in reversed(picks):
        x = x.take(index, axis)
    return x.unsqueeze(*added)


@operator("GATHER", moves=True, weights={0: Weight("weight", is_certain=False)})
def gather(op: Ops, x: Expr, indices: Expr, *, axis: int = 0, batch_dims: int = 0) -> Expr:
    indices = indices if indices.dtype == INT32 else indices.cast(INT64)
    batches = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    if not batches:
        return x.take(indices, axis)
    axis %= x.rank
    y = op.GatherND(
        x.move_axis(axis, batches), indices.cast(INT64).unsqueeze(-1), batch_dims=batches
    )
    passed = range(indices.rank, indices.rank + axis - batches)
    picked, rest = range(batches, indices.rank), range(passed.stop, y.rank)
    return y.transpose(*range(batches), *passed, *picked, *rest)


def _margins(paddings: Expr) -> list[Size]:
    """From a row for each axis to ONNX's order."""
    return paddings.transpose(1, 0).reshape(2 * paddings.fixed_size(0)).sizes()


@operator("PAD PADV2")
def pad(op: Ops, x: Expr, paddings: Expr, value: Expr | None = None) -> Expr:
    return op.Pad(x, _margins(paddings), value.reshape() if value is not None else None)


@operator("MIRROR_PAD")
def mirror_pad(op: Ops, x: Expr, paddings: Expr, *, mode: int = _REFLECT) -> Expr:
    margins = _margins(paddings)
    if mode == _REFLECT:
        return op.Pad(x, margins, mode="reflect")
    for axis, size in enumerate(x.shape):
        if (before := margins[axis]) != 0 or margins[x.rank + axis] != 0:
            places = op.arange(before + size + margins[x.rank + axis]) - before
            x = x.take(op.Min(op.Max(places, -1 - places), 2 * size - 1 - places), axis)
    return x


@operator("SPACE_TO_BATCH_ND")
def space_to_batch(op: Ops, x: Expr, block_shape: Expr, paddings: Expr) -> Expr:
    blocks, margins = fixed(block_shape), _margins(paddings)
    count = len(blocks)
    x = op.Pad(x, [0, *margins[:count], 0, 0, *margins[count:], 0])
    batch, *sizes, channels = x.shape
    small = [size // block for size, block in zip(sizes, blocks, strict=True)]
    x = x.reshape(batch, *(n for pair in zip(small, blocks, strict=True) for n in pair), channels)
    x = x.transpose(*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    return x.reshape(batch * product(blocks), *small, channels)


@operator("BATCH_TO_SPACE_ND")
def batch_to_space(op: Ops, x: Expr, block_shape: Expr, crops: Expr) -> Expr:
    blocks, margins = fixed(block_shape), _margins(crops)
    count, (_, *small, channels) = len(blocks), x.shape
    sizes = [size * block for size, block in zip(small, blocks, strict=True)]
    x = x.reshape(*blocks, -1, *small, channels)
    x = x.transpose(count, *(n for a in range(count) for n in (count + 1 + a, a)), 2 * count + 1)
    cuts = [(a + 1, margins[a], sizes[a] - margins[count + a], 1) for a in range(count)]
    return _sliced(x.reshape(-1, *sizes, channels), cuts)


@operator("REVERSE_SEQUENCE")
def reverse_sequence(op: Ops, x: Expr, lengths: Expr, *, seq_dim: int, batch_dim: int) -> Expr:
    order = [batch_dim, seq_dim, *(n for n in range(x.rank) if n not in (batch_dim, seq_dim))]
    y = op.ReverseSequence(x.transpose(*order), lengths.cast(INT64), batch_axis=0, time_axis=1)
    return y.transpose(*np.argsort(order).tolist())


@operator("BROADCAST_ARGS")
def broadcast_shapes(op: Ops, first: Expr, second: Expr) -> Expr:
    count = max(first.fixed_size(0), second.fixed_size(0))
    a, b = (op.vector([1] * (count - x.fixed_size(0)) + x.sizes()) for x in (first, second))
    return op.Where(op.Equal(a, 1), b, a)


@operator("MATRIX_DIAG")
def diagonal_matrix(op: Ops, x: Expr) -> Expr:
    places = op.arange(x.shape[-1])
    return select(op, op.Equal(places.unsqueeze(1), places), x.unsqueeze(-1), op.const(0, x.dtype))


@operator("SPARSE_TO_DENSE")
def sparse_to_dense(op: Ops, indices: Expr, shape: Expr, values: Expr, default: Expr) -> Expr:
    rows = indices.cast(INT64) if indices.rank == 2 else indices.cast(INT64).reshape(-1, 1)
    return op.ScatterND(op.Expand(default, shape.sizes()), rows, op.Expand(values, rows.shape[:1]))


@operator("DYNAMIC_UPDATE_SLICE")
def update_slice(op: Ops, x: Expr, update: Expr, starts: Expr) -> Expr:
    """A start is moved so that the update lies inside."""
    inside = op.const(True, ir.DataType.BOOL)
    for axis, (start, length) in enumerate(zip(starts.sizes(), update.shape, strict=True)):
        if update.dims[axis] != x.dims[axis]:
            size = x.shape[axis]
            places = op.arange(size) - op.Max(op.Min(op.const(start, INT64), size - length), 0)
            inside = inside & ((places >= 0) & (places < length)).along(axis, x.rank)
            update = update.take(op.Min(op.Max(places, 0), length - 1), axis)
    return select(op, inside, update, x)
