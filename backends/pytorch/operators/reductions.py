"""Operators that reduce, scan or sort along axes."""

from __future__ import annotations

import onnx_ir as ir

from irconv.codegen.arguments import extreme_of_nothing, unless
from irconv.codegen.expr import Expr
from irconv.codegen.operands import Refusal, Tensor
from irconv.codegen.statements import unpack
from irconv.graph.dims import dims

from ..words import F, helpers, op, torch


def _widens(x: Tensor) -> bool:
    """Whether PyTorch would sum this type as int64."""
    return not x.is_float and x.data_type != ir.DataType.INT64


@op("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2")
def reduce(
    x: Tensor,
    axes: Tensor | None = None,
    *,
    node: ir.Node,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Expr:
    chosen = axes.constant_ints() if axes else []
    if (not chosen and noop_with_empty_axes) or x.value.shape == ():
        return torch.abs(x) if node.op_type == "ReduceL2" else x
    if x.least_rank or not chosen or (node.op_type == "ReduceProd" and len(chosen) > 1):
        chosen = sorted({axis % x.rank for axis in chosen} or range(x.rank))
    dim = tuple(chosen) if len(chosen) > 1 else -1 if chosen == [x.least_rank - 1] else chosen[0]
    keepdim, dtype = bool(keepdims) or None, x.dtype if _widens(x) else None
    match node.op_type:
        case "ReduceSum":
            return x.sum(dim, keepdim=keepdim, dtype=dtype)
        case "ReduceMean" if x.is_float:
            return x.mean(dim, keepdim=keepdim)
        case "ReduceMean":
            return x.double().mean(dim, keepdim=keepdim).to(x.dtype)
        case "ReduceL2" if x.is_float:
            return torch.linalg.vector_norm(x, dim=dim, keepdim=keepdim)
        case "ReduceProd":
            result: Expr = x
            for axis in reversed(chosen):
                result = result.prod(axis, keepdim=keepdim, dtype=dtype)
            return result
        case "ReduceMax" | "ReduceMin" if 0 in (dims(x.value) or ()):
            # PyTorch has no extreme of nothing.
            empty = extreme_of_nothing(x.data_type, is_maximum=node.op_type == "ReduceMax")
            return torch.full_like(x.sum(dim, keepdim=keepdim), empty, dtype=x.dtype)
        case "ReduceMax" | "ReduceMin":
            return (x.amax if node.op_type == "ReduceMax" else x.amin)(dim, keepdim=keepdim)
    raise Refusal("it takes only floats")


@op("ArgMax", "ArgMin")
def arg_extreme(x: Tensor, *, node: ir.Node, axis: int = 0, keepdims: int = 1) -> Expr:
    return (x.argmax if node.op_type == "ArgMax" else x.argmin)(
        axis, keepdim=bool(keepdims) or None
    )


@op("Softmax")
def softmax(x: Tensor, *, axis: int = -1) -> Expr:
    return F.softmax(x, dim=axis)


@op("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int = -1) -> Expr:
    return F.log_softmax(x, dim=axis)


@op("CumSum", "CumProd")
def cumulate(
    x: Tensor, axis: Tensor, *, node: ir.Node, exclusive: int = 0, reverse: int = 0
) -> Expr:
    (dim,) = axis.integers()
    result = x.flip(dim) if reverse else x
    if exclusive:
        result = helpers.shift_in(result, dim, int(node.op_type == "CumProd"))
    method = result.cumsum if node.op_type == "CumSum" else result.cumprod
    result = method(dim, dtype=x.dtype if _widens(x) else None)
    return result.flip(dim) if reverse else result


@op("TopK")
def top_k(x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Expr:
    return helpers.top_k(x, *k.integers(), dim=axis, largest=unless(bool(largest), True))


@op("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Expr]:
    found = helpers.unique(x if axis is not None else x.flatten(), axis or 0, ordered=bool(sorted))
    return [*unpack(found, "values", "first", "inverse", "counts")]


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Expr:
    def plain(x: Tensor | None) -> object:
        return x and (x.item() if x.number() is None else x.number())

    return helpers.non_max_suppression(
        boxes,
        scores,
        limit=plain(limit) or 0,
        iou_threshold=plain(iou_threshold) or 0.0,
        score_threshold=plain(score_threshold),
        centred=bool(center_point_box) or None,
    )
