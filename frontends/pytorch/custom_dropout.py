"""Find dropout written by hand: a submodule of its own, or some lines of a `forward`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from irconv.graph.dropout import as_dropout, probe_shape
from irconv.graph.training import Training

from .calls import STOPPING, Call

_MASKING = {"mul", "rmul", "imul", "multiply", "masked_fill", "where"}


@dataclass(frozen=True)
class Skip:
    """A call that scales or masks a tensor in training. The trace passes that tensor on."""

    position: int
    """Among the call's tensors."""
    noise: Training | None = None
    """For the last call of a dropout."""


def module_as_dropout(part: nn.Module, rank: int) -> Training | None:
    if not rank or next(part.children(), None) or next(part.parameters(), None) is not None:
        return None
    return _as_dropout(part, probe_shape(rank))


def inline_dropouts(training: Sequence[Call], inference: Sequence[Call]) -> dict[Call, Skip] | None:
    """The calls of one submodule to skip, so that it computes in training mode as in eval mode.

    None if training differs by more than dropout and where gradients stop.
    """
    expected = [call for call in reversed(inference) if call.func not in STOPPING]
    masks: set[Tensor] = set()
    blocks: list[list[Call]] = [[]]
    for call in (call for call in training if call.func not in STOPPING):
        is_random = call.is_random or any(x in masks for x in call.tensors)
        if not is_random and expected and call.is_like(expected[-1]):
            expected.pop()
            blocks.append([])
            continue
        blocks[-1].append(call)
        if is_random and isinstance(call.result, Tensor) and _masked(call, masks) is None:
            masks.add(call.result)
    skips: dict[Call, Skip] = {}
    for block in filter(None, blocks):
        if not (found := _block_as_dropout(block, masks)):
            return None
        skips |= found
    return None if expected else skips


def _masked(call: Call, masks: set[Tensor]) -> Tensor | None:
    """The tensor that this call applies a mask to."""
    if call.func.__name__.strip("_") not in _MASKING or not masks.intersection(call.tensors):
        return None
    return next((x for x in call.tensors if x not in masks and x.numel() > 1), None)


def _block_as_dropout(block: Sequence[Call], masks: set[Tensor]) -> dict[Call, Skip] | None:
    """`block` is a run of calls that only training makes."""
    drawn_into = {x for call in block if call.is_random for x in call.tensors[:1]}
    chain = [
        call
        for call in block
        if not isinstance(call.result, Tensor)
        or not (call.result in masks or (call.result in drawn_into and _is_creation(call)))
    ]
    x = first = next((x for call in chain[:1] for x in call.tensors if x not in masks), None)
    skips = {}
    for call in chain:
        position = next((i for i, each in enumerate(call.tensors) if each is x), None)
        if position is None or not isinstance(call.result, Tensor):
            return None
        skips[call], x = Skip(position), call.result
    if first is None or x is None:
        return None
    replay = functools.partial(_replay, block, first, x)
    if not (noise := _as_dropout(replay, first.shape)):
        return None
    return skips | {chain[-1]: Skip(skips[chain[-1]].position, noise)}


def _is_creation(call: Call) -> bool:
    name = call.func.__name__.removeprefix("new_").removesuffix("_like")
    return name in ("empty", "zeros", "ones", "full")


def _replay(block: Sequence[Call], start: Tensor, end: Tensor, probe: Tensor) -> Tensor:
    values: dict[object, Tensor] = {start: probe}
    for call in block:
        args, kwargs = tree_map_only(Tensor, lambda x: values.get(x, x), call.arguments)
        values[call.result] = call.func(*args, **kwargs)
    return values[end]


def _as_dropout(step: Callable[[Tensor], Tensor], shape: Sequence[int]) -> Training | None:
    return as_dropout(lambda x: step(torch.from_numpy(x)).detach().float().numpy(), shape)
