"""A file of weights alone, as IR: initializers in the file's order, and no nodes or ports.

An array is named by its path in the file, with `/` between the parts. In a list it has only its
position, counted from 0: `arr_3`, as numpy.savez would say, or `arr_3/1` if the list is nested.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv import events, limits
from irconv.errors import InputError
from irconv.files.nesting import Children, Place, name_of, walk
from irconv.files.stored import Packed, Stored, reading
from irconv.graph.build import Builder, new_model
from irconv.graph.metadata import Role
from irconv.graph.read import Array
from irconv.graph.tensors import lazy
from irconv.wording import some_of

POSITION = "irconv.position"
"""On an array that has no name: its index in each list around it, such as `3` or `3,1`."""
ALIAS = "irconv.alias"
"""On an array whose key says little: the name of its variable, where the file tells that too."""
FACTS = "irconv.facts"
"""On the model: JSON of the numbers and short texts saved beside the weights, such as `epoch`."""
VERSIONS = "irconv.versions"
"""On the model of a PyTorch state dict: JSON of the version of each module, by its path."""

_WRAPPERS = re.compile(r"blobs|model|(model[ _])?(params?|parameters|weights|values)([ _]values)?")
_TRAINING = re.compile("optim|momentum|velocit|gradient|updates", re.IGNORECASE)
_STATISTIC = re.compile(r"\b(avg|moving|running)_(mean|var|variance)$")

_Arrays = list[tuple[Place, Stored]]


class StateDict(dict[str, Array]):
    """With PyTorch's `_metadata`, which tells each module the version of it that was saved."""

    def __init__(self, arrays: Mapping[str, Array], metadata: Mapping[str, Any]) -> None:
        super().__init__(arrays)
        self.metadata = metadata


def with_versions(arrays: Mapping[str, Array], source: ir.Model) -> StateDict:
    """What was made of a source, with the versions of those of its modules that kept their keys."""
    changed = arrays.keys() ^ source.graph.initializers.keys()
    parts = [key.split(".") for key in changed]
    touched = {".".join(path[:end]) for path in parts for end in range(len(path))}
    versions = json.loads(source.metadata_props.get(VERSIONS, "{}"))
    return StateDict(arrays, {p: {"version": v} for p, v in versions.items() if p not in touched})


def set_versions(model: ir.Model, state: StateDict) -> None:
    entries = {path: x.get("version") for path, x in state.metadata.items() if isinstance(x, dict)}
    if versions := {path: x for path, x in entries.items() if _is_number(x)}:
        model.metadata_props[VERSIONS] = json.dumps(versions)


def is_weights_alone(model: ir.Model) -> bool:
    return not (len(model.graph) or model.graph.inputs or model.graph.outputs)


def facts(model: ir.Model) -> dict[str, Any]:
    return dict(json.loads(model.metadata_props.get(FACTS, "{}")))


def position(value: ir.Value) -> tuple[int, ...] | None:
    text = value.metadata_props.get(POSITION)
    return tuple(map(int, text.split(","))) if text else None


def groups(model: ir.Model) -> list[list[ir.Value]]:
    """The unnamed arrays, layer by layer.

    A nested list says itself what belongs together. In a flat one, each array of two or more
    axes starts a group.
    """
    found: list[list[ir.Value]] = []
    previous = None
    for value in model.graph.initializers.values():
        if (place := position(value)) is None:
            continue
        if place[:-1] != previous or (len(place) == 1 and len(value.shape or ()) > 1):
            found.append([])
        found[-1].append(value)
        previous = place[:-1]
    return found


def weights_model(
    saved: object, path: Path, framework: str, files: Sequence[Path] = (), key: str | None = None
) -> ir.Model:
    """The IR of the arrays in what a file holds, however that is nested.

    `files` are all that they were read from, if `path` is not the only one. `key` is the entry
    that holds the weights, where the user has said so.
    """
    model = new_model(path.stem, f"{path.name} ({framework})")
    builder = Builder(model)
    with reading(path, "file of weights"):
        arrays, beside = _unwrapped(saved, _arrays(saved), path, key)
        names = [_name(place) for place, _ in arrays]
        # Views and references make much of few bytes.
        file_bytes = sum(file.stat().st_size for file in files or [path])
        limits.check_expansion(sum(array.nbytes for _, array in arrays), file_bytes)
    if not arrays:
        raise InputError(f"{path} holds no arrays of numbers, so it is no file of weights.")
    for name, (place, array) in zip(names, arrays, strict=True):
        is_learned = array.dtype.kind not in "biu" and not _STATISTIC.search(name)
        role = Role.PARAMETER if is_learned else Role.BUFFER
        value = builder.stored(name, _tensor(array, f"{path}: {name}"), role)
        if all(isinstance(part, int) for part in place):
            value.metadata_props[POSITION] = ",".join(map(str, place or (0,)))
    set_facts(model, beside)
    return model


