"""onnxruntime's attention operators. Heads are split as (batch, heads, length, width)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from irconv.errors import UnsupportedError
from irconv.graph.expr import INT64, Expr, Ops, Size, larger
from irconv.passes.lowering.rules import Outputs

from .table import MICROSOFT, operator, plus


def _split_heads(x: Expr, count: int) -> Expr:
    width = x.dims[-1]
    size = width // count if isinstance(width, int) else -1
    return x.op.Reshape(x, [0, 0, count, size]).transpose(0, 2, 1, 3)


def _join_heads(x: Expr) -> Expr:
    return x.op.Reshape(x.transpose(0, 2, 1, 3), [0, 0, x.fixed_size(1) * x.shape[3]])


def _parts(x: Expr, sizes: Sequence[int]) -> list[Expr]:
    edges = itertools.accumulate(sizes, initial=0)
    return [x.slice(-1, start, end) for start, end in itertools.pairwise(edges)]


def _scores(q: Expr, k: Expr, scale: float) -> Expr:
    return (q @ k.transpose(0, 1, 3, 2)) * (scale or q.fixed_size(3) ** -0.5)


def _after(past: Expr | None, x: Expr) -> Expr:
    return x if past is None else x.op.concat([past, x], 2)


def _visible(mask: Expr, batch: Size, keys: Size) -> Expr:
    """A mask has a flag for each key; or each row's end, and then perhaps each row's start."""
    op = mask.op
    if mask.rank > 3:
        raise UnsupportedError(f"a mask of {mask.rank} axes is not supported")
    if mask.rank > 1:
        return (mask > 0).unsqueeze(*range(1, 5 - mask.rank))
    bounds = op.concat([mask, mask * 0], 0).cast(INT64).unsqueeze(1, 2, 3)
    ends, starts = bounds.slice(0, 0, batch), bounds.slice(0, batch, 2 * batch)
    return (op.arange(keys) < ends) & (op.arange(keys) >= starts)


def _attend(
    q: Expr,
    k: Expr,
    v: Expr,
    mask: Expr | None,
    bias: Expr | None,
    past: Expr | None,
    *,
    scale: float = 0,
    mask_filter_value: float = -10000,
    unidirectional: int = 0,
) -> Expr:
    op, lowest, penalty = q.op, float(q.dtype.min), None
    zero = op.const(0, q.dtype)
    if mask is not None:
        visible = _visible(mask, q.shape[0], k.shape[2])
        penalty = op.Where(visible, zero, max(mask_filter_value, lowest))
    if unidirectional:
        places = op.arange(q.shape[2]).unsqueeze(1) + (0 if past is None else past.shape[2])
        is_earlier = op.arange(k.shape[2]) <= places
        penalty = op.Where(is_earlier, zero if penalty is None else penalty, lowest)
    penalty = bias if penalty is None else plus(penalty, bias)
    return _join_heads(op.Softmax(plus(_scores(q, k, scale), penalty), axis=-1) @ v)


def self_attention(
    projected: Expr,
    mask: Expr | None,
    past: Expr | None,
    bias: Expr | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    **options: Any,
) -> Outputs:
    """Queries, keys and values lie side by side in `projected`, and stacked in the cache."""
    sizes = qkv_hidden_sizes or [projected.fixed_size(-1) // 3] * 3
    q, k, v = (_split_heads(part, num_heads) for part in _parts(projected, sizes))
    keys, values = (None, None) if past is None else (past.take(0), past.take(1))
    k, v = _after(keys, k), _after(values, v)
    y = _attend(q, k, v, mask, bias, keys, **options)
    return [y, y.op.stack([k, v], 0) if sizes[1] == sizes[2] else None]


@operator(MICROSOFT, "Attention", do_rotary=0, past_present_share_buffer=0, rotary_embedding_dim=0)
def attention(
    op: Ops,
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    past: Expr | None = None,
    attention_bias: Expr | None = None,
    **options: Any,
) -> Outputs:
    return self_attention(plus(x @ weights, bias), mask, past, attention_bias, **options)


@operator(MICROSOFT, "MultiHeadAttention")
def multi_head_attention(
    op: Ops,
    query: Expr,
    key: Expr,
    value: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    attention_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> Outputs:
    """Keys and values that come split into heads are a cache, and have their bias already."""
    operands = query, key, value
    biases: Sequence[Expr | None] = [None] * 3
    if bias is not None:
        width = query.fixed_size(-1)
        biases = _parts(bias, [width, width, bias.fixed_size(0) - 2 * width])
    q, k, v = (
        x if x.rank == 4 else _split_heads(plus(x, own), num_heads)
        for x, own in zip(operands, biases, strict=True)
    )
    k, v = _after(past_key, k), _after(past_value, v)
    return [_attend(q, k, v, mask, attention_bias, past_key, **options), k, v]


def _rotated(x: Expr, places: Expr, cosines: Expr, sines: Expr, interleaved: int) -> Expr:
    """Turn pairs of each head's first features. `places` is (batch or 1, length)."""
    op, half = x.op, cosines.fixed_size(1)
    cos, sin = (table.take(places).unsqueeze(1) for table in (cosines, sines))
    if interleaved:
        a, b = x.slice(3, 0, 2 * half, 2), x.slice(3, 1, 2 * half, 2)
    else:
        a, b = _parts(x, [half, half])
    pair = [a * cos - b * sin, b * cos + a * sin]
    y = op.Reshape(op.stack(pair, 4), [0, 0, 0, 2 * half]) if interleaved else op.concat(pair, 3)
    return y if x.dims[3] == 2 * half else op.concat([y, x.slice(3, 2 * half)], 3)


