"""Checkpoints as people save them, as a flat dict of arrays. Without --trust, torch is not used."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from irconv.errors import InputError
from irconv.files.nesting import Children, Place, name_of, walk
from irconv.files.pickles import Inert
from irconv.files.safetensors import read_safetensors
from irconv.files.stored import reading
from irconv.graph.read import Array
from irconv.graph.weights_alone import StateDict
from irconv.limits import LimitError, check_arrays
from irconv.wording import some_of

from .kinds import Kind, kind_of
from .pickles import (
    KIND,
    SavedQuantised,
    SavedTensor,
    UnreadableTensorError,
    read_pre_zip,
    read_zip,
)
from .shards import read_shards

if TYPE_CHECKING:
    from .code import Environment

Shapes = Mapping[str, tuple[int, ...]]

USUAL_PLACES = ("state_dict", "model", "model_state_dict", "model_state", "net", "network")
PACKED = "_packed_params._packed_params"
"""The key under which a quantised Linear saves its weight and bias, as a pair."""
_WRAPPERS = ("module", "_orig_mod")  # of DataParallel and of torch.compile
_TRAINING = re.compile("optim|sched", re.IGNORECASE)
_READERS: dict[Kind | None, Callable[[Path], object]] = {
    Kind.PICKLE: read_zip,
    Kind.PRE_ZIP: read_pre_zip,
    Kind.SAFETENSORS: read_safetensors,
    Kind.SHARDS: lambda index: read_shards(index, read_as_data),
}


class NeedsTrustError(InputError):
    def __init__(self, what: str, instead: str = "") -> None:
        advice = f"If you trust where it comes from, pass --trust. {instead}"
        super().__init__(f"{what}, and loading that can run any code.\n{advice.strip()}")


class SeveralStateDictsError(InputError):
    def __init__(self, path: Path, places: Iterable[str]) -> None:
        names = some_of((place or "the top level ('')" for place in places), 20)
        super().__init__(
            f"{path} holds several state dicts: {names}.\n"
            "Name one with --weights-key, or save it by itself."
        )


def read_checkpoint(
    path: Path, *, trust: bool = False, shapes: Shapes | None = None, key: str | None = None
) -> StateDict:
    """A file's state dict, wherever it is nested, with `module.` and `_orig_mod.` taken off.

    The arrays are read-only views on the file. Of several state dicts, the one at `key` is taken,
    else the one with the model's `shapes`. The model's keys keep their spelling.
    """
    try:
        return state_dict_in(read_as_data(path), path, shapes, key)
    except (NeedsTrustError, LimitError):
        if not trust or kind_of(path) == Kind.SAFETENSORS:
            raise
    from .code import Environment

    saved = unpickle(path, environment := Environment(path.parent))
    with environment.active():  # a pickled module's state_dict() is its own code
        return state_dict_in(saved, path, shapes, key)


def state_dict_in(
    saved: object, path: Path, shapes: Shapes | None = None, key: str | None = None
) -> StateDict:
    """As `read_checkpoint`, of what has been read from `path`."""
    with reading(path, KIND):
        groups = _state_dicts(saved, path, key)
    shapes = shapes or {}
    spellings = {unwrapped(name): name for name in shapes} | {name: name for name in shapes}
    respelled = {place: _respelled(weights, spellings) for place, weights in groups.items()}
    return respelled[_choose(respelled, path, shapes, key)]


def choose_module(modules: Mapping[str, Any], path: Path, key: str | None) -> str:
    """Which of a checkpoint's pickled modules is meant."""
    groups = _state_dicts(modules, path, key)
    plain = {name: _respelled(groups.get(name, StateDict({}, {})), {}) for name in modules}
    return _choose(plain, path, {}, key)


def unpickle(path: Path, environment: Environment | None = None) -> object:
    """`torch.load`, with all that this may run."""
    import torch

    from .code import Environment
    from .quiet import quietly, reason

    if kind_of(path) == Kind.SHARDS:
        return read_shards(path, lambda shard: unpickle(shard, environment))
    try:
        with quietly(), (environment or Environment(path.parent)).active():
            return torch.load(path, map_location="cpu", weights_only=False, mmap=False)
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


def _state_dicts(saved: object, path: Path, key: str | None) -> dict[str, StateDict]:
    """Each dict of tensors, by its place."""
    groups: dict[str, StateDict] = {}
    metadata: dict[Place, Mapping[str, object]] = {}
    unread, count = [], 0

    def entries(place: Place, item: Any) -> Children:
        if callable(getattr(item, "state_dict", None)) and hasattr(item, "named_modules"):
            item = item.state_dict()
        if isinstance(item, list | tuple) and not place:
            return list(enumerate(item))
        if not isinstance(item, Mapping) or (place and _TRAINING.search(str(place[-1]))):
            return ()
        if isinstance(found := getattr(item, "_metadata", None), Mapping):
            metadata[place] = found
        return unpacked(item).items()

    for place, item in walk(saved, entries):
        if isinstance(item, Inert):
            _refuse_in_place_of_weights(item, place, path, key)
            if item.origin.startswith("torch._") and "." in str(place[-1]):
                unread.append((place, item.origin))
        elif place and (array := _array(item)) is not None:
            empty = StateDict({}, metadata.get(place[:-1], {}))
            groups.setdefault(name_of(place[:-1]), empty)[str(place[-1])] = array
            check_arrays(count := count + 1)
    for place, origin in unread:
        if name_of(place[:-1]) in groups:
            raise NeedsTrustError(f"{path} holds {place[-1]} as a pickled {origin}")
    return groups


