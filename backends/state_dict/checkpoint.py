"""Write a state dict: bare, in a recipe's wrapper, or in its place in the user's checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from irconv.errors import InputError
from irconv.frontends.pytorch.checkpoint import USUAL_PLACES, unwrapped
from irconv.frontends.pytorch.kinds import Kind, kind_of
from irconv.frontends.pytorch.network import to_tensor
from irconv.frontends.pytorch.quiet import quietly, reason
from irconv.graph.read import Array
from irconv.transplanting.formats import Wrapper


def write_checkpoint(
    tensors: Mapping[str, Array], path: Path, like: Path | None, wrapper: Wrapper | None
) -> None:
    state = {key: to_tensor(array) for key, array in tensors.items()}
    saved: Any = state
    if like and kind_of(like) != Kind.SAFETENSORS:
        saved = _load(like)
        if (own := _find(saved, set(state))) is None:
            raise InputError(f"irconv cannot tell where in {like} the weights belong.")
        own.update({key: state[unwrapped(key)] for key in own if unwrapped(key) in state})
        known = set(map(unwrapped, own))
        own.update({key: tensor for key, tensor in state.items() if key not in known})
        state = own
    if wrapper:
        saved = {**wrapper.beside, wrapper.key: state}
    torch.save(saved, path)


def _load(path: Path) -> Any:
    try:
        with quietly():
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a pickle may raise anything
        raise InputError(
            f"{path} holds more than plain data, so irconv cannot write it back: {reason(error)}\n"
            "Give --into the model's class, or a file of its state dict alone."
        ) from None


def _find(saved: Any, keys: set[str]) -> dict[str, Any] | None:
    """The dict that the tensors were read from, whose keys may begin with `module.`."""
    places = [saved]
    for place in places:
        if isinstance(place, dict):
            names = {unwrapped(str(k)) for k, x in place.items() if isinstance(x, torch.Tensor)}
            if names and names <= keys:
                return place
            places += [place[k] for k in sorted(place, key=lambda k: k not in USUAL_PLACES)]
    return None
