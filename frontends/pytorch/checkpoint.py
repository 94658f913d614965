"""Checkpoints as people save them, as a flat dict of arrays. Without --trust, torch is not used."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from irconv import events
from irconv.errors import InputError
from irconv.files.nesting import Children, Place, name_of, walk
from irconv.files.pickles import Inert
from irconv.files.stored import reading
from irconv.graph.read import Array
from irconv.limits import LimitError, check_arrays

from .kinds import Kind, kind_of
from .pickles import KIND, SavedTensor, UnreadableTensorError, read_pre_zip, read_zip
from .safetensors import read_safetensors

Weights = dict[str, Array]

USUAL_PLACES = ("state_dict", "model", "model_state_dict", "model_state", "net", "network")
_WRAPPERS = ("module", "_orig_mod")  # of DataParallel and of torch.compile
_TRAINING = re.compile("optim|sched", re.IGNORECASE)
_READERS: dict[Kind | None, Callable[[Path], object]] = {
    Kind.PICKLE: read_zip,
    Kind.PRE_ZIP: read_pre_zip,
    Kind.SAFETENSORS: read_safetensors,
}


class NeedsTrustError(InputError):
    def __init__(self, what: str, instead: str = "") -> None:
        advice = f"If you trust where it comes from, pass --trust. {instead}"
        super().__init__(f"{what}, and loading that can run any code.\n{advice.strip()}")


def read_checkpoint(path: Path, *, trust: bool = False, keys: Collection[str] = ()) -> Weights:
    """A file's state dict, wherever it is nested, with `module.` and `_orig_mod.` taken off.

    The arrays are read-only views on the file. If it holds several state dicts, the one with the
    `keys` of the model is taken; these also keep their spelling, whatever prefixes they have.
    """
    try:
        return state_dict_in(read_as_data(path), path, keys)
    except (NeedsTrustError, LimitError):
        if not trust or kind_of(path) == Kind.SAFETENSORS:
            raise
    return state_dict_in(unpickle(path), path, keys)


def state_dict_in(saved: object, path: Path, keys: Collection[str] = ()) -> Weights:
    """As `read_checkpoint`, of what has been read from `path`."""
    with reading(path, KIND):
        groups = _state_dicts(saved, path)
    spellings = {unwrapped(key): key for key in keys} | {key: key for key in keys}
    respelled = {place: _respelled(weights, spellings) for place, weights in groups.items()}
    return _choose(respelled, path, set(keys))


def unpickle(path: Path) -> object:
    """`torch.load`, with all that this may run."""
    import torch

    from .code import importing_from
    from .quiet import quietly, reason

    try:
        with quietly(), importing_from(path.parent):
            return torch.load(path, map_location="cpu", weights_only=False)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{path} needs the code that defined its classes: {error}.\n"
            "Put that code beside it, or on PYTHONPATH."
        ) from None
    except Exception as error:  # a pickle may raise anything
        raise InputError(f"{path} does not load: {reason(error)}") from None


def read_as_data(path: Path) -> object:
    """All that was saved, with `SavedTensor`s and `Inert`s in it."""
    kind = kind_of(path)
    if kind == Kind.TAR:
        raise NeedsTrustError(f"{path} is in PyTorch's first, tar format, which only torch reads")
    if kind not in _READERS:
        raise InputError(
            f"{path} is no checkpoint of torch.save or safetensors, or it is cut off.\n"
            "Is the download complete?"
        )
    try:
        return _READERS[kind](path)
    except UnreadableTensorError as error:
        raise NeedsTrustError(f"{path} holds {error}") from None


def _state_dicts(saved: object, path: Path) -> dict[str, Weights]:
    """Each dict of tensors, by its place."""
    groups: dict[str, Weights] = {}
    unread, count = [], 0
    for place, item in walk(saved, _entries):
        if isinstance(item, Inert):
            _refuse_in_place_of_weights(item, place, path)
            if item.origin.startswith("torch._") and "." in str(place[-1]):
                unread.append((place, item.origin))
        elif place and (array := _array(item)) is not None:
            groups.setdefault(name_of(place[:-1]), {})[str(place[-1])] = array
            check_arrays(count := count + 1)
    for place, origin in unread:
        if name_of(place[:-1]) in groups:
            raise NeedsTrustError(f"{path} holds {place[-1]} as a pickled {origin}")
    return groups


def _entries(place: Place, item: Any) -> Children:
    if callable(getattr(item, "state_dict", None)) and hasattr(item, "named_modules"):
        item = item.state_dict()
    if isinstance(item, list | tuple) and not place:
        return list(enumerate(item))
    if not isinstance(item, Mapping) or (place and _TRAINING.search(str(place[-1]))):
        return ()
    return item.items()


def _refuse_in_place_of_weights(item: Inert, place: Place, path: Path) -> None:
    is_module = isinstance(item.state, dict) and {"_modules", "_parameters"} <= item.state.keys()
    if not place or (is_module and len(place) == 1 and place[0] in USUAL_PLACES):
        what = "a whole pickled module" if is_module else "a pickled object"
        raise NeedsTrustError(
            f"{path} holds {what} ({item.origin})",
            "Else have the module's state_dict() saved, and give that with --weights.",
        )


def _array(value: Any) -> Array | None:
    if isinstance(value, SavedTensor):
        return value.array()
    if hasattr(value, "untyped_storage"):
        from .network import to_array

        return to_array(value)
    return value if isinstance(value, np.ndarray) else None


def _choose(groups: Mapping[str, Weights], path: Path, keys: set[str]) -> Weights:
    fitting = [place for place, weights in groups.items() if not keys.isdisjoint(weights)]
    places = fitting or list(groups)
    whole = [place for place in fitting if groups[place].keys() == keys]
    usual = [place for place in places if place.partition("/")[0] in USUAL_PLACES]
    chosen = next((found for found in (places, whole, usual) if len(found) == 1), None)
    if not places:
        raise InputError(f"{path} holds no dict of tensors.\nSave the module's state_dict().")
    if chosen is None:
        names = ", ".join(place or "the top level" for place in places[:20])
        raise InputError(f"{path} holds several state dicts: {names}.\nSave one by itself.")
    twins = [p for p in places if p != chosen[0] and groups[p].keys() == groups[chosen[0]].keys()]
    if twins:
        events.warn(f"Of {path.name}, {chosen[0]} was read, and not {', '.join(twins[:20])}.")
    return groups[chosen[0]]


def _respelled(weights: Weights, own: Mapping[str, str]) -> Weights:
    """`own` gives the model's key for each way to spell it."""
    renamed = {own.get(k) or own.get(unwrapped(k), unwrapped(k)): a for k, a in weights.items()}
    if len(renamed) < len(weights):
        return weights
    # A training harness, such as Lightning's, holds the model in an attribute of its own.
    inner = {own.get(unwrapped(key.partition(".")[2])): array for key, array in renamed.items()}
    is_held = len({key.partition(".")[0] for key in renamed}) == 1 and None not in inner
    if is_held and own.keys().isdisjoint(renamed):
        return {key: array for key, array in inner.items() if key}
    return renamed


def unwrapped(key: str) -> str:
    parts = [part for part in key.split(".") if part != "_orig_mod"]
    return ".".join([*itertools.dropwhile(_WRAPPERS.__contains__, parts[:-1]), *parts[-1:]])
