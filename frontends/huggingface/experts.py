"""Mixtures of experts, without the loop over the experts that the router has chosen."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, nn


def make_experts_traceable(module: nn.Module) -> None:
    """For a borrowed module. transformers gives these attributes to its stacks of experts."""
    for part in module.modules():
        if hasattr(part, "has_gate") and hasattr(part, "is_transposed"):
            part.forward = functools.partial(_all_experts, part)


def _all_experts(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """Each expert computes each token, and the chosen results are gathered."""

    def project(x: Tensor, name: str) -> Tensor:
        weight = getattr(experts, name)
        y: Tensor = x @ (weight if experts.is_transposed else weight.transpose(1, 2))
        return y + getattr(experts, f"{name}_bias")[:, None] if experts.has_bias else y

    if experts.has_gate:
        x = experts._apply_gate(project(hidden_states[None], "gate_up_proj"))
    else:
        x = experts.act_fn(project(hidden_states[None], "up_proj"))
    results = project(x, "down_proj").transpose(0, 1)  # (tokens, experts, width)
    chosen = torch.gather(results, 1, top_k_index[..., None].expand(-1, -1, results.shape[2]))
    if experts.has_post_expert_norm:
        rows = experts._apply_post_expert_norm(chosen.flatten(0, 1), top_k_index.flatten())
        chosen = rows.view_as(chosen)
    return (chosen * top_k_weights[..., None]).sum(1)
