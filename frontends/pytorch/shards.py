"""Weights in several files, with a JSON index that says which file has which tensor."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from irconv.errors import InputError
from irconv.files.stored import reading
from irconv.files.text import read_text
from irconv.limits import check_arrays
from irconv.wording import some_of

from .kinds import Kind, kind_of


def files_of(path: Path) -> list[Path]:
    """A checkpoint's own file, and its shards if it is an index."""
    return [path, *_shards(path)] if kind_of(path) == Kind.SHARDS else [path]


def read_shards(index: Path, read: Callable[[Path], object]) -> dict[str, object]:
    weights: dict[str, object] = {}
    for shard, keys in _shards(index).items():
        if not shard.is_file():
            raise InputError(f"{index} names {shard.name}, which is not beside it.")
        saved = None if kind_of(shard) == Kind.SHARDS else read(shard)
        held = saved if isinstance(saved, Mapping) else {}
        if lacking := [key for key in keys if key not in held]:
            raise InputError(
                f"{shard} lacks {some_of(lacking)}, which {index.name} places there.\n"
                "Are all the files of one download?"
            )
        weights |= {key: held[key] for key in keys}
    return weights


def _shards(index: Path) -> dict[Path, list[str]]:
    shards: dict[Path, list[str]] = {}
    with reading(index, "index of shards"):
        places = json.loads(read_text(index))["weight_map"]
        check_arrays(len(places))
        for key, name in places.items():
            if Path(name).name != name or "\\" in name:
                raise ValueError(f"{name!r} is not the name of a file beside it")
            shards.setdefault(index.parent / name, []).append(key)
    return shards
