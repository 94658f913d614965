"""Dense layers, matrix products and attention."""

from __future__ import annotations

import math

import onnx_ir as ir

from irconv.codegen.expr import Expr
from irconv.codegen.operands import Layer, Refusal, Tensor, without_filler
from irconv.graph.functions import ATTENTIONS
from irconv.graph.training import training

from ..words import SELF, F, are_learned, nn, op, torch


@op("Linear", "LinearWithBias")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Expr:
    bias = without_filler(bias, 0)
    if not are_learned(weight, bias):
        return F.linear(x, weight, bias=bias)
    units, features = weight.dims
    return Layer(
        nn.Linear(features, units, bias=None if bias else False), weight=weight, bias=bias
    )(x)


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Expr:
    return a @ b


@op("Einsum")
def einsum(*operands: Tensor, equation: str, out: Tensor) -> Expr:
    result = torch.einsum(equation, *operands)
    return result if out.is_float else result.to(operands[0].dtype)


@op("Det")
def determinant(x: Tensor) -> Expr:
    return torch.linalg.det(x)


@op(*ATTENTIONS)
def dot_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float,
    node: ir.Node,
) -> Expr:
    width = query.dims[-1]
    is_usual = isinstance(width, int) and math.isclose(scale**2 * width, 1, rel_tol=1e-6)
    return F.scaled_dot_product_attention(
        query,
        key,
        value,
        attn_mask=mask,
        dropout_p=rate * SELF.training if (rate := training(node).rate) else None,
        scale=None if is_usual else scale,
        enable_gqa=query.dims[1] != key.dims[1] or None,
    )


@op("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
) -> list[Expr]:
    if query.rank != 4:
        raise Refusal("the heads must have an axis of their own")
    if mask and (is_causal or mask.rank < 2 or mask.dims[-1] != key.dims[2]):
        raise Refusal("a mask must cover all keys, and stand alone")
    if mask and mask.data_type not in (ir.DataType.BOOL, query.data_type):
        raise Refusal("a mask must be boolean or of the query's type")
    result = F.scaled_dot_product_attention(
        query,
        key,
        value,
        attn_mask=mask,
        is_causal=bool(is_causal) or None,
        scale=scale,
        enable_gqa=query.dims[1] != key.dims[1] or None,
    )
    return [result]
