"""Attention layers, and the masks that they combine."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal

from irconv.graph.expr import Expr

from ..arguments import Count, Ints
from ..builder import LayerBuilder, Type, Value, dim_of, listed, rank_of
from ..table import UnknownError, layer
from .activations import masked_softmax, zeroes_hidden_rows
from .core import project


def _distances(b: LayerBuilder, query: Value, value: Value) -> Expr:
    """For each query and key, how many steps the key lies back."""
    rows, columns = (b.op.arange(b.op(x).shape[1]) for x in (query, value))
    return rows.unsqueeze(1) - columns


def _has_fused_attention(b: LayerBuilder) -> bool:
    return not b.is_older_than((3, 7), "how attention applies a mask")


def _projection(b: LayerBuilder, name: str, x: Value, heads: int, size: int, bias: bool) -> Expr:
    """To (batch, ..., heads, size)."""
    with b.part(name):
        kernel = b.weight("kernel", [dim_of(x, -1), heads, size])
        shift = b.weight("bias", [heads, size]) if bias else None
        return b.op(project(b, b.tensor(x, b.dtype), kernel, shift))


@layer(
    "MultiHeadAttention GroupedQueryAttention GroupQueryAttention",
    ignores="flash_attention query_shape key_shape value_shape output_shape",
    renames={"num_query_heads": "num_heads", "head_dim": "key_dim"},
)
def multi_head_attention(
    b: LayerBuilder,
    query: Value,
    value: Value,
    key: Value | None = None,
    *,
    query_mask: Value | None = None,
    value_mask: Value | None = None,
    key_mask: Value | None = None,
    attention_mask: Any = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    num_heads: Count,
    key_dim: Count,
    value_dim: Count | None = None,
    num_key_value_heads: Count | None = None,
    dropout: float = 0.0,
    use_bias: bool = True,
    use_gate: bool = False,
    attention_axes: Ints | None = None,
    sliding_window: int | None = None,
    softmax_robust_masking: bool = False,
) -> Any:
    if {rank_of(x) for x in (query, value, key or value)} != {3} or listed(attention_axes) not in (
        [None],
        [1],
        [-2],
    ):
        raise UnknownError("it attends along several axes")
    takes_masks_off = (
        b.current.kind == "MultiHeadAttention"
        and bool(query_mask or b.masks.keys() & {query, value, key})
        and not b.is_older_than((3, 8), "the masks of what attention has read")
    )
    if takes_masks_off or not query_mask:  # it then ignores the argument, too
        query_mask = b.masks.get(query)
    key_masks = [value_mask or b.masks.get(value), key_mask or (key and b.masks.get(key))]
    masks = [b.Unsqueeze(query_mask, [2])] if query_mask else []
    masks += [b.Unsqueeze(mask, [1]) for mask in key_masks if mask]
    if use_causal_mask:
        masks.append(b.GreaterOrEqual(_distances(b, query, value), 0))
    if sliding_window:
        masks.append(b.Less(b.Abs(_distances(b, query, value)), sliding_window))
    if attention_mask is not None:
        masks.append(b.tensor(attention_mask))

    shared_heads, value_dim = num_key_value_heads or num_heads, value_dim or key_dim
    q = _projection(b, "query", query, num_heads, key_dim, use_bias)
    k = _projection(b, "key", key or value, shared_heads, key_dim, use_bias)
    gate = _projection(b, "gate", query, num_heads, value_dim, use_bias) if use_gate else None
    v = _projection(b, "value", value, shared_heads, value_dim, use_bias)
    if shared_heads != num_heads:
        owners = [head * shared_heads // num_heads for head in range(num_heads)]
        k, v = k.take(owners, 2), v.take(owners, 2)

    scores = b.MatMul(b.op.Mul(q, key_dim**-0.5).move_axis(2, 1), k.move_axis(1, 3))
    if masks:
        mask = functools.reduce(b.And, (b.tensor(each, Type.BOOL) for each in masks))
        mask = b.Unsqueeze(mask, [1]) if rank_of(mask) == 3 else mask
        # The fused way and that of the Softmax layer differ for a query that may see nothing.
        is_fused = not (dropout or return_attention_scores) and _has_fused_attention(b)
        zeroes = not is_fused and zeroes_hidden_rows(b)
        replaces = is_fused or zeroes or softmax_robust_masking
        shares = masked_softmax(b, scores, mask, -1, zeroes=zeroes, replaces=replaces)
    else:
        shares = b.Softmax(scores, axis=-1)
    y = b.op.MatMul(b.dropped(shares, dropout), v.move_axis(2, 1)).move_axis(1, 2).value
    y = y if gate is None else b.Mul(y, b.Sigmoid(gate))
    with b.part("attention_output"):
        kernel = b.weight("kernel", None)
        y = project(b, y, kernel, b.weight("bias", None) if use_bias else None, axes=2)
    if query_mask:
        b.masks[y] = query_mask
    if takes_masks_off:
        for x in query, value, key or value:  # later readers of these see no mask
            b.masks.pop(x, None)
    return [y, shares] if return_attention_scores else y


@layer("Attention AdditiveAttention", renames={"causal": "use_causal_mask"})
def attention(
    b: LayerBuilder,
    inputs: Sequence[Value],
    mask: Sequence[Value | None] | None = None,
    *,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    use_scale: bool = False,
    dropout: float = 0.0,
    score_mode: Literal["dot", "concat"] = "dot",
) -> Any:
    if len(inputs) not in (2, 3) or set(map(rank_of, inputs)) != {3} or len(mask or inputs) < 2:
        raise UnknownError("it needs a query, a value and perhaps a key, of three axes each")
    query, value, key = [*inputs, inputs[1]][:3]
    query_mask, value_mask = (mask if mask and any(mask) else list(map(b.masks.get, inputs)))[:2]
    scale = b.weight("scale", None) if use_scale else None

    def scaled(x: Value) -> Value:
        return b.Mul(x, scale) if scale else x

    def pairs() -> Value:
        return b.Add(b.Unsqueeze(query, [2]), b.Unsqueeze(key, [1]))

    if b.current.kind == "AdditiveAttention":
        scores = b.ReduceSum(scaled(b.Tanh(pairs())), [-1], keepdims=0)
    elif score_mode == "concat":
        scores = b.ReduceSum(b.Tanh(scaled(pairs())), [-1], keepdims=0)
        scores = b.Mul(scores, b.weight("concat_score_weight", []))
    else:
        scores = scaled(b.MatMul(query, b.op(key).move_axis(1, 2)))
    masks = [b.Unsqueeze(b.tensor(value_mask, Type.BOOL), [1])] if value_mask else []
    if use_causal_mask:
        masks.append(b.GreaterOrEqual(_distances(b, query, value), 0))
    if masks:
        visible = functools.reduce(b.And, masks)
        zeroes = not b.is_older_than((3, 16), "the attention of a query that may see nothing")
        shares = masked_softmax(b, scores, visible, -1, zeroes=zeroes, replaces=zeroes)
    else:
        shares = b.Softmax(scores, axis=-1)
    y = b.MatMul(b.dropped(shares, dropout), value)
    if query_mask:
        y = b.Where(b.Unsqueeze(b.tensor(query_mask, Type.BOOL), [2]), y, 0)
    if query_mask and b.passes_masks_of_lists():
        b.masks[y] = query_mask
    return [y, shares] if return_attention_scores else y
