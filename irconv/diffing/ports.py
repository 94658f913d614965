"""Which port of one model is which of the other, and how their layouts differ."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from irconv.codegen.names import identifier
from irconv.diffing.sides import Side
from irconv.errors import InputError
from irconv.graph.dims import Dim, dims, rank, set_dims
from irconv.graph.functions import to_first, to_last
from irconv.graph.images import image_orders
from irconv.graph.read import Array

Perm = tuple[int, ...]


@dataclass(frozen=True)
class Link:
    """`b's tensor == a's tensor.transpose(perm)`, where `a` and `b` count the ports."""

    a: int
    b: int
    perm: Perm | None


class Alignment:
    def __init__(self, a: Side, b: Side) -> None:
        self._a, self._b = a, b
        self._channel_axes = {
            value: order[1] for side in (a, b) for value, order in image_orders(side.model).items()
        }
        first, second = a.model.graph, b.model.graph
        self.inputs = self._link("input", first.inputs, second.inputs)
        self.outputs = self._link("output", first.outputs, second.outputs)
        for link in self.inputs:
            self._require_fit(first.inputs[link.a], second.inputs[link.b], link.perm)

    def narrowed(self) -> ir.Model:
        """A's model, with only those sizes free that B leaves free too."""
        model = self._a.model.clone()
        fixed: dict[Dim, int] = {}
        for link in self.inputs:
            port, other = model.graph.inputs[link.a], self._b.model.graph.inputs[link.b]
            theirs = _permuted(dims(other), _inverse(link.perm))
            if (mine := dims(port)) is None or theirs is None:
                set_dims(port, mine or theirs)
                continue
            sizes = list(zip(mine, theirs, strict=True))
            fixed |= {x: y for x, y in sizes if isinstance(x, str) and isinstance(y, int)}
        for port in model.graph.inputs:
            if (mine := dims(port)) is not None:
                set_dims(port, [fixed.get(size, size) for size in mine])
        return model

    def inputs_for_b(self, inputs: Sequence[Array]) -> list[Array]:
        ports = self._b.model.graph.inputs
        return [
            _as_type(x, port) for x, port in zip(_to_b(self.inputs, inputs), ports, strict=True)
        ]

    def outputs_for_b(self, outputs: Sequence[Array]) -> list[Array]:
        return _to_b(self.outputs, outputs)

    def outputs_for_a(self, outputs: Sequence[Array]) -> list[Array]:
        return [transposed(outputs[link.b], _inverse(link.perm)) for link in self.outputs]

    def _link(self, kind: str, mine: Sequence[ir.Value], theirs: Sequence[ir.Value]) -> list[Link]:
        """By the source's names, by their own, by those cleaned, and what is left by order."""
        if len(mine) != len(theirs):
            first, second = (", ".join(v.name or "" for v in ports) for ports in (mine, theirs))
            advice = "\nChoose those to compare with --outputs and --outputs-b."
            raise InputError(
                f"{self._a.label} has the {kind}s {first}, and {self._b.label} has {second}."
                + advice * (kind == "output")
            )
        keys: list[Callable[[Side, ir.Value], str]] = [
            Side.source_name,
            lambda side, port: port.name or "",
            lambda side, port: identifier(side.source_name(port)).lower(),
            lambda side, port: "",
        ]
        partners: dict[int, int] = {}
        for key in keys:
            for i, port in enumerate(mine):
                free = (j for j in range(len(theirs)) if j not in partners.values())
                same = [j for j in free if key(self._b, theirs[j]) == key(self._a, port)]
                if same and i not in partners:
                    partners[i] = same[0]
        return [Link(i, j, self._perm(mine[i], theirs[j])) for i, j in sorted(partners.items())]

    def _perm(self, mine: ir.Value, theirs: ir.Value) -> Perm | None:
        count = rank(mine) or rank(theirs) or 0
        if count < 3:
            return None
        guesses = list(self._layouts(mine, theirs, count))
        fitting = (perm for perm in guesses if _fit(_permuted(dims(mine), perm), dims(theirs)))
        return next(fitting, guesses[0])

    def _layouts(self, mine: ir.Value, theirs: ir.Value, count: int) -> Iterator[Perm | None]:
        """The best evidence first. The numbers have no say, or they could hide a fault."""

        def change(first: int, second: int) -> Perm | None:
            return None if first == second else to_last(count) if first == 1 else to_first(count)

        axes = self._channel_axes.get(mine), self._channel_axes.get(theirs)
        if axes[0] and axes[1]:
            yield change(axes[0], axes[1])
        entries = self._a.reported(mine), self._b.reported(theirs)
        first, second = (tuple(entry.perm) if entry and entry.perm else None for entry in entries)
        if first or second:
            yield tuple((_inverse(first) or range(count))[i] for i in second or range(count))
        usual = {"nchw": 1, "nhwc": count - 1, None: None}
        known = [
            axis if side.has_graph else usual[side.usual_layout]
            for side, axis in zip((self._a, self._b), axes, strict=True)
        ]
        if known[0] and known[1]:
            yield change(known[0], known[1])
        yield from (None, to_last(count), to_first(count))

    def _require_fit(self, mine: ir.Value, theirs: ir.Value, perm: Perm | None) -> None:
        if not _fit(_permuted(dims(mine), perm), dims(theirs)):
            raise InputError(
                f"{self._a.label} takes {mine.name} {mine.shape}, and {self._b.label} takes "
                f"{theirs.name} {theirs.shape}: no input fits both.\n"
                "Change their sizes with --input-shape or --input-shape-b."
            )


def transposed(array: Array, perm: Sequence[int] | None) -> Array:
    is_fit = perm and isinstance(array, np.ndarray) and array.ndim == len(perm)
    return array.transpose(perm) if is_fit else array


def _to_b(links: Sequence[Link], arrays: Sequence[Array]) -> list[Array]:
    return [transposed(arrays[x.a], x.perm) for x in sorted(links, key=lambda link: link.b)]


def _as_type(array: Array, port: ir.Value) -> Array:
    return array.astype(port.dtype.numpy(), copy=False) if port.dtype else array


def _inverse(perm: Perm | None) -> Perm | None:
    return perm and tuple(map(int, np.argsort(perm)))


def _permuted(sizes: Sequence[Dim] | None, perm: Perm | None) -> Sequence[Dim] | None:
    return [sizes[axis] for axis in perm] if sizes and perm and len(perm) == len(sizes) else sizes


def _fit(first: Sequence[Dim] | None, second: Sequence[Dim] | None) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        x == y or isinstance(x, str) or isinstance(y, str)
        for x, y in zip(first, second, strict=True)
    )