@operator(MICROSOFT, "RotaryEmbedding", is_packed_batching=0, scale=1.0)
def rotary_embedding(
    op: Ops,
    x: Expr,
    places: Expr,
    cosines: Expr,
    sines: Expr,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Expr:
    if rotary_embedding_dim:
        cosines, sines = (
            table.slice(1, 0, rotary_embedding_dim // 2) for table in (cosines, sines)
        )
    heads = x
    if x.rank == 3:
        heads = _split_heads(x, num_heads or x.fixed_size(2) // (2 * cosines.fixed_size(1)))
    if places.rank < 2:  # the first one alone
        places = (places + op.arange(heads.shape[2])).unsqueeze(0)
    y = _rotated(heads, places, cosines, sines, interleaved)
    return _join_heads(y) if x.rank == 3 else y


def _written(past: Expr | None, new: Expr, start: Expr, length: Size) -> Expr:
    """A cache of this length: each row's past up to its `start`, then `new`, then zeros."""
    if past is None:
        return new
    op, slots = new.op, new.op.arange(length).unsqueeze(1)
    is_filled = slots < start + new.shape[2]
    origins = op.Where(is_filled, op.Where(slots < start, slots, slots - start + past.shape[2]), 0)
    indices = op.Expand(origins, [1, new.shape[1], 1, new.shape[3]])
    return op.Where(is_filled, op.GatherElements(_after(past, new), indices, axis=2), 0)


@operator(
    MICROSOFT,
    "GroupQueryAttention",
    **dict.fromkeys(["qk_output", "sliding_window_cache", "kv_cache_bit_width"], 0),
    **dict.fromkeys(["k_quant_type", "v_quant_type"], "NONE"),
    **dict.fromkeys(["q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon"]),
    causal=1,
)
def group_query_attention(
    op: Ops,
    query: Expr,
    key: Expr | None,
    value: Expr | None,
    past_key: Expr | None,
    past_value: Expr | None,
    last_places: Expr,
    total_length: Expr,
    cosines: Expr | None = None,
    sines: Expr | None = None,
    position_ids: Expr | None = None,
    attention_bias: Expr | None = None,
    sinks: Expr | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
) -> Outputs:
    """Each row has a past of its own length. A prompt has none, and may be padded at its end."""
    counts = num_heads, kv_num_heads, kv_num_heads
    if key is None or value is None:
        width = query.fixed_size(2) // sum(counts)
        query, key, value = _parts(query, [count * width for count in counts])
    q, k, v = map(_split_heads, (query, key, value), counts)
    length, total = q.shape[2], total_length.reshape().cast(INT64)
    ends = last_places.cast(INT64).reshape(-1, 1, 1, 1) + 1
    start = op.Where(op.Equal(total, length), 0, ends - length)
    places = start + op.arange(length).unsqueeze(1)
    if do_rotary and cosines is not None and sines is not None:
        turns = places.squeeze(1, 3) if position_ids is None else position_ids
        q, k = (_rotated(x, turns, cosines, sines, rotary_interleaved) for x in (q, k))
    slots = length if past_key is None else larger(total, past_key.shape[2])
    present = [_written(past_key, k, start, slots), _written(past_value, v, start, slots)]
    shared = op.arange(num_heads) // (num_heads // kv_num_heads)
    k, v = (x if num_heads == kv_num_heads else x.take(shared, 1) for x in present)

    scores = _scores(q, k, scale)
    if softcap > 0:
        scores = op.Tanh(scores / softcap) * softcap
    if attention_bias is not None:
        scores += op.Pad(attention_bias, [0, slots - attention_bias.shape[3]], None, [3])
    keys, newest = op.arange(slots), op.Min(places, ends - 1)
    visible = keys <= newest
    if local_window_size >= 0:
        visible &= keys > newest - local_window_size
    scores += op.Where(visible, op.const(0, q.dtype), float(q.dtype.min))
    if sinks is None and smooth_softmax != 1:
        return [_join_heads(op.Softmax(scores, axis=-1) @ v), *present]
    sink = op.const(0, q.dtype) if sinks is None else sinks.along(1, 4)  # a key without a value
    scores = op.concat([op.Expand(sink, [q.shape[0], num_heads, length, 1]), scores], 3)
    return [_join_heads(op.Softmax(scores, axis=-1).slice(3, 1) @ v), *present]
