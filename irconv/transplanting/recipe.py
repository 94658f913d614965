"""A recipe: what the user knows about a transplant, and irconv cannot derive."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from irconv.transplanting.formats import Wrapper
from irconv.transplanting.patterns import expanded, matches

_ALL = ".*"


@dataclass(frozen=True)
class Edit:
    """A change to the source layers that match, and whose weight has `axes` axes."""

    layers: Sequence[str] = (_ALL,)
    axes: int | None = None
    transpose: Sequence[int] = ()
    flip: bool | None = None
    """False says that the filters are right as they are."""
    reorder_rows: Sequence[int] = ()
    flattens: int | None = None
    """The layer reads a flattened image of so many channels."""

    def applies(self, name: str, rank: int) -> bool:
        return self.axes in (None, rank) and bool(matches(self.layers, name))


@dataclass(frozen=True)
class Addition:
    """A constant in the output: one, or one for each tensor that matches `beside`."""

    name: str
    value: Any
    beside: str | None = None
    shape: Sequence[int] | None = None
    dtype: str | None = None


@dataclass(frozen=True)
class Recipe:
    description: str = ""
    to: str | None = None
    partial: bool = False
    swap_rb: bool = False
    fuse_bn: bool = False
    weights_alone: bool = False
    filters: str | None = None
    dense: str | None = None
    epsilon: float | None = None
    image_layers: Sequence[str] = ()
    drop: Sequence[str] = ()
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)
    rename_pattern: Mapping[str, str] = field(default_factory=dict)
    words: Mapping[str, str] = field(default_factory=dict)
    edit: Sequence[Edit] = ()
    add: Sequence[Addition] = ()
    wrapper: Wrapper | None = None

    def new_name(self, name: str) -> str | None:
        """By the table, else by the first pattern that matches the whole name."""
        if name in self.rename:
            return self.rename[name]
        found = matches(self.rename_pattern, name)
        return expanded(found[0], self.rename_pattern[found[0].re.pattern]) if found else None

    def idle_rules(self, layers: Collection[tuple[str, int]]) -> Iterator[tuple[str, bool]]:
        """The rules that none of these source layers, each a name and a rank, sets off.

        With each comes whether weights would go unchanged, unnoticed, if it is misspelt.
        """
        names = {name for name, _ in layers}
        absent = [name for name in self.rename if name not in names]
        yield from ((f"rename {name}", False) for name in absent)
        lists = {key: getattr(self, key) for key in ("rename_pattern", "drop", "image_layers")}
        patterns = dict.fromkeys(chain(*lists.values(), *(edit.layers for edit in self.edit)))
        ranks: dict[str, set[int]] = defaultdict(set)
        for name, rank in layers:
            for match in matches(patterns, name):
                ranks[match.re.pattern].add(rank)
        # A layer that the recipe also renames is spelt right, and this source lacks it.
        sound = {_ALL, *(match.re.pattern for name in absent for match in matches(patterns, name))}
        for key, own in lists.items():
            changes_weights = key == "image_layers" and self.swap_rb
            for pattern in (pattern for pattern in own if not ranks[pattern]):
                yield f"{key} {pattern}", changes_weights and pattern not in sound
        for number, edit in enumerate(self.edit, 1):
            for pattern in edit.layers:
                if not any(edit.axes in (None, rank) for rank in ranks[pattern]):
                    yield f"edit {number}, for {pattern}", pattern not in sound
