"""Slices, lookups and scatters."""

from __future__ import annotations

import onnx_ir as ir

from irconv.codegen.arguments import unless
from irconv.codegen.expr import Expr
from irconv.codegen.operands import Integer, Layer, Refusal, Tensor
from irconv.graph.dims import FAR
from irconv.graph.metadata import NATURAL_INDICES
from irconv.graph.read import array, producer, scalar, upstream_of
from irconv.graph.training import training

from ..words import F, are_learned, helpers, nn, op, torch

_ALL = slice(None)
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def _along(x: Expr, rank: int | None, index: dict[int, object]) -> Expr:
    """`x[:, :, i]` or `x[..., i]`, whichever is shorter."""
    if rank is None and min(index) < 0:
        return x[(..., *(index.get(axis, _ALL) for axis in range(min(index), 0)))]
    if rank is not None:
        index = {axis % rank: item for axis, item in index.items()}
        if min(index) > 2 and max(index) == rank - 1:
            return x[(..., *(index.get(axis, _ALL) for axis in range(min(index), rank)))]
    return x[tuple(index.get(axis, _ALL) for axis in range(max(index) + 1))]


@op("Slice")
def strided_slice(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Expr:
    firsts = starts.integers()
    named = axes.constant_ints() if axes else range(len(firsts))
    strides = steps.constant_ints() if steps else [1] * len(firsts)
    index: dict[int, object] = {}
    flipped = []
    for axis, start, end, step in zip(named, firsts, ends.integers(), strides, strict=True):
        if step < 0:  # PyTorch cannot step backwards, so the axis is mirrored
            if isinstance(start, int) and isinstance(size := x.dims[axis], int):
                start = max(start, -size)
            flipped.append(axis)
            start, end, step = -1 - start, -1 - end, -step
        if (bounds := _bounds(start, end, step, x.dims[axis])) != _ALL:
            index[axis] = bounds
    result = x.flip(*flipped) if flipped else x
    return _along(result, x.rank, index) if index else result


def _bounds(start: Integer, end: Integer, step: int, size: object) -> slice:
    length = size if isinstance(size, int) else FAR
    from_start = isinstance(start, int) and (start == 0 or start <= -length)
    to_end = isinstance(end, int) and end >= length
    return slice(None if from_start else start, None if to_end else end, unless(min(step, FAR), 1))


@op("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0, node: ir.Node) -> Expr:
    rank = None if x.value.shape is None else x.rank
    if indices.value.shape == () and training(node).padding_index is None:
        number = indices.number()
        return _along(x, rank, {axis: indices if number is None else number})
    padding, is_lookup = training(node).padding_index, NATURAL_INDICES in node.metadata_props
    if rank == 2 and axis % 2 == 0 and (are_learned(x) or padding is not None):
        rows = indices if is_lookup else _positions(x, indices, 0)
        if not are_learned(x):
            return F.embedding(rows, x, padding)
        return Layer(nn.Embedding(*x.dims, padding_idx=padding), weight=x)(rows)
    is_short = indices.role and indices.rank == 1 and 0 < indices.fixed_size(0) <= 8
    return _along(x, rank, {axis: indices.constant_ints() if is_short else indices})


def _is_natural(value: ir.Value) -> bool:
    """Whether indices are known not to count from the end."""
    value = upstream_of(value, "Slice", "Reshape", "Unsqueeze", "Squeeze", "Expand", "Cast")
    if node := producer(value, "Range"):
        return scalar(node.inputs[0]) == 0 and scalar(node.inputs[2]) == 1
    elements = array(value)
    return bool(
        producer(value, "ArgMax", "ArgMin") or (elements is not None and (elements >= 0).all())
    )


def _positions(x: Tensor, indices: Tensor, axis: int) -> Expr:
    wide = indices if indices.data_type == ir.DataType.INT64 else indices.long()
    return wide if _is_natural(indices.value) else helpers.from_start(wide, x.axis_size(axis))


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Expr:
    return x.gather(axis, _positions(x, indices, axis))


@op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Expr:
    return helpers.gather_nd(x, indices, batch_dims) if batch_dims else x[indices.unbind(-1)]


def _reduction(name: str) -> str | None:
    if name != "none" and name not in _REDUCTIONS:
        raise Refusal(f"reduction={name} is not supported")
    return _REDUCTIONS.get(name)


@op("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Expr:
    arguments = axis, _positions(x, indices, axis), updates
    method = _reduction(reduction)
    return x.scatter_reduce(*arguments, method) if method else x.scatter(*arguments)


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Expr:
    if (method := _reduction(reduction)) in (None, "sum"):
        return x.index_put(indices.unbind(-1), updates, accumulate=bool(method) or None)
    return helpers.scatter_nd(x, indices, updates, method)


@op("NonZero")
def non_zero(x: Tensor) -> Expr:
    return torch.nonzero(x if x.value.shape != () else x[None]).T
