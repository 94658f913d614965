"""A file of weights alone, as IR: initializers in the file's order, and no nodes or ports.

An array is named by its path in the file, with `/` between the parts. In a list it has only its
position, counted from 0: `arr_3`, as numpy.savez would say, or `arr_3/1` if the list is nested.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.errors import InputError
from irconv.files.compression import check_expansion
from irconv.files.stored import Packed, Stored, reading
from irconv.graph.build import Builder, new_model
from irconv.graph.metadata import Role
from irconv.graph.tensors import lazy

POSITION = "irconv.position"
"""On an array that has no name: its index in each list around it, such as `3` or `3,1`."""
ALIAS = "irconv.alias"
"""On an array whose key says little: the name of its variable, where the file tells that too."""
FACTS = "irconv.facts"
"""On the model: JSON of the numbers and short texts saved beside the weights, such as `epoch`."""

MAX_ARRAYS = 100_000
MAX_DEPTH = 32
MAX_ITEMS = 2_000_000

_WRAPPERS = re.compile(r"blobs|model|(model[ _])?(params?|parameters|weights|values)([ _]values)?")
_STATISTIC = re.compile(r"\b(avg|moving|running)_(mean|var|variance)$")

Place = tuple[str | int, ...]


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
    saved: object, path: Path, framework: str, files: Sequence[Path] = ()
) -> ir.Model:
    """The IR of the arrays in what a file holds, however that is nested.

    `files` are all that they were read from, if `path` is not the only one.
    """
    model = new_model(path.stem, f"{path.name} ({framework})")
    builder = Builder(model)
    weights, beside = _unwrapped(saved, path)
    arrays = list(itertools.islice(_arrays(weights, path), MAX_ARRAYS + 1))
    if not 0 < len(arrays) <= MAX_ARRAYS:
        count = f"over {MAX_ARRAYS:,}" if arrays else "no"
        raise InputError(f"{path} holds {count} arrays of numbers, as no file of weights does.")
    with reading(path, "file of weights"):  # views and references make much of few bytes
        file_bytes = sum(file.stat().st_size for file in files or [path])
        check_expansion(sum(array.nbytes for _, array in arrays), file_bytes)
    for place, array in arrays:
        name = "/".join(str(part) for part in place or (0,))
        name = f"arr_{name}" if not place or isinstance(place[0], int) else name
        name = name.encode(errors="replace").decode() or "unnamed"
        is_learned = array.dtype.kind not in "biu" and not _STATISTIC.search(name)
        role = Role.PARAMETER if is_learned else Role.BUFFER
        value = builder.stored(name, as_tensor(array, f"{path}: {name}"), role)
        if all(isinstance(part, int) for part in place):
            value.metadata_props[POSITION] = ",".join(map(str, place or (0,)))
    set_facts(model, beside)
    return model


def set_facts(model: ir.Model, saved: Mapping[Any, object]) -> None:
    """Record the entries that are a number, a short text or a few numbers."""
    found = {}
    for key, value in saved.items():
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            if value.size <= 16:
                found[_key_text(key)] = value.tolist()
        elif _is_number(value) or (isinstance(value, str) and len(value) < 256):
            found[_key_text(key)] = value
    if found:
        model.metadata_props[FACTS] = json.dumps(found)


def as_tensor(array: Stored, label: str) -> ir.TensorProtocol:
    try:
        dtype = ir.DataType.from_numpy(array.dtype.newbyteorder("="))
    except TypeError:
        raise InputError(f"{label} is of the type {array.dtype}, which ONNX lacks.") from None
    if isinstance(array, Packed):
        return lazy(array.unpack, array.shape, dtype)
    if not array.dtype.isnative:
        return lazy(lambda: array, array.shape, dtype)
    return ir.Tensor(array.view(dtype.numpy()), dtype)


def _unwrapped(saved: object, path: Path) -> tuple[object, Mapping[Any, object]]:
    """The weights and what lies beside them, as in `{"param values": [...], "mean value": ...}`."""
    if not isinstance(saved, dict):
        return saved, {}
    keys = [
        key
        for key, value in saved.items()
        if isinstance(value, dict | list | tuple) and _WRAPPERS.fullmatch(_key_text(key).lower())
        if any(_arrays(value, path))
    ]
    if len(keys) != 1:
        return saved, {key: value for key, value in saved.items() if not _is_array(value)}
    beside = {key: value for key, value in saved.items() if key != keys[0]}
    if others := dict.fromkeys(str(place[0]) for place, _ in _arrays(beside, path)):
        names = ", ".join(map(repr, itertools.islice(others, 10)))
        events.warn(f"Of {path.name}, {keys[0]!r} was read as the weights, and not {names}.")
    return saved[keys[0]], beside


def _arrays(saved: object, path: Path) -> Iterator[tuple[Place, Stored]]:
    pending: list[tuple[Place, Any]] = [((), saved)]
    count = 0
    while pending:
        place, item = pending.pop()
        children: list[tuple[str | int, object]] = []
        if _is_array(item):
            yield place, item if isinstance(item, Packed) else np.asarray(item)
        elif isinstance(item, dict):
            children = [(_key_text(key), value) for key, value in item.items()]
        elif isinstance(item, list | tuple):
            # Among arrays, a plain number is a parameter too, and the group's length counts it.
            if any(map(_is_array, item)):
                item = [np.array(part) if _is_number(part) else part for part in item]
            children = list(enumerate(item))
        count += len(children)
        if len(place) > MAX_DEPTH or count > MAX_ITEMS:
            raise InputError(
                f"{path} nests over {MAX_DEPTH} deep or holds over {MAX_ITEMS:,} items, "
                "as no file of weights does."
            )
        pending += [((*place, key), value) for key, value in reversed(children)]


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic | Packed) and value.dtype.kind not in "SU"


def _is_number(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)


def _key_text(key: object) -> str:
    parts = key[:MAX_DEPTH] if isinstance(key, tuple) else (key,)
    return "/".join(
        str(part)[:1024] if isinstance(part, str | np.generic) or _is_number(part) else "_"
        for part in parts
    )
