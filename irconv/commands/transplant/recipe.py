"""A recipe: what the user knows about a transplant, and irconv cannot derive."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from pydantic import with_config

from irconv.commands.transplant import recipe_keys as keys
from irconv.commands.transplant.patterns import expanded, matches
from irconv.commands.transplant.recipe_keys import (
    Count,
    Name,
    Pattern,
    Permutation,
    Some,
    Switch,
    Text,
)
from irconv.weight_formats import Wrapper

_ALL = ".*"


@dataclass(frozen=True)
class Edit:
    """A change to the source layers that match, and whose weight has `axes` axes."""

    layers: Some[Pattern] = (_ALL,)
    axes: Count | None = None
    transpose: Permutation = ()
    flip: Switch | None = None
    """False says that the filters are right as they are."""
    reorder_rows: Permutation = ()
    flattens: Count | None = None
    """The layer reads a flattened image of so many channels."""
    output_order: Permutation = ()
    """The target has the same features in another order. The network's results do not change."""
    input_order: Permutation = ()

    def __post_init__(self) -> None:
        orders = self.transpose, self.reorder_rows, self.output_order, self.input_order
        if not (any(orders) or self.flip is not None or self.flattens):
            raise ValueError(
                " needs transpose, flip, reorder_rows, flattens, output_order or input_order."
            )

    def applies(self, name: str, rank: int) -> bool:
        return self.axes in (None, rank) and bool(matches(self.layers, name))


@dataclass(frozen=True)
class Joint:
    """Layers whose outputs are several parts, which take turns once for each head."""

    layers: Some[Pattern]
    parts: Some[Name]
    sizes: Some[Count] = ()
    heads: Count = 1

    def __post_init__(self) -> None:
        if len(set(self.parts)) < max(len(self.parts), 2):
            raise ValueError(" needs two or more `parts`, each with a name of its own.")
        if self.sizes and len(self.sizes) != len(self.parts):
            raise ValueError(f" has {len(self.parts)} parts and {len(self.sizes)} sizes.")


@dataclass(frozen=True)
class Addition:
    """A constant in the output: one, or one for each tensor that matches `beside`."""

    name: Name
    value: keys.Numbers
    beside: Pattern | None = None
    shape: keys.Sizes | None = None
    dtype: keys.TypeName | None = None

    def __post_init__(self) -> None:
        if self.beside:
            keys.check_template(self.beside, self.name)


@dataclass(frozen=True)
class Wrapping(Wrapper):
    key: Text
    beside: Mapping[Text, keys.Datum] = field(default_factory=dict)


@with_config(extra="forbid")  # so that no misspelt rule is ignored
@dataclass(frozen=True)
class Recipe:
    description: keys.Note = ""
    to: Text | None = None
    partial: Switch = False
    swap_rb: Switch = False
    fuse_bn: Switch = False
    weights_alone: Switch = False
    filters: keys.Filters | None = None
    dense: keys.Dense | None = None
    epsilon: keys.Epsilon | None = None
    image_layers: Some[Pattern] = ()
    drop: Some[Pattern] = ()
    groups: keys.Groups = field(default_factory=dict)
    rename: Mapping[Text, Name] = field(default_factory=dict)
    rename_pattern: keys.Templates = field(default_factory=dict)
    words: Mapping[keys.Role, Name] = field(default_factory=dict)
    split: Some[Joint] = ()
    join: Some[Joint] = ()
    edit: Some[Edit] = ()
    add: Some[Addition] = ()
    wrapper: Wrapping | None = None

    @property
    def states_parts(self) -> bool:
        """Whether it says how features are arranged, so that the graphs are not asked."""
        is_ordered = any(edit.output_order or edit.input_order for edit in self.edit)
        return bool(self.split or self.join) or is_ordered

    def names_after_split(self, name: str) -> list[str]:
        joint = next((each for each in self.split if matches(each.layers, name)), None)
        return [f"{name}:{part}" for part in joint.parts] if joint else [name]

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
