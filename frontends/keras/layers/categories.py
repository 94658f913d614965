"""Layers that turn numbers into indices, and indices into one-hot, multi-hot or counted rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from irconv.errors import UnsupportedError
from irconv.graph.expr import Expr

from ...tensorflow.operators.indexing import bucket, bucketize
from ..arguments import Count, Margin
from ..builder import MAX_TABLE, LayerBuilder, Type, Value, at_most
from ..table import UnknownError, layer

Mode = Literal["int", "one_hot", "multi_hot", "count"]
_INT64 = np.iinfo(np.int64)
Token = Annotated[object, lambda n: isinstance(n, int) and _INT64.min <= n <= _INT64.max]
"""Unlike an `int` of a config, it may need all 64 bits."""


def _encode(
    b: LayerBuilder, indices: Expr, mode: str, depth: int, weights: Value | None = None
) -> Expr:
    """An index out of range counts nowhere."""
    if mode == "one_hot" and indices.rank > (b.release[0] > 2) and indices.dims[-1] == 1:
        indices = indices.squeeze(-1)
    classes = b.op.arange(at_most(MAX_TABLE, depth, "classes"))
    hits = b.op.Equal(indices.cast(Type.INT64).unsqueeze(-1), classes).cast(b.dtype)
    if mode == "one_hot" or not indices.rank:
        return hits
    hits = hits if weights is None else hits * b.op(weights).cast(b.dtype).unsqueeze(-1)
    counts = hits.sum(min(indices.rank - 1, 1))
    return b.op.Min(counts, 1) if mode == "multi_hot" else counts


@layer("CategoryEncoding", precise=True)
def category_encoding(
    b: LayerBuilder,
    x: Value,
    count_weights: Value | None = None,
    *,
    num_tokens: Count,
    output_mode: Literal["one_hot", "multi_hot", "count"] = "multi_hot",
) -> Expr:
    return _encode(b, b.op(x), output_mode, num_tokens, count_weights)


@layer("Discretization", precise=True, ignores="num_bins epsilon")
def discretization(
    b: LayerBuilder, x: Value, *, bin_boundaries: Sequence[float], output_mode: Mode = "int"
) -> Expr:
    b.skip_weights(len(b.current.variables))  # what it has seen of the data
    indices = bucketize(b.op, b.op(x), boundaries=bin_boundaries)
    if output_mode != "int":
        return _encode(b, indices, output_mode, len(bin_boundaries) + 1)
    return indices.cast(Type.INT64 if b.current.config.get("dtype") == "int64" else Type.INT32)


@layer(
    "IntegerLookup",
    precise=True,
    ignores="vocabulary_size vocabulary_dtype has_input_vocabulary salt",
)
def integer_lookup(
    b: LayerBuilder,
    x: Value,
    *,
    vocabulary: Sequence[Token],
    idf_weights: Sequence[float] | None = None,
    max_tokens: Count | None = None,
    num_oov_indices: Margin = 1,
    mask_token: Token | None = None,
    oov_token: Token | None = -1,
    oov_method: str = "floormod",
    invert: bool = False,
    output_mode: Mode | Literal["tf_idf"] = "int",
    pad_to_max_tokens: bool = False,
) -> Expr:
    """The indices are the mask's, then those for unknown tokens, then the vocabulary's."""
    if oov_method != "floormod" and num_oov_indices > 1:
        raise UnsupportedError("it hashes unknown tokens as strings")
    b.skip_weights(len(b.current.variables))  # the config has the same
    op, x_wide = b.op, b.op(x).cast(Type.INT64)
    masks = int(mask_token is not None and output_mode == "int")
    special = [mask_token] * masks + [oov_token] * at_most(MAX_TABLE, num_oov_indices, "indices")
    lists_special = list(vocabulary[: len(special)]) == special
    tokens = np.array(vocabulary[len(special) if lists_special else 0 :], np.int64)
    if not len(tokens) or (invert and oov_token is None):
        raise UnknownError("it has no vocabulary, or no token for an unknown index")
    if invert:
        table = op.const([oov_token, *tokens, oov_token], Type.INT64)
        y = table.take(op.Min(op.Max(x_wide - (len(special) - 1), 0), len(tokens) + 1))
        return op.Where(op.Equal(x_wide, 0), mask_token, y) if masks else y

    order = np.argsort(tokens)
    place = op.Max(bucket(op, x_wide, tokens[order]) - 1, 0)
    is_known = op.Equal(op.const(tokens[order], Type.INT64).take(place), x_wide)
    unknown = x_wide % num_oov_indices if num_oov_indices > 1 else num_oov_indices - 1
    known = op.const(order + len(special), Type.INT64).take(place)
    indices = op.Where(is_known, known, unknown + masks if num_oov_indices else -1)
    if mask_token is not None:
        indices = op.Where(op.Equal(x_wide, mask_token), masks - 1, indices)
    if output_mode == "int":
        return indices
    depth = max_tokens if pad_to_max_tokens and max_tokens else len(special) + len(tokens)
    y = _encode(b, indices, output_mode, depth)
    if output_mode != "tf_idf":
        return y.cast(Type.INT64) if b.release[0] > 2 else y
    if not idf_weights:
        raise UnknownError("it has no idf_weights")
    front = [] if lists_special else [float(np.mean(idf_weights))] * len(special)
    return y * b.table([depth], [*front, *idf_weights, *[0.0] * depth][:depth], "idf_weights")


@layer("StringLookup TextVectorization Hashing HashedCrossing")
def of_strings(b: LayerBuilder, *inputs: object, **config: object) -> Value:
    raise UnsupportedError(
        f"it works on strings; to give its result instead, add --inputs {b.current.name}"
    )