def set_facts(model: ir.Model, saved: Mapping[str, object]) -> None:
    """Record the entries that are a number, a short text or a few numbers."""
    found = {}
    for key, value in itertools.islice(saved.items(), limits.MAX_ARRAYS):
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            if 0 < value.size <= 16 and value.dtype.itemsize <= 8:  # JSON has no long double
                found[key] = value.tolist()
        elif _is_number(value) or (isinstance(value, str) and len(value) < 256):
            found[key] = value
    if found:
        model.metadata_props[FACTS] = json.dumps(found)


def _tensor(array: Stored, label: str) -> ir.TensorProtocol:
    try:
        dtype = ir.DataType.from_numpy(array.dtype.newbyteorder("="))
    except TypeError:
        raise InputError(f"{label} is of the type {array.dtype}, which ONNX lacks.") from None
    if isinstance(array, Packed):
        return lazy(array.unpack, array.shape, dtype)
    if not array.dtype.isnative:
        return lazy(lambda: array, array.shape, dtype)
    return ir.Tensor(array.view(dtype.numpy()), dtype)


def _name(place: Place) -> str:
    name = name_of(place or (0,))
    name = f"arr_{name}" if not place or isinstance(place[0], int) else name
    return name.encode(errors="replace").decode() or "unnamed"


def _unwrapped(
    saved: object, arrays: _Arrays, path: Path, key: str | None
) -> tuple[_Arrays, Mapping[str, object]]:
    """The weights and what lies beside them, as in `{"param values": [...], "mean value": ...}`."""
    entries: dict[str, _Arrays] = {}
    for place, array in arrays if isinstance(saved, dict) else ():
        entries.setdefault(str(place[0]), []).append((place[1:], array))
    holders = [name for name, held in entries.items() if held[0][0]]
    if key is not None and key not in holders:
        known = some_of(holders, 10) or "none"
        raise InputError(f"--weights-key {key} is no entry of weights in {path}. It has {known}.")
    if not isinstance(saved, dict):
        return arrays, {}
    if key is not None:
        return entries[key], saved
    wrappers = [name for name in holders if _WRAPPERS.fullmatch(name.lower())]
    if len(wrappers) != 1:
        return arrays, {name: value for name, value in saved.items() if not _is_array(value)}
    weights = entries.pop(wrapper := wrappers[0])
    rivals = [
        n for n, held in entries.items() if not _TRAINING.search(n) and _rivals(held, weights)
    ]
    if rivals:
        raise InputError(
            f"{path} holds several sets of weights: {some_of([wrapper, *rivals], 10)}.\n"
            "Name one with --weights-key, or save it by itself."
        )
    if entries:
        names = ", ".join(map(repr, itertools.islice(entries, 10)))
        events.warn(f"Of {path.name}, {wrapper!r} was read as the weights, and not {names}.")
    return weights, saved


def _rivals(first: _Arrays, second: _Arrays) -> bool:
    """Whether these are other values for the same arrays, as a model's and its average's are."""

    def values(array: Stored) -> Array:
        return array.unpack() if isinstance(array, Packed) else array

    if {place: x.shape for place, x in first} != {place: x.shape for place, x in second}:
        return False
    others = dict(second)
    return any(not np.array_equal(values(x), values(others[place])) for place, x in first)


def _arrays(saved: object) -> _Arrays:
    found = []
    for place, item in walk(saved, _children):
        if _is_array(item):
            found.append((place, item if isinstance(item, Packed) else np.asarray(item)))
            limits.check_arrays(len(found))
    return found


def _children(_: Place, item: Any) -> Children:
    if isinstance(item, dict):
        return item.items()
    if not isinstance(item, list | tuple):
        return ()
    # Among arrays, a plain number is a parameter too, and the group's length counts it.
    if any(map(_is_array, item)):
        item = [np.array(part) if _is_number(part) else part for part in item]
    return list(enumerate(item))


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic | Packed) and value.dtype.kind not in "SU"


def _is_number(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)
