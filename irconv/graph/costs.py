"""Count the multiply-adds of convolutions, matrix products, recurrent layers and attention."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from irconv.graph import functions
from irconv.graph.dims import Dim, dims, is_static, product, substitute
from irconv.graph.read import attr, operand


def multiply_adds(node: ir.Node, model: ir.Model) -> int | None:
    """With a free batch axis taken as 1. None if they depend on any other free size."""
    batches = {str(sizes[0]): 1 for value in model.graph.inputs if (sizes := dims(value))}
    try:
        count = substitute(product(_factors(node)), batches)
    except _UnknownRankError:
        return None
    return count if isinstance(count, int) else None


class _UnknownRankError(Exception):
    pass


def _sizes(value: ir.Value | None) -> Sequence[Dim]:
    if value is None or (sizes := dims(value)) is None:
        raise _UnknownRankError
    return sizes


def _factors(node: ir.Node) -> Sequence[Dim | None]:
    x, second, y = operand(node, 0), operand(node, 1), node.outputs[0]
    match "MatMul" if functions.is_linear(node) else node.op_type:
        case "Conv" | "ConvInteger" | "DeformConv":
            return [*_sizes(y), *_sizes(second)[1:]]
        case "QLinearConv":
            return [*_sizes(y), *_sizes(operand(node, 3))[1:]]
        case "ConvTranspose":
            return [*_sizes(x), *_sizes(second)[1:]]
        case "MatMul" | "MatMulInteger" | "QLinearMatMul" | "Gemm":
            return [*_sizes(y), _sizes(x)[0 if attr(node, "transA") else -1]]
        case "LSTM" | "GRU" | "RNN":
            widths = _sizes(second)[2], _sizes(operand(node, 2))[2]
            return [*_sizes(x)[:2], *_sizes(second)[:2], sum(widths) if is_static(widths) else None]
        case "Attention":
            return [2, *_sizes(x), _sizes(second)[-2]]
        case "Einsum":
            return _einsum_sizes(node)
    return [0]


def _einsum_sizes(node: ir.Node) -> Sequence[Dim | None]:
    terms = attr(node, "equation").replace(" ", "").partition("->")[0].split(",")
    if len(terms) < 2:
        return [0]
    if any("." in term for term in terms):
        return [None]
    sizes: dict[str, Dim] = {}
    for term, value in zip(terms, node.inputs, strict=True):
        sizes.update(zip(term, _sizes(value), strict=True))
    return list(sizes.values())
