"""Fill a module from a checkpoint: completely, or not at all."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.ao.quantization import FakeQuantizeBase, ObserverBase

from irconv.errors import InputError
from irconv.graph.read import Array
from irconv.graph.weights_alone import StateDict
from irconv.wording import some_of

from .checkpoint import PACKED, SeveralStateDictsError, Shapes, read_checkpoint, unpacked
from .kinds import Kind, kind_of
from .network import Network, identity, to_tensor
from .quantised import put_together
from .quiet import reason
from .shards import files_of

_LISTED = 20
_OBSERVERS = FakeQuantizeBase, ObserverBase


def load_weights(
    network: Network, path: Path, *, trust: bool = False, key: str | None = None
) -> None:
    state = _plain_state(network)
    weights = read_checkpoint(path, trust=trust, shapes=_shapes(state), key=key)
    faults = _complete_ties(weights, state)
    resizable = tuple(  # these learn their number of channels as they load
        f"{name}." for name, part in network.module.named_modules() if isinstance(part, _OBSERVERS)
    )
    misshapen = [
        f"{key} is {list(weights[key].shape)}, not {list(tensor.shape)}"
        for key, tensor in state.items()
        if key in weights
        and not _fits(weights[key].shape, tensor)
        and not key.startswith(resizable)
    ]
    faults += _listing("Of another shape", misshapen)
    if faults:
        missing, surplus = _strays(weights, state)
    else:  # the module's own hooks have the last word: they may know older keys
        tensors = to_state_dict(weights, weights.metadata)
        with network.borrowed(keep_changes=True) as module:
            try:
                _pack(tensors, module.state_dict())
                missing, surplus = module.load_state_dict(tensors, strict=False)
            except Exception as error:  # a hook may raise anything
                raise InputError(f"{path} does not load into the model: {reason(error)}") from None
    faults += _listing("Missing from the file", missing) + _listing("Not in the model", surplus)
    if faults:
        advice = "Are these the weights of this model, and are its arguments right?"
        raise InputError(
            "\n".join([f"{path} does not fit {network.description}.", *faults, advice])
        )
    network.files += files_of(path)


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
    if kind_of(path) not in (Kind.PICKLE, Kind.PRE_ZIP, Kind.SAFETENSORS, Kind.SHARDS):
        return False
    state = _plain_state(network)
    try:
        weights = read_checkpoint(path, shapes=_shapes(state), key=key)
    except SeveralStateDictsError:
        return True  # loading it asks which
    except InputError:
        return False
    if _complete_ties(weights, state) or any(_strays(weights, state)):
        return False
    return all(_fits(array.shape, state[key]) for key, array in weights.items())


def _plain_state(network: Network) -> dict[str, torch.Tensor]:
    """The module's tensors, under the keys that `read_checkpoint` gives them."""
    with network.borrowed() as module:
        state = unpacked(module.state_dict(keep_vars=True))
    return {key: value for key, value in state.items() if isinstance(value, torch.Tensor)}


def _pack(tensors: dict[str, Any], own: Mapping[str, Any]) -> None:
    """Undo `unpacked`, for the quantised layers that the module has."""
    for key in own:
        if key.endswith(PACKED) and (weight := tensors.pop(f"{key}.weight", None)) is not None:
            if not weight.is_floating_point():
                factors = (tensors.pop(f"{key}.weight_{name}") for name in ("scale", "zero_point"))
                weight = put_together(weight, *factors)
            tensors[key] = weight, tensors.pop(f"{key}.bias", None)
            type_key = f"{key.rpartition('.')[0]}.dtype"
            tensors[type_key] = own[type_key]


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
