"""Inputs like those that a tokenizer or a processor gives: a padded batch, ending as texts do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from irconv.graph.dims import evaluate
from irconv.graph.read import Array

from .signature import Shapes, setting

_PADDING = 3
_PAGE = 1000
"""Layout models take boxes in thousandths of the page."""
KNOWN = {"input_ids", "attention_mask", "token_type_ids", "bbox", "decoder_input_ids"}
KNOWN |= {"pixel_values", "pixel_mask", "input_values", "input_features"}


def draw(shapes: Shapes, sizes: Mapping[str, int], config: Any, seed: int) -> dict[str, Tensor]:
    random = np.random.default_rng(seed)
    feeds = {}
    for name, axes in shapes.items():
        shape = tuple(evaluate(axis, sizes) for axis in axes)
        feeds[name] = torch.from_numpy(_values(name, shape, config, random))
    return feeds


def tokens(shape: tuple[int, ...], config: Any, part: str, random: np.random.Generator) -> Array:
    """Ordinary ones: some models count the special tokens."""
    count = setting(config, "vocab_size", part=part) or 256  # without one, they are characters
    if part == "decoder":
        count = min(count, setting(config, "decoder_vocab_size", "tgt_vocab_size") or count)
    special = [_token(config, kind) for kind in ("pad", "eos", "bos", "sep", "mask", "image")]
    return random.choice(np.setdiff1d(np.arange(count), [x or 0 for x in special]), shape)


def _token(config: Any, kind: str) -> int | None:
    value = setting(config, f"{kind}_token_id", part="text_config")
    value = value[0] if isinstance(value, list | tuple) and value else value
    count = setting(config, "vocab_size", part="text_config") or 0
    return value if isinstance(value, int) and 0 <= value < count else None


def _values(name: str, shape: tuple[int, ...], config: Any, random: np.random.Generator) -> Array:
    if name == "decoder_input_ids":
        return tokens(shape, config, "decoder", random)
    if name == "input_ids":
        ids, mask = tokens(shape, config, "text_config", random), _mask(shape)
        if (end := _token(config, "eos")) is not None:
            np.put_along_axis(ids, mask.sum(-1, keepdims=True) - 1, end, -1)
        return ids if (pad := _token(config, "pad")) is None else np.where(mask, ids, pad)
    if name == "token_type_ids":
        types = setting(config, "type_vocab_size")
        return random.integers(0, min(types, 2) if isinstance(types, int) and types else 1, shape)
    if name == "bbox":
        side = min(_PAGE, setting(config, "max_2d_position_embeddings") or _PAGE)
        return np.sort(random.integers(0, side, shape))
    if name.endswith("mask"):
        return _mask(shape)
    return random.standard_normal(shape, np.float32)


def _mask(shape: tuple[int, ...]) -> Array:
    """The batch's last item is shorter."""
    mask = np.ones(shape, np.int64)
    if shape[-1] > _PADDING:
        mask[-1, ..., -max(_PADDING, shape[-1] // 5) :] = 0
    return mask
