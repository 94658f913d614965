"""Recognise dropout written by hand, such as stochastic depth, by what it does to numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from irconv.graph.training import Training

from .calls import STOPPING, Call

_PROBES, _PROBED_ROWS, _ENOUGH_DROPS = 2000, 64, 64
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
    return _as_dropout(part, [_PROBED_ROWS, *[3] * (rank - 1)], torch.float64)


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
    if not (noise := _as_dropout(replay, first.shape, first.dtype)):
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


def _as_dropout(
    step: Callable[[Tensor], Tensor], shape: Sequence[int], dtype: torch.dtype
) -> Training | None:
    """What a step does, if that is to zero some values and to scale up the others to match."""
    factors, shared = set[float](), {axis for axis, size in enumerate(shape) if size > 1}
    shares = []
    with suppress(Exception):  # the user's code may raise anything
        # Powers of two are scaled without a rounding of their own.
        x = 2.0 ** torch.randint(4, shape).to(dtype)
        for _ in range(_PROBES):
            ratios = step(x.clone()) / x
            factors.update(torch.unique(ratios).tolist())
            shared = {axis for axis in shared if (ratios == ratios.narrow(axis, 0, 1)).all()}
            shares.append(float((ratios == 0).double().mean()))
            if len(factors) > 2 or sum(map(bool, shares)) >= _ENOUGH_DROPS:
                break
        if len(factors) == 2 and min(factors) == 0 and max(factors) > 1:
            rate, seen = round(1 - 1 / max(factors), 6), torch.tensor(shares)
            if abs(seen.mean() - rate) <= 5 * seen.std() / len(seen) ** 0.5:
                return Training(noise="dropout", rate=rate, shared_axes=tuple(sorted(shared)))
    return None