def unpacked(state: Mapping[Any, Any]) -> dict[Any, Any]:
    """A quantised tensor as its integers, scale and zero point; a packed layer as its tensors."""
    plain = {}
    for key, item in state.items():
        is_packed = str(key).endswith(PACKED) and isinstance(item, tuple) and len(item) == 2
        parts = {f"{key}.weight": item[0], f"{key}.bias": item[1]} if is_packed else {key: item}
        for name, part in parts.items():
            if getattr(part, "is_quantized", False) is True:
                from .quantised import taken_apart

                part = SavedQuantised(*taken_apart(part))
            if isinstance(part, SavedQuantised):
                plain[f"{name}_scale"], plain[f"{name}_zero_point"] = part.scale, part.zero_point
                part = part.integers
            plain[name] = part
    return plain


def _refuse_in_place_of_weights(item: Inert, place: Place, path: Path, key: str | None) -> None:
    is_module = isinstance(item.state, dict) and {"_modules", "_parameters"} <= item.state.keys()
    if not place or (is_module and len(place) == 1 and place[0] in (*USUAL_PLACES, key)):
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


def _choose(groups: Mapping[str, StateDict], path: Path, shapes: Shapes, key: str | None) -> str:
    """The place of the one that is meant. Between a model and its average, only the user knows."""
    if not groups:
        raise InputError(f"{path} holds no dict of tensors.\nSave the module's state_dict().")
    places = list(groups)
    if key is not None:
        places = [key] if key in groups else [p for p in groups if p.startswith(f"{key}/")]
    if not places:
        names = some_of((place or "the top level" for place in groups), 20)
        raise InputError(f"--weights-key {key} is no state dict of {path}. It has {names}.")
    fitting = [place for place in places if not shapes.keys().isdisjoint(groups[place])]
    whole = [place for place in fitting if _shapes(groups[place]) == shapes]
    if shapes and not fitting:
        return places[0]  # the caller lists what does not fit
    places = fitting or places
    usual = [place for place in whole or places if place.partition("/")[0] in USUAL_PLACES]
    first, *others = usual or whole or places
    chosen = groups[first]
    rivals = [p for p in places if p in others or _could_replace(groups[p], chosen)]
    if unequal := [place for place in rivals if not _are_equal(groups[place], chosen)]:
        raise SeveralStateDictsError(path, [first, *unequal])
    return first


def _shapes(weights: StateDict) -> Shapes:
    return {key: array.shape for key, array in weights.items()}


def _could_replace(other: StateDict, weights: StateDict) -> bool:
    """Whether it has all the same tensors, perhaps within one more attribute."""
    inner = {key.partition(".")[2]: array.shape for key, array in other.items()}
    return any(_shapes(weights).items() <= found.items() for found in (_shapes(other), inner))


def _are_equal(other: StateDict, weights: StateDict) -> bool:
    return other is weights or (
        other.keys() == weights.keys()
        and all(np.array_equal(other[key], weights[key], equal_nan=True) for key in weights)
    )


def _respelled(weights: StateDict, own: Mapping[str, str]) -> StateDict:
    """`own` gives the model's key for each way to spell it."""
    names = {key: own.get(key) or own.get(unwrapped(key), unwrapped(key)) for key in weights}
    if len(set(names.values())) < len(names):
        return weights
    if "n_averaged" not in own and any(key.startswith("module.") for key in weights):
        names.pop("n_averaged", None)  # the count of torch's AveragedModel
    # A training harness, such as Lightning's, holds the model in an attribute of its own.
    inner = {key: own.get(unwrapped(name.partition(".")[2]), "") for key, name in names.items()}
    is_held = len({name.partition(".")[0] for name in names.values()}) == 1 and all(inner.values())
    if is_held and own.keys().isdisjoint(names.values()):
        names = inner
    if names == {key: key for key in weights}:
        return weights
    metadata = {
        new: weights.metadata[old]
        for key, name in names.items()
        for old, new in _module_paths(key, name)
        if old in weights.metadata
    }
    return StateDict({name: weights[key] for key, name in names.items()}, metadata)


def _module_paths(old_key: str, new_key: str) -> Iterator[tuple[str, str]]:
    """The modules around a tensor, from the innermost, as each of its two keys spells them."""

    def paths(key: str) -> Iterator[str]:
        parts = key.split(".")
        ends = (end for end in reversed(range(len(parts))) if parts[end] != "_orig_mod")
        return (".".join(parts[:end]) for end in ends)

    return zip(paths(old_key), paths(new_key), strict=False)


def unwrapped(key: str) -> str:
    parts = [part for part in key.split(".") if part != "_orig_mod"]
    return ".".join([*itertools.dropwhile(_WRAPPERS.__contains__, parts[:-1]), *parts[-1:]])
