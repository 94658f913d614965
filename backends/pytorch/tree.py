"""The tree of a generated module's members: how each is reached, and how it is built."""

from __future__ import annotations

import keyword
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from irconv.codegen.expr import Binding, Bracketed, Expr, star, template
from irconv.codegen.merging import Definition, Merger, longest_repeat
from irconv.codegen.names import Namespace
from irconv.codegen.statements import Statement
from irconv.graph.modules import Scope, is_index

from .members import Members
from .words import SELF, nn

_MOST_GAPS = 8
"""For each item of a list: how many may be missing, which `nn.Identity` then stands for."""


class Tree:
    def __init__(self, members: Members, modules: Iterable[Scope], order: Sequence[Scope]) -> None:
        """`modules` are those that get a class. Members stand in `order`, and the rest before."""
        self._members = members
        self.classes: dict[Scope, Expr] = {}
        """The call that builds each of `modules`, as far as it is known."""
        self.sequences: set[Scope] = set()
        """The lists that are called as a whole."""
        self._tensors = members.constructors.keys() - members.layers
        found: dict[Scope, dict[Scope, None]] = defaultdict(dict)
        for path in *members.constructors, *modules:
            for end in range(len(path)):
                found[path[:end]][path[: end + 1]] = None
        places = {path: index for index, path in enumerate(order)}
        self.children: dict[Scope, list[Scope]] = defaultdict(list)
        for parent, own in found.items():
            self.children[parent] = sorted(own, key=lambda path: places.get(path, -1))
        self.lists = {path for path in found if self._is_list(path)}

    def items(self, path: Scope) -> list[int]:
        """The places of a list that are taken."""
        return sorted(int(x[-1]) for x in self.children[path] if x not in self._tensors)

    def access(self, path: Scope, start: Scope) -> Expr:
        """The member at `path`, within the class of the module at `start`."""
        if path == start:
            return SELF
        parent, name = self.access(path[:-1], start), path[-1]
        if self._is_item(path):
            return parent[int(name)]
        if _is_attribute(name):
            return Expr((parent, Binding.ATOM), f".{name}")
        getter: Expr = getattr(parent, f"get_{self._kind(path)}")
        return getter(name)

    def constructor_body(self, path: Scope, merger: Merger) -> list[Statement]:
        items = self._items(path, merger) if path in self.lists else []
        first = Expr("super().__init__")(*map(_unpacked, items))
        return [Statement([], line) for line in (first, *self._assignments(path, path, merger))]

    def assignment(self, path: Scope, start: Scope, value: Expr) -> Expr:
        if _is_attribute(path[-1]):
            return template("{} = {}", self.access(path, start), value)
        verb = f"register_{self._kind(path)}".replace("register_submodule", "add_module")
        setter: Expr = getattr(self.access(path[:-1], start), verb)
        return setter(path[-1], value)

    def _assignments(self, parent: Scope, start: Scope, merger: Merger) -> Iterator[Expr]:
        for path in self.children[parent]:
            if not self._is_item(path) and (value := self._constructor(path, merger)):
                yield self.assignment(path, start, value)
            if path not in self.classes:
                yield from self._assignments(path, start, merger)

    def _constructor(self, path: Scope, merger: Merger) -> Expr | None:
        if path in self.classes or path in self._members.constructors:
            return self.classes.get(path) or self._members.constructors[path]
        if path not in self.lists:
            return nn.Module()
        items = self._items(path, merger)
        if path in self.sequences:
            return nn.Sequential(*map(_unpacked, items))
        is_generator = len(items) == 1 and items[0]._binding == Binding.LAMBDA
        return nn.ModuleList(items[0] if is_generator else [*map(_unpacked, items)])

    def _items(self, path: Scope, merger: Merger) -> list[Expr]:
        """Constructors, and a generator for each run of like ones."""
        taken = self.items(path)
        calls = [
            (index in taken and self._constructor((*path, str(index)), merger)) or nn.Identity()
            for index in range(taken[-1] + 1)
        ]
        items = []
        while calls:
            is_ours = isinstance(calls[0], Bracketed) and isinstance(calls[0]._head, Definition)
            count, found = longest_repeat(merger, calls[: None if is_ours else 1], Namespace)
            if found and str(found[2]).startswith("range"):
                items.append(template("{} for {} in {}", *found))
            else:
                count = _equal_start(calls) if is_ours else 1
                items.append(
                    calls[0] if count == 1 else template("{} for _ in range({})", calls[0], count)
                )
            del calls[:count]
        return items

    def _is_list(self, path: Scope) -> bool:
        names = [x[-1] for x in self.children[path] if x not in self._tensors]
        if not names or path in self._members.layers or not all(map(is_index, names)):
            return False
        return max(map(int, names)) < _MOST_GAPS * (len(names) + 1)

    def _is_item(self, path: Scope) -> bool:
        return path[:-1] in self.lists and path not in self._tensors and is_index(path[-1])

    def _kind(self, path: Scope) -> str:
        if path in self._members.parameters:
            return "parameter"
        return "buffer" if path in self._tensors else "submodule"


def _equal_start(calls: Sequence[Expr]) -> int:
    return next((n for n, call in enumerate(calls) if str(call) != str(calls[0])), len(calls))


def _unpacked(item: Expr) -> Expr:
    return star(item) if item._binding == Binding.LAMBDA else item


def _is_attribute(name: str) -> bool:
    """Within a class, Python would mangle a name that starts with two underscores."""
    is_word = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return is_word and not name.startswith("__")
