"""Write a state dict: bare, in a recipe's wrapper, or in its place in the user's checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from irconv.errors import InputError
from irconv.frontends.pytorch.checkpoint import USUAL_PLACES, unwrapped
from irconv.frontends.pytorch.kinds import Kind, kind_of
from irconv.frontends.pytorch.quiet import quietly, reason
from irconv.frontends.pytorch.weights import to_state_dict
from irconv.graph.read import Array
from irconv.graph.weights_alone import StateDict
from irconv.weight_formats import Wrapper


def write_checkpoint(
    tensors: Mapping[str, Array], path: Path, like: Path | None, wrapper: Wrapper | None
) -> None:
    if packed := [key for key, array in tensors.items() if array.dtype.name.startswith("float4")]:
        raise InputError(f"{packed[0]} is float4. Write it to a .safetensors file.")
    metadata = tensors.metadata if isinstance(tensors, StateDict) else {}
    state = to_state_dict(tensors, metadata)
    saved: Any = state
    if like and kind_of(like) != Kind.SAFETENSORS:
        saved = _load(like)
        if not (places := _find(saved, state)):
            raise InputError(f"irconv cannot tell where in {like} the weights belong.")
        own: Any
        for own in places:
            own.update({key: state[unwrapped(key)] for key in own if unwrapped(key) in state})
            known = set(map(unwrapped, own))
            own.update({key: tensor for key, tensor in state.items() if key not in known})
            if hasattr(own, "_metadata"):  # the values are now of the source's versions
                own._metadata.update(metadata)
        state = places[0]
    if wrapper:
        saved = {**wrapper.beside, wrapper.key: state}
    torch.save(saved, path)


def _load(path: Path) -> Any:
    try:
        with quietly():
            return torch.load(path, map_location="cpu", weights_only=True, mmap=False)
    except Exception as error:  # a pickle may raise anything
        raise InputError(
            f"{path} holds more than plain data, so irconv cannot write it back: {reason(error)}\n"
            "Give --into the model's class, or a file of its state dict alone."
        ) from None


def _find(saved: Any, state: Mapping[str, torch.Tensor]) -> list[dict[str, Any]]:
    """The dict that the tensors were read from, and its copies. Keys may begin with `module.`."""
    places, found = [saved], []
    for place in places:
        if isinstance(place, dict):
            tensors = {unwrapped(str(k)): x for k, x in place.items() if torch.is_tensor(x)}
            if tensors and tensors.keys() <= state.keys():
                found.append((place, tensors))
            else:
                places += [place[k] for k in sorted(place, key=lambda k: k not in USUAL_PLACES)]
    return [place for place, tensors in found if _are_equal(tensors, found[0][1])]


def _are_equal(first: Mapping[str, torch.Tensor], second: Mapping[str, torch.Tensor]) -> bool:
    return first is second or (
        first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
    )
