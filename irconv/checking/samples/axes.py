"""The dynamic axes of a model's inputs: which are free, and what the others then are."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.samples.masks import find_mask
from irconv.checking.samples.uses import CARRIERS
from irconv.graph.dims import (
    Dim,
    declared,
    dims,
    evaluate,
    is_anonymous,
    measure,
    names_in,
    substitute,
)
from irconv.graph.families import ELEMENTWISE
from irconv.graph.metadata import perm
from irconv.graph.read import attr, is_op, required, upstream_of

Shapes = tuple[tuple[int, ...], ...]
"""Of all inputs, in the source's layout."""
Sizes = dict[str, int]
"""For each free name."""


class Axes:
    """Axes of one name get one size. Nameless ones go by position, as tokens and their mask do.

    `like` gives the shapes of a sample that runs: only what holds for it is taken to hold.
    Without `is_related`, no axis is taken for the sum of others unless it is declared so.
    """

    def __init__(
        self,
        model: ir.Model,
        like: Shapes | None = None,
        *,
        rank: int = 0,
        is_related: bool = True,
    ) -> None:
        self.model, ports = model, model.graph.inputs
        seen = list(map(_in_own_order, ports, like)) if like else [(0,) * rank] * len(ports)
        own = [
            [f"?{index}_{axis}" for axis in range(len(shape))] if (x := dims(port)) is None else x
            for index, (port, shape) in enumerate(zip(ports, seen, strict=True))
        ]
        known = measure(own, seen) if like else {}
        free: dict[str, str] = {}
        for axis, size in (pair for sizes in own for pair in enumerate(sizes)):
            for name in names_in(size):
                word = f"?{axis}" if is_anonymous(name) else re.sub(r"\W", "_", str(declared(name)))
                free.setdefault(name, f"{word}#{known[name]}" if name in known else word)
        caches = list(_caches(model)) if free else []
        free |= {  # a past is not as long as the new steps, whatever it is called
            name: f"past_{free[name]}"
            for name, both in caches
            if is_anonymous(name)
            or free[name] in (free.get(x) for x in names_in(both) if x != name)
        }
        sums = _sums(model, free, known, [size for _, size in caches]) if is_related else {}
        self.names: dict[str, Dim] = {**free, **sums}
        """Each name of the graph, in free names."""
        self.declared = [[self.translate(size) or 0 for size in sizes] for sizes in own]
        self.sizes: Sizes = {free[x]: size for x, size in known.items() if x not in sums}
        """Those of `like`."""
        self.pasts = {free[name] for name, _ in caches if name not in sums}
        leading = {name for x in self.declared if len(x) > 1 for name in names_in(x[0])}
        trailing = {name for x in self.declared for size in x[1:] for name in names_in(size)}
        self.free = list(dict.fromkeys(n for x in self.declared for s in x for n in names_in(s)))
        self.batches = [name for name in self.free if name in leading - trailing]

    def translate(self, size: Dim | None) -> Dim | None:
        """A size of the graph in free names, if they determine it."""
        return substitute(size, self.names)

    def shapes(self, sizes: Mapping[str, int]) -> Shapes:
        def shape(port: ir.Value, axes: Sequence[Dim]) -> tuple[int, ...]:
            own = tuple(evaluate(size, sizes) for size in axes)
            return tuple(own[axis] for axis in np.argsort(perm(port) or ())) or own

        return tuple(map(shape, self.model.graph.inputs, self.declared))


def _in_own_order(port: ir.Value, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(shape[axis] for axis in perm(port) or ()) or shape


def _caches(model: ir.Model) -> Iterator[tuple[str, Dim]]:
    """For each input that new steps are appended to, the name of its length, and the sum."""
    ports = set(model.graph.inputs)
    for node in model.graph.all_nodes():
        if is_op(node, "Concat") and (sizes := dims(node.outputs[0])) and len(sizes) > 2:
            axis, first = attr(node, "axis"), required(node)
            past, *new = ((dims(x) or [0] * len(sizes))[axis] for x in node.inputs if x)
            start = upstream_of(first, *CARRIERS)
            is_given = start in ports and past in (dims(start) or ()) and past not in new
            if is_given and isinstance(past, str) and names_in(past) == [past]:
                yield past, sizes[axis]


def _sums(
    model: ir.Model, free: Mapping[str, str], known: Sizes, caches: Sequence[Dim]
) -> dict[str, Dim]:
    """The names that stand for a sum of others, each by the best evidence."""
    sums: dict[str, Dim] = {}
    parts: set[str] = set()
    for name, size in _evidence(model, free, known, caches) if len(free) > 1 else ():
        names, translated = names_in(size), substitute(size, free)
        if name not in free or name in sums or name in parts or not isinstance(translated, str):
            continue
        holds = not known or substitute(size, known) == known.get(name)
        if holds and names != [size] and name not in names and sums.keys().isdisjoint(names):
            sums[name] = translated
            parts.update(names)
    used = {free[name] for name in parts}
    twins = {
        free[x]: size for x, size in sums.items() if free[x] not in used and not is_anonymous(x)
    }
    return {name: twins[word] for name, word in free.items() if word in twins} | sums


def _evidence(
    model: ir.Model, free: Mapping[str, str], known: Sizes, caches: Sequence[Dim]
) -> Iterator[tuple[str, Dim]]:
    """What the graph needs, then what a mask beside a cache is for, then what the file says."""
    plain: set[Dim] = set()
    for a, b in _meetings(model):
        if isinstance(a, str) and isinstance(b, str):
            yield from ((a, b), (b, a))
            plain.update((a, b) if a in free and b in free else ())
    masks = [port for port in model.graph.inputs if caches and find_mask(port)]
    others = [size for x in model.graph.inputs if x not in masks for size in dims(x) or ()]
    taken = {declared(size) for size in others} - {None}
    for size in (sizes[-1] for port in masks if (sizes := dims(port))):
        if isinstance(size, str) and size not in plain and declared(size) not in taken:
            yield from ((size, total) for total in caches)
    for name in free:
        yield from ((name, total) for total in caches if known)
        yield name, str(declared(name) or name).replace(" ", "")


def _meetings(model: ir.Model) -> Iterator[tuple[Dim, Dim]]:
    """Unlike sizes that an operator needs to be equal, unless one is 1."""
    for node in model.graph.all_nodes():
        shapes = [x[::-1] for value in node.inputs if value and (x := dims(value))]
        if is_op(node, "MatMul") and len(shapes) == 2:
            shapes = [shapes[0][:1], shapes[1][:2][-1:]]
        elif not is_op(node, *ELEMENTWISE):
            continue
        for first, second in itertools.combinations(shapes, 2):
            yield from ((a, b) for a, b in zip(first, second, strict=False) if a != b)
