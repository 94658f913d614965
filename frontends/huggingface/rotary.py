"""Rotary embeddings whose frequencies depend on the length: dynamic NTK scaling, and LongRoPE.

transformers rewrites a buffer in each run. Here the frequencies are computed from the positions.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

_BY_LENGTH = {"dynamic", "longrope"}


def make_rotary_traceable(module: nn.Module) -> None:
    """For a borrowed module."""
    for part in module.modules():
        kinds = getattr(part, "rope_type", None)
        kinds = kinds if isinstance(kinds, dict) else {None: kinds}
        if _BY_LENGTH.intersection(kinds.values()):
            part.forward = functools.partial(_stateless, part, kinds)


def _stateless(
    rotary: Any,
    kinds: dict[str | None, str],
    x: Tensor,
    position_ids: Tensor,
    layer_type: str | None = None,
) -> Any:
    arguments = [x, position_ids, layer_type] if layer_type else [x, position_ids]
    buffers = {}
    if (kind := kinds[layer_type]) in _BY_LENGTH:
        name = f"{layer_type}_inv_freq" if layer_type else "inv_freq"
        buffers[name] = _frequencies(rotary.config, kind, layer_type, position_ids.max() + 1)
    with mock.patch.dict(vars(rotary), buffers):
        return inspect.unwrap(type(rotary).forward)(rotary, *arguments)


def _frequencies(config: Any, kind: str, layer_type: str | None, length: Tensor) -> Tensor:
    def at(length: Tensor | int) -> Tensor:
        table: Tensor = ROPE_INIT_FUNCTIONS[kind](config, seq_len=length, layer_type=layer_type)[0]
        return table

    if kind == "dynamic":
        return at(length)
    settings = config.rope_parameters[layer_type] if layer_type else config.rope_parameters
    longest = settings["original_max_position_embeddings"]
    return torch.where(length > longest, at(longest + 1), at(longest))
