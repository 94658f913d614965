"""Walk the lists, dicts or groups of a file. References may make them endless."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

from irconv import limits

Place = tuple[str | int, ...]
"""The keys and indices that lead to an item."""
Children = Collection[tuple[str | int, Any]]


def walk(root: object, children: Callable[[Place, Any], Children]) -> Iterator[tuple[Place, Any]]:
    """The root and all that is within it, depth first."""
    pending: list[Iterator[tuple[Place, Any]]] = [iter([((), root)])]
    count = 0
    while pending:
        if (found := next(pending[-1], None)) is None:
            pending.pop()
            continue
        yield found
        limits.check_depth(len(found[0]))
        if inner := children(*found):
            if (count := count + len(inner)) > limits.MAX_ITEMS:
                raise limits.LimitError.past("items", f"it holds over {limits.MAX_ITEMS:,}")
            pending.append(_placed(found[0], inner))


def _placed(outer: Place, children: Children) -> Iterator[tuple[Place, Any]]:
    return (((*outer, key), item) for key, item in children)


def name_of(place: Place) -> str:
    name = "/".join(map(str, place))
    if len(name) > (most := limits.MAX_NAME_LENGTH):
        raise limits.LimitError.past("names", f"{name[:40]!r}... has over {most:,} characters")
    return name
