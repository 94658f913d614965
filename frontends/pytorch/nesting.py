"""Inputs that `forward` takes within lists and dicts, named as torch.export names them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from irconv.errors import InputError

Place = tuple[str, ...]
"""A parameter of `forward`, and the keys or positions that lead to a tensor within it."""


def nested_places(names: Sequence[str], parameters: Sequence[str]) -> dict[str, Place]:
    """`features_0` may be a list's item, and `batch_image` or `batch.image` a dict's."""
    places = {}
    for name in names:
        owners = [p for p in parameters if name.startswith((f"{p}_", f"{p}.")) and p not in names]
        if owners and name not in parameters:
            owner = max(owners, key=len)
            places[name] = (owner, *_steps(name[len(owner) :]))
    return places


def _steps(rest: str) -> list[str]:
    """Without dots, a number is a position, and the words between numbers are a key."""
    if rest.startswith("."):
        return rest[1:].split(".")
    return [step.removeprefix("_") for step in re.split(r"_(\d+)(?=_|$)", rest) if step]


def nested(items: Iterable[tuple[Place, Any]]) -> Any:
    """The value that has each item at its place. Keys that count from 0 make a list."""
    groups: dict[str, list[tuple[Place, Any]]] = {}
    items = list(items)
    for place, item in items:
        if not place and len(items) > 1:
            raise InputError("one input is named as a tensor, and another as lying within it")
        if not place:
            return item
        groups.setdefault(place[0], []).append((place[1:], item))
    positions = [str(index) for index in range(len(groups))]
    if groups and groups.keys() == set(positions):
        return [nested(groups[position]) for position in positions]
    return {key: nested(group) for key, group in groups.items()}
