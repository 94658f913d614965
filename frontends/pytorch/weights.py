"""Fill a module from a checkpoint: completely, or not at all."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from irconv.errors import InputError
from irconv.wording import some_of

from .checkpoint import Weights, read_checkpoint
from .kinds import Kind, kind_of
from .network import Network, identity, to_tensor
from .quiet import reason

_LISTED = 20


def load_weights(network: Network, path: Path, *, trust: bool = False) -> None:
    state = _state(network)
    weights = read_checkpoint(path, trust=trust, keys=state)
    faults = _complete_ties(weights, state)
    misshapen = [
        f"{key} is {list(weights[key].shape)}, not {list(tensor.shape)}"
        for key, tensor in state.items()
        if key in weights and not _fits(weights[key].shape, tensor)
    ]
    faults += _listing("Of another shape", misshapen)
    if faults:
        missing, surplus = _strays(weights, state)
    else:  # the module's own hooks have the last word: they may know older keys
        tensors = {key: to_tensor(array) for key, array in weights.items()}
        with network.borrowed(keep_changes=True) as module:
            try:
                missing, surplus = module.load_state_dict(tensors, strict=False)
            except Exception as error:  # a hook may raise anything
                raise InputError(f"{path} does not load into the model: {reason(error)}") from None
    faults += _listing("Missing from the file", missing) + _listing("Not in the model", surplus)
    if faults:
        advice = "Are these the weights of this model, and are its arguments right?"
        raise InputError(
            "\n".join([f"{path} does not fit {network.description}.", *faults, advice])
        )
    network.files.append(path)


def could_fill(network: Network, path: Path) -> bool:
    """Whether a file, read as data, has the module's keys and shapes."""
    if kind_of(path) not in (Kind.PICKLE, Kind.PRE_ZIP, Kind.SAFETENSORS):
        return False
    state = _state(network)
    try:
        weights = read_checkpoint(path, keys=state)
    except InputError:
        return False
    if _complete_ties(weights, state) or any(_strays(weights, state)):
        return False
    return all(_fits(array.shape, state[key]) for key, array in weights.items())


def _state(network: Network) -> dict[str, torch.Tensor]:
    with network.borrowed() as module:
        state = module.state_dict(keep_vars=True)
    return {key: value for key, value in state.items() if isinstance(value, torch.Tensor)}


def _fits(shape: tuple[int, ...], tensor: torch.Tensor) -> bool:
    return (shape or (1,)) == (tuple(tensor.shape) or (1,))


def _strays(weights: Weights, state: dict[str, torch.Tensor]) -> tuple[list[str], list[str]]:
    """The missing and the surplus keys. Batch norm began to count its batches only in 0.4.1."""
    missing = [k for k in state if k not in weights and not k.endswith("num_batches_tracked")]
    return missing, [key for key in weights if key not in state]


def _complete_ties(weights: Weights, state: dict[str, torch.Tensor]) -> list[str]:
    """Give a tied weight under each of its keys, as safetensors holds only one. Return faults."""
    ties: dict[object, list[str]] = {}
    for key, tensor in state.items():
        ties.setdefault(identity(tensor), []).append(key)
    unequal = []
    for keys in ties.values():
        if not (given := [weights[key] for key in keys if key in weights]):
            continue
        if not all(np.array_equal(given[0], other, equal_nan=True) for other in given[1:]):
            unequal.append(" and ".join(keys))
        weights.update(dict.fromkeys(keys, given[0]))
    return _listing("Tied in the model, but unequal in the file", unequal)


def _listing(label: str, keys: Sequence[str]) -> list[str]:
    return [f"{label}: {some_of(keys, _LISTED)}."] if keys else []
