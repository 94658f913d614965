"""A transformers model as a function from named tensors to named tensors."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from ..pytorch.network import Network, leaves
from .experts import make_experts_traceable
from .kernels import traceable_kernels
from .pooling import EMBEDDING, SentenceHead
from .rotary import make_rotary_traceable

Feeds = Mapping[str, Tensor]
_TEXT_LIMITS = "max_position_embeddings", "max_target_positions"


class Pretrained(Network):
    def __init__(self, model: Any, description: str, head: SentenceHead | None = None) -> None:
        if head is not None:
            model.add_module("sentence_head", head)
        super().__init__(model, description)
        self.model, self.config, self._head = model, model.config, head
        self.parameters = list(inspect.signature(model.forward).parameters)
        self.eval()

    def forward(self, args: Sequence[object], keywords: Mapping[str, Any]) -> object:
        return self.whole(keywords)

    def whole(self, feeds: Feeds) -> dict[str, Tensor]:
        """What the model gives without a cache."""
        results = tensors_of(self.invoke(feeds, use_cache=False))
        if self._head is not None:
            tokens = results["last_hidden_state"]
            results[EMBEDDING] = self._head(tokens, feeds["attention_mask"])
        return results

    def invoke(self, arguments: Mapping[str, object], *, use_cache: bool) -> Any:
        switch = {"use_cache": use_cache} if "use_cache" in self.parameters else {}
        return self.model(**arguments, **switch, return_dict=True)

    def longest(self, name: str) -> float:
        if name in ("input_values", "input_features"):
            positions = getattr(self.config, "max_source_positions", None) or math.inf
            return positions * getattr(self.config, "inputs_to_logits_ratio", 1)
        text = self.config.get_text_config()
        limits = [getattr(text, key, None) for key in _TEXT_LIMITS if "pixel" not in name]
        return next(filter(None, limits), math.inf)

    def tracing(self, module: nn.Module) -> AbstractContextManager[None]:
        make_experts_traceable(module)
        make_rotary_traceable(module)
        return traceable_kernels(module)


def tensors_of(output: object) -> dict[str, Tensor]:
    """A cache, or a loss of 0, is no result."""
    return {name: x for name, x in leaves(output, "") if isinstance(x, torch.Tensor)}
