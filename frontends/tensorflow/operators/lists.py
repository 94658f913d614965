"""TensorArrays that `tensor_lists` has made into tensors.

`sizes` is the shape of such a tensor, with -1 for what is not fixed. An element's free size may
stay 1 until the first element is written.
"""

from __future__ import annotations

from irconv.errors import UnsupportedError
from irconv.graph.expr import INT32, INT64, Expr, Ops, Size, larger
from irconv.passes.lowering.rules import NodeOps

from .indexing import with_length
from .table import TRANSLATIONS, result_type, translates

TRANSLATIONS.update(
    DenseTensorListFromTensor=lambda op, x, _: op.Identity(x),
    DenseTensorListGather=lambda op, x, indices, _: x.take(indices),
    DenseTensorListGetItem=lambda op, x, index, _: x.take(index),
    DenseTensorListLength=lambda op, x: op.const(x.shape[0], INT32),
    DenseTensorListResize=lambda op, x, count: with_length(op, x, 0, count.sizes()[0]),
    DenseTensorListStack=lambda op, x, _: op.Identity(x),
)


@translates("DenseTensorListReserve", "DenseEmptyTensorList")
def reserve(op: NodeOps, declared: Expr, count: Expr, *, sizes: list[int]) -> Expr:
    given = declared.sizes() if declared.rank else sizes[1:]
    element = [n if n >= 0 else larger(size, 1) for n, size in zip(sizes[1:], given, strict=True)]
    length = 0 if "Empty" in op.node.op_type else count.sizes()[0]
    return op.full([length, *element], 0, result_type(op))


def _shaped_for(op: Ops, x: Expr, items: Expr, sizes: list[int]) -> Expr:
    if min(sizes[1:], default=0) >= 0:
        return x
    element: list[Size] = [n if n >= 0 else items.shape[axis] for axis, n in enumerate(sizes)]
    return op.Expand(x, [1, *element[1:]])


@translates("DenseTensorListScatterIntoExistingList")
def scatter(op: Ops, x: Expr, items: Expr, indices: Expr, *, sizes: list[int]) -> Expr:
    """The list grows to hold them."""
    ends = op.concat([indices.cast(INT64) + 1, op.vector(x.shape[:1])], 0)
    x = with_length(op, _shaped_for(op, x, items, sizes), 0, op.ReduceMax(ends, keepdims=0))
    return op.ScatterND(x, indices.cast(INT64).unsqueeze(1), items)


@translates("DenseTensorListSetItem")
def set_item(
    op: Ops,
    x: Expr,
    index: Expr,
    item: Expr,
    *,
    sizes: list[int],
    resize_if_index_out_of_bounds: int = 0,
) -> Expr:
    items, indices = item.unsqueeze(0), index.cast(INT64).unsqueeze(0)
    if resize_if_index_out_of_bounds:
        return scatter(op, x, items, indices, sizes=sizes)
    return op.ScatterND(_shaped_for(op, x, items, sizes), indices.unsqueeze(1), items)


@translates("DenseTensorListPushBack")
def push_back(op: Ops, x: Expr, item: Expr, *, sizes: list[int]) -> Expr:
    items = item.unsqueeze(0)
    return op.concat([_shaped_for(op, x, items, sizes), items], 0)


@translates("DenseTensorListConcatV2")
def concatenate(op: Ops, x: Expr, *_: Expr, sizes: list[int]) -> list[Expr]:
    if len(sizes) < 2 or sizes[1] < 0:
        raise UnsupportedError("the elements of its TensorArray may differ in length")
    count, length, *others = x.shape
    return [x.reshape(count * length, *others), op.full([count], sizes[1], INT64)]
