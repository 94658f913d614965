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
    yield (), root
    pending: list[tuple[Place, Iterator[tuple[str | int, Any]]]]
    pending, count = [((), iter(children((), root)))], 0
    while pending:
        outer, rest = pending[-1]
        if (child := next(rest, None)) is None:
            pending.pop()
            continue
        place, item = (*outer, child[0]), child[1]
        yield place, item
        inner = children(place, item)
        limits.check_depth(len(place))
        if (count := count + len(inner)) > limits.MAX_ITEMS:
            raise limits.LimitError.past("items", f"it holds over {limits.MAX_ITEMS:,}")
        pending.append((place, iter(inner)))


def name_of(place: Place) -> str:
    name = "/".join(map(str, place))
    if len(name) > (most := limits.MAX_NAME_LENGTH):
        raise limits.LimitError.past("names", f"{name[:40]!r}... has over {most:,} characters")
    return name
