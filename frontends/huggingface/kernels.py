"""transformers' stand-ins for fused GPU kernels loop over the length, which a trace would fix.

They keep the names and the arguments of those kernels, in every model that has them.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..pytorch.translations.recurrence import linear_attention


@contextmanager
def traceable_kernels(module: nn.Module) -> Iterator[None]:
    files = {sys.modules.get(type(part).__module__) for part in module.modules()}
    with ExitStack() as patches:
        for name, kernel in _KERNELS.items():
            for file in files:
                if hasattr(file, name):
                    patches.enter_context(mock.patch.object(file, name, kernel))
        yield


def _selective_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    **_: object,
) -> Tensor | tuple[Tensor, Tensor]:
    """Mamba's, on (batch, channels, length). Each channel is a head with one value."""
    dt = dt if delta_bias is None else dt + delta_bias[:, None]
    dt = functional.softplus(dt) if delta_softplus else dt
    steps, values = (each.permute(2, 0, 1)[..., None] for each in (dt, x))
    query, key = (each.permute(2, 0, 1)[:, :, None] for each in (C, B))
    empty = x.new_zeros(x.shape[0], *A.shape, 1)
    y, state = linear_attention(empty, query, key, values * steps, torch.exp(steps * A), None)
    y = y.squeeze(3).permute(1, 2, 0)
    y = y if D is None else y + x * D[:, None]
    y = y if z is None else y * functional.silu(z)
    return (y, state.squeeze(3)) if return_last_state else y


def _delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **_: object,
) -> tuple[Tensor, Tensor | None]:
    """On (batch, length, heads, size). The decay `g` is for each head, or for each of its keys."""
    batch, _length, heads, width = value.shape
    if use_qk_l2norm_in_kernel:
        query, key = (x * torch.rsqrt((x * x).sum(-1, keepdim=True) + 1e-6) for x in (query, key))
    if (group := heads // key.shape[2]) > 1:
        query, key = (x.repeat_interleave(group, dim=2) for x in (query, key))
    if initial_state is None:
        initial_state = value.new_zeros(batch, heads, key.shape[3], width)
    decay = torch.exp(g if g.ndim == 4 else g[..., None])
    sequences = query * key.shape[3] ** -0.5, key, value, decay, beta[..., None]
    y, state = linear_attention(initial_state, *(x.transpose(0, 1) for x in sequences))
    return y.transpose(0, 1).contiguous(), state if output_final_state else None


_KERNELS: dict[str, Callable[..., object]] = {
    "mamba_selective_scan": _selective_scan,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "chunk_kimi_delta_attention": _delta_rule,
}
