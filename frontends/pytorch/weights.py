"""Fill a module from a checkpoint: completely, or not at all."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from irconv.errors import InputError
from irconv.graph.read import Array
from irconv.graph.weights_alone import StateDict
from irconv.wording import some_of

from .checkpoint import SeveralStateDictsError, Shapes, read_checkpoint
from .kinds import Kind, kind_of
from .network import Network, identity, to_tensor
from .quiet import reason

_LISTED = 20


def load_weights(
    network: Network, path: Path, *, trust: bool = False, key: str | None = None
) -> None:
    state = network.state()
    weights = read_checkpoint(path, trust=trust, shapes=_shapes(state), key=key)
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
        tensors = to_state_dict(weights, weights.metadata)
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


def to_state_dict(
    arrays: Mapping[str, Array], metadata: Mapping[str, object]
) -> dict[str, torch.Tensor]:
    """As `Module.state_dict` gives it, for `load_state_dict` or `torch.save`."""
    state = OrderedDict((key, to_tensor(array)) for key, array in arrays.items())
    if metadata:
        vars(state)["_metadata"] = metadata
    return state


def could_fill(network: Network, path: Path, key: str | None = None) -> bool:
    """Whether a file, read as data, has the module's keys and shapes."""
    if kind_of(path) not in (Kind.PICKLE, Kind.PRE_ZIP, Kind.SAFETENSORS):
        return False
    state = network.state()
    try:
        weights = read_checkpoint(path, shapes=_shapes(state), key=key)
    except SeveralStateDictsError:
        return True  # loading it asks which
    except InputError:
        return False
    if _complete_ties(weights, state) or any(_strays(weights, state)):
        return False
    return all(_fits(array.shape, state[key]) for key, array in weights.items())


def _shapes(state: Mapping[str, torch.Tensor]) -> Shapes:
    return {key: tuple(tensor.shape) for key, tensor in state.items()}


def _fits(shape: tuple[int, ...], tensor: torch.Tensor) -> bool:
    return (shape or (1,)) == (tuple(tensor.shape) or (1,))


def _strays(weights: StateDict, state: dict[str, torch.Tensor]) -> tuple[list[str], list[str]]:
    """The missing and the surplus keys. Batch norm began to count its batches only in 0.4.1."""
    missing = [k for k in state if k not in weights and not k.endswith("num_batches_tracked")]
    return missing, [key for key in weights if key not in state]


def _complete_ties(weights: StateDict, state: dict[str, torch.Tensor]) -> list[str]:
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
