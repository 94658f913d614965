"""The roles of a layer's tensors, and the words that frameworks have for them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

NORM_ROLES = ("scale", "shift", "mean", "variance")
ROLES = ("weight", "bias", *NORM_ROLES)
LIST_ROLES = (*ROLES, "inverse_deviation", "count", "skip")

TABLES = ("embedding", "embeddings")
"""The words for a matrix that no framework transposes."""
DEPTHWISE = ("depthwise_kernel", "depthwise_weights", "depthwise_filter")
POINTWISE = ("pointwise_kernel", "pointwise_weights", "pointwise_filter")

_WORDS = {
    "weight": ("weight", "weights", "kernel", "w", "filter", "filters"),
    "bias": ("bias", "biases", "b"),
    "scale": ("scale", "gamma", "gain", "alpha", "s"),
    "shift": ("shift", "beta", "offset"),
    "mean": ("mean", "running_mean", "moving_mean", "avg_mean", "rm"),
    "variance": ("variance", "var", "running_var", "moving_variance", "moving_var", "avg_var"),
    "inverse_deviation": ("inv_std",),
    "count": ("count",),
}
_ROLE_OF = {word: role for role, words in _WORDS.items() for word in words}
_ROLE_OF |= dict.fromkeys([*TABLES, *DEPTHWISE, *POINTWISE], "weight")
_SLOT = re.compile(r"(.+)(_momentum|/(Momentum|Adam|RMSProp|Adagrad|Adadelta)(_\d)?)")
_OPTIMISER = re.compile(r"(.*/)?beta[12]_power(_\d+)?|optimizer/.*|.*/\.OPTIMIZER_SLOT/.*")


def split_name(
    key: str, own_words: Mapping[str, str], rank: int = 2
) -> tuple[str, str | None, str]:
    """A tensor's layer, role and word: `bn1.running_var` gives bn1, variance and running_var.

    A tensor with no known word is a layer by itself, as are ViT's `position_embeddings`.
    """
    key = key.removesuffix(":0")
    roles = {word.lower(): role for role, word in reversed([*own_words.items()])} | _ROLE_OF
    for cut in [0, *(found.end() for found in re.finditer(r"[./_]", key))]:
        word = key[cut:].lower()
        is_suffix = key[cut - 1 : cut] == "_" and (
            word.isdecimal() or (word in TABLES and rank != 2)
        )
        if word in roles and not is_suffix:
            return key[: max(cut - 1, 0)] or "model", roles[word], word
    return key, None, ""


def is_optimiser_state(key: str, keys: Collection[str]) -> bool:
    slot = _SLOT.fullmatch(key)
    return bool((slot and slot[1] in keys) or _OPTIMISER.fullmatch(key))
