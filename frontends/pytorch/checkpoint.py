"""Checkpoints as people save them, as a flat dict of arrays. Without --trust, torch is not used."""

from __future__ import annotations

import json
import struct
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.errors import Error, InputError
from irconv.files.mapped import map_file
from irconv.graph.read import Array

from .kinds import Kind, kind_of
from .pickles import Inert, SavedTensor, UnreadableStorageError, read_pre_zip, read_zip

Weights = dict[str, Array]

USUAL_PLACES = ("state_dict", "model", "model_state_dict", "model_state", "net", "network")
_WRAPPERS = ("module", "_orig_mod")  # of DataParallel and of torch.compile
_SAFETENSORS_TYPES = {dtype.short_name().upper(): dtype for dtype in list(ir.DataType)[1:]} | {
    "BOOL": ir.DataType.BOOL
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
        groups = _read_as_data(path)
    except NeedsTrustError:
        if not trust:
            raise
        groups = dict(_state_dicts(unpickle(path), path))
    return _respelled(_choose(groups, path, keys), keys)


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


def _read_as_data(path: Path) -> dict[str, Weights]:
    readers = {
        Kind.PICKLE: read_zip,
        Kind.PRE_ZIP: read_pre_zip,
        Kind.SAFETENSORS: _read_safetensors,
    }
    kind = kind_of(path)
    if kind == Kind.TAR:
        raise NeedsTrustError(f"{path} is in PyTorch's first, tar format, which only torch reads")
    if kind not in readers:
        raise InputError(
            f"{path} is no checkpoint of torch.save or safetensors, or it is cut off.\n"
            "Is the download complete?"
        )
    try:
        return dict(_state_dicts(readers[kind](path), path))
    except Error:
        raise
    except UnreadableStorageError as error:
        raise NeedsTrustError(f"{path} holds a pickled {error}") from None
    except Exception as error:  # a damaged pickle may raise anything
        raise InputError(f"{path} is damaged: {error}.\nIs the download complete?") from None


def _read_safetensors(path: Path) -> Weights:
    data = map_file(path)
    start = 8 + struct.unpack_from("<Q", data)[0]
    index = json.loads(bytes(data[8:start]))
    index.pop("__metadata__", None)
    weights = {}
    for name, entry in index.items():
        first, end = (start + offset for offset in entry["data_offsets"])
        if end > len(data):
            raise EOFError(f"it ends within {name}")
        dtype = _SAFETENSORS_TYPES[entry["dtype"].replace("_", "").replace("E4M3", "E4M3FN")]
        weights[name] = np.frombuffer(data[first:end], dtype.numpy()).reshape(entry["shape"])
    return weights


def _state_dicts(saved: Any, path: Path, place: str = "") -> Iterator[tuple[str, Weights]]:
    """Each dict of tensors, with its place. For a module that was not loaded there is none."""
    if callable(getattr(saved, "state_dict", None)) and hasattr(saved, "named_modules"):
        saved = saved.state_dict()
    if isinstance(saved, Inert) and (not place or (saved.is_module and place in USUAL_PLACES)):
        what = "a whole pickled module" if saved.is_module else "a pickled object"
        raise NeedsTrustError(
            f"{path} holds {what} ({saved.origin})",
            "Else have the module's state_dict() saved, and give that with --weights.",
        )
    if isinstance(saved, list | tuple) and not place:
        saved = dict(enumerate(saved))
    if not isinstance(saved, Mapping):
        return
    arrays = {str(key): a for key, value in saved.items() if (a := _array(value)) is not None}
    if arrays:
        for key, value in saved.items():
            if isinstance(value, Inert) and value.origin.startswith("torch._") and "." in str(key):
                raise NeedsTrustError(f"{path} holds {key} as a pickled {value.origin}")
        yield place, arrays
    for key, value in saved.items():
        if not any(word in str(key).lower() for word in ("optim", "sched")):
            yield from _state_dicts(value, path, f"{place}/{key}".lstrip("/"))


def _array(value: Any) -> Array | None:
    if isinstance(value, SavedTensor):
        return value.array()
    if hasattr(value, "untyped_storage"):
        from .network import to_array

        return to_array(value)
    return value if isinstance(value, np.ndarray) else None


def _choose(groups: Mapping[str, Weights], path: Path, keys: Collection[str]) -> Weights:
    fitting = [
        place
        for place, weights in groups.items()
        if not _respelled(weights, keys).keys().isdisjoint(keys)
    ]
    places = fitting or list(groups)
    whole = [place for place in fitting if _respelled(groups[place], keys).keys() == set(keys)]
    usual = [place for place in places if place.partition("/")[0] in USUAL_PLACES]
    chosen = next((found for found in (places, whole, usual) if len(found) == 1), None)
    if not places:
        raise InputError(f"{path} holds no dict of tensors.\nSave the module's state_dict().")
    if chosen is None:
        names = ", ".join(place or "the top level" for place in places)
        raise InputError(f"{path} holds several state dicts: {names}.\nSave one by itself.")
    twins = [p for p in places if p != chosen[0] and groups[p].keys() == groups[chosen[0]].keys()]
    if twins:
        events.warn(f"Of {path.name}, {chosen[0]} was read, and not {', '.join(twins)}.")
    return groups[chosen[0]]


def _respelled(weights: Weights, keys: Collection[str]) -> Weights:
    own = {key: key for key in keys}
    own = {unwrapped(key): key for key in keys} | own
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
    while len(parts) > 1 and parts[0] in _WRAPPERS:
        del parts[0]
    return ".".join(parts)
