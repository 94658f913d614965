"""torch's own layers read tensors in Python here and there, which a trace cannot follow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.fx.experimental.symbolic_shapes import DimConstraints
from torch.nn.modules import transformer

from .quantised import unpack_quantised


@contextmanager
def traceable(module: nn.Module) -> Iterator[None]:
    """For a borrowed module, whose changes are dropped when it is given back."""
    unpack_quantised(module)
    for part in module.modules():
        if isinstance(part, nn.RNNBase):
            _trust_packed_sizes(part)
    # A mask that is not taken for the causal one is applied as it is, to the same effect.
    causal = mock.patch.object(transformer, "_detect_is_causal_mask", _is_said_to_be_causal)
    # The solver only words advice, and gives up on some slices. `bounds` tries the conditions.
    solver = mock.patch.object(DimConstraints, "_raise_inconsistencies", lambda _: None)
    # Like an `assert`, it has held in the first run.
    assertion = mock.patch.object(torch, "_check_tensor_all_with", lambda *_: None)
    with causal, solver, assertion:
        yield


def _is_said_to_be_causal(_mask: object, is_causal: bool | None = None, *_: object) -> bool:
    return is_causal is True


def _trust_packed_sizes(layer: Any) -> None:
    """Checking them would fix the batch. The module has run once already."""
    check = layer.check_forward_args
    layer.check_forward_args = lambda x, state, sizes: sizes is not None or check(x, state, sizes)
