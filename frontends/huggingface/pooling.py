"""The modules that sentence-transformers puts after the transformer, as modules.json lists them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from irconv import events
from irconv.errors import InputError, UnsupportedError

from ..pytorch.checkpoint import read_checkpoint
from ..pytorch.network import to_tensor
from ..pytorch.quiet import loading
from .folder import CONFIG, read_json, weight_files

EMBEDDING = "sentence_embedding"
_LIST, _SETTINGS = "modules.json", "config_sentence_transformers.json"


def _mean(tokens: Tensor, weights: Tensor, power: float = 1) -> Tensor:
    total = weights.sum(1).clamp(min=1e-9)
    return (tokens * weights).sum(1) / (total if power == 1 else total**power)


def _at(tokens: Tensor, positions: Tensor) -> Tensor:
    return tokens.gather(1, positions[:, None].expand(-1, 1, tokens.shape[2]))[:, 0]


def _counted(mask: Tensor) -> Tensor:
    """Each visible token's position, from 1."""
    return mask * torch.arange(1, mask.shape[1] + 1)[:, None]


_MODES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda tokens, mask: _at(tokens, mask.argmax(1)),
    "max": lambda tokens, mask: tokens.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda tokens, mask: _mean(tokens, mask, 0.5),
    "weightedmean": lambda tokens, mask: _mean(tokens, _counted(mask)),
    "lasttoken": lambda tokens, mask: _at(tokens * mask, _counted(mask).argmax(1)),
}
"""In the order in which their results are joined. The mask is (batch, length, 1)."""


class SentenceHead(nn.Module):
    def __init__(
        self, modes: Sequence[str], layers: Sequence[nn.Module], width: int | None
    ) -> None:
        super().__init__()
        self.modes, self.layers, self.width = modes, nn.Sequential(*layers), width

    def forward(self, tokens: Tensor, attention_mask: Tensor) -> Tensor:
        mask = attention_mask[..., None].to(tokens.dtype)
        pooled = torch.cat([_MODES[mode](tokens, mask) for mode in self.modes], dim=1)
        embedding: Tensor = self.layers(pooled)
        return embedding[:, : self.width] if self.width else embedding


class _Normalize(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x, dim=1)


def read_sentence_head(folder: Path) -> SentenceHead | None:
    if not (folder / _LIST).is_file():
        return None
    with loading(f"{folder / _LIST} does not describe a sentence-transformers model"):
        listed = [(x["type"].rpartition(".")[2], x["path"]) for x in read_json(folder / _LIST)]
        if outside := [path for _, path in listed if Path(path).name != path or path == ".."]:
            raise InputError(f"{folder / _LIST} names {outside[0]}, which is no subfolder.")
        if len(listed) < 2:
            return None
        kinds = [kind for kind, _ in listed]
        if kinds[:2] != ["Transformer", "Pooling"] or {*kinds[2:]} - {"Dense", "Normalize"}:
            raise UnsupportedError(
                f"{folder / _LIST} lists {', '.join(kinds)}, and irconv converts Transformer, "
                "Pooling, Dense and Normalize, in that order.\n"
                "For the transformer alone, convert a copy of the folder without this file."
            )
        pooling = _settings(folder / listed[1][1] / CONFIG)
        layers = [_layer(kind, folder / path) for kind, path in listed[2:]]
        width = _settings(folder / _SETTINGS).get("truncate_dim")
        if not pooling:
            raise InputError(f"{folder / listed[1][1] / CONFIG} is missing. It says how to pool.")
        if not pooling.get("include_prompt", True):
            events.warn(f"{EMBEDDING} pools all tokens. This model leaves out those of a prompt.")
        return SentenceHead(_modes(pooling), layers, width)


def _settings(path: Path) -> dict[str, Any]:
    return dict(read_json(path)) if path.is_file() else {}


def _modes(settings: dict[str, Any]) -> list[str]:
    """Releases before 5.4 write a switch for each, such as pooling_mode_cls_token."""
    named = settings.get("pooling_mode") or [
        mode
        for mode in _MODES
        if any(settings.get(f"pooling_mode_{mode}{end}") for end in ("", "_token", "_tokens"))
    ]
    modes = [named] if isinstance(named, str) else named or ["mean"]
    if unknown := [mode for mode in modes if mode not in _MODES]:
        raise UnsupportedError(f"irconv does not know the pooling mode {unknown[0]}.")
    return modes


def _layer(kind: str, folder: Path) -> nn.Module:
    settings = _settings(folder / CONFIG)
    names = {settings.get(f"module_{end}_name") or EMBEDDING for end in ("input", "output")}
    if names != {EMBEDDING} or settings.get("use_residual"):
        raise UnsupportedError(f"{folder} is residual, or works on something but the embedding.")
    if kind == "Normalize":
        return _Normalize()
    if not (files := weight_files(folder)):
        raise InputError(f"{folder} has no weights.")
    linear = nn.Linear(
        settings["in_features"], settings["out_features"], settings.get("bias", True)
    )
    weights = read_checkpoint(files[0])
    linear.load_state_dict({k.removeprefix("linear."): to_tensor(x) for k, x in weights.items()})
    path = settings.get("activation_function", "torch.nn.Tanh")
    if not path.startswith("torch.nn.") or not hasattr(nn, name := path.rpartition(".")[2]):
        raise UnsupportedError(f"{folder} has the activation {path}, which is not of torch.nn.")
    return nn.Sequential(linear, getattr(nn, name)())
