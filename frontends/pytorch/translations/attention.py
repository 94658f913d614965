"""Attention. The exporters let a query that sees no key see all of them, or give it NaN."""

from __future__ import annotations

import math

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.build import Builder
from irconv.graph.dims import dims
from irconv.graph.read import producer, required
from irconv.graph.training import Training, training

from .table import Operand, aten, cast, known_rank, size, translates


@translates(aten.scaled_dot_product_attention.default)
def attention(
    b: Builder,
    query: ir.Value,
    key: ir.Value,
    value: ir.Value,
    mask: ir.Value | None,
    dropout_rate: Operand,
    is_causal: bool,
    scale: Operand | None,
    has_groups: bool,
) -> ir.Value:
    """A query that sees no key gives zeros, and no NaN arises on the way, for gradients' sake."""
    if dropout_rate != 0:
        raise UnsupportedError("attention drops values at random, even in eval mode")
    rate = 0.0
    if (mark := producer(value, "Identity")) and _is_plain_dropout(training(mark)):
        value, rate = required(mark), training(mark).rate

    def weighted(scores: ir.Value) -> ir.Value:
        weights = b.Softmax(scores, axis=-1)
        return b.MatMul(b.Dropout(weights, b.constant(rate)) if rate else weights, value)

    if has_groups:
        key, value = (_repeat_heads(b, x, query) for x in (key, value))
    if scale is None:
        scale = b.Reciprocal(b.Sqrt(b.Cast(size(b, query, -1), to=_precise_type(query))))
    *batch, length, width = range(known_rank(key))
    scaled = b.Mul(query, cast(b, scale, query.dtype))  # first, lest the product overflow
    scores = b.MatMul(scaled, b.Transpose(key, perm=[*batch, width, length]))
    if is_causal:
        scores = b.Add(scores, _causal_bias(b, query, key))
    if mask is None:
        return weighted(scores)
    if mask.dtype == ir.DataType.BOOL:
        visible, bias = mask, b.Where(mask, b.constant(0, query.dtype), -math.inf)
    else:
        bias = cast(b, mask, query.dtype)
        visible = b.Not(b.Equal(bias, -math.inf))
    sees_any = b.Cast(b.ReduceMax(b.Cast(visible, to=ir.DataType.INT32), [-1]), to=ir.DataType.BOOL)
    return b.Where(sees_any, weighted(b.Add(scores, b.Where(sees_any, bias, 0))), 0)


def _is_plain_dropout(marks: Training) -> bool:
    """As a mark on the values, that is the rate of the attention in training."""
    return marks.noise == "dropout" and not marks.shared_axes


def _precise_type(x: ir.Value) -> ir.DataType:
    return ir.DataType.DOUBLE if x.dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT


def _repeat_heads(b: Builder, x: ir.Value, query: ir.Value) -> ir.Value:
    """Each head of the keys serves a run of the query's."""
    own, wanted = dims(x), dims(query)
    if own and wanted and own[-3] == wanted[-3]:
        return x
    heads = size(b, query, -3)
    return b.Gather(x, b.Div(b.Range(0, heads, 1), b.Div(heads, size(b, x, -3))), axis=-3)


def _causal_bias(b: Builder, query: ir.Value, key: ir.Value) -> ir.Value:
    """Each query sees the first key, so the lowest number hides the others as well as -inf."""
    assert query.dtype is not None
    queries, keys = (b.Range(0, size(b, x, -2), 1) for x in (query, key))
    is_later = b.Greater(keys, b.Unsqueeze(queries, [1]))
    return b.Where(is_later, b.constant(query.dtype.min, query.dtype), 0)
