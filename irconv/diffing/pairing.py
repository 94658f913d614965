"""Which tensor of one graph is which of the other.

Tensors with the same numbers are the same, whatever they are called. Behind a fault there are none
such, and the layers' names decide; where those differ or repeat, the place in the graph does.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from irconv.codegen.names import identifier
from irconv.diffing.traces import Trace, gap, kind
from irconv.graph.images import image_orders
from irconv.graph.read import Array, is_op, is_stored
from irconv.verification.subject import Tensors, is_float

_MAX_PERMUTED_RANK = 5
_CLEARLY = 0.5
"""Another order of axes must leave less than this part of the distance."""
_REACH = 64
"""How many nodes behind its paired inputs a layer's partner is looked for."""


class Pairing:
    def __init__(self, a: Trace, b: Trace, ports: Mapping[str, str], tolerance: float) -> None:
        """`ports` maps those of A to those of B."""
        self._a, self._b, self._tolerance = a, b, tolerance
        self._images = {value.name for value in image_orders(a.model)}
        self._to_b = dict(ports)
        self.to_a = {theirs: mine for mine, theirs in ports.items()}
        self._pair_equals()
        self._pair_namesakes()
        for name in self._unpaired():
            if candidates := list(self._in_same_place(name)):
                self._pair(name, min(candidates, key=lambda other: self._error(name, other)))
        self._pair_lone_gaps()

    def expected(self) -> Tensors:
        """For each paired tensor of B, the numbers that A has, in B's layout."""
        return {
            theirs: self._arranged(mine, theirs)
            for theirs, mine in self.to_a.items()
            if mine in self._a.tensors and theirs in self._b.tensors
        }

    def _pair(self, mine: str, theirs: str) -> None:
        self._to_b[mine], self.to_a[theirs] = theirs, mine

    def _unpaired(self) -> list[str]:
        return [name for name in self._a.steps if name not in self._to_b]

    def _pair_equals(self) -> None:
        by_size: dict[int, list[tuple[str, float]]] = defaultdict(list)
        for name in self._b.steps:
            if name not in self.to_a:
                by_size[self._b.tensors[name].size].append((name, _mass(self._b.tensors[name])))
        for name in self._unpaired():
            tensor, label = self._a.tensors[name], _label(self._a, name)
            if not tensor.size or not 0 < float(np.ptp(tensor)) < math.inf:
                continue  # all constant tensors look alike
            mass, slack = _mass(tensor), self._tolerance * float(np.abs(tensor).max())
            near = [x for x, other in by_size[tensor.size] if abs(other - mass) <= slack]
            near.sort(
                key=lambda x: [p != q for p, q in zip(_label(self._b, x), label, strict=True)]
            )
            free = (x for x in near if x not in self.to_a)
            if equal := next((x for x in free if self._error(name, x) <= self._tolerance), None):
                self._pair(name, equal)

    def _pair_namesakes(self) -> None:
        mine, theirs = _by_unique_label(self._a), _by_unique_label(self._b)
        for label, name in mine.items():
            other = theirs.get(label)
            is_free = other and name not in self._to_b and other not in self.to_a
            if other and is_free and self._a.tensors[name].size == self._b.tensors[other].size:
                self._pair(name, other)

    def _pair_lone_gaps(self) -> None:
        """One layer on either side, between paired ones, is a pair whatever it computes."""

        def between(trace: Trace, end: str, paired: Collection[str]) -> list[str]:
            nodes = trace.region(end, paired)[0] if trace.values[end].producer() else []
            names = (value.name or "" for node in nodes for value in node.outputs)
            return [name for name in names if name in trace.tensors and name not in paired]

        a, b = self._a, self._b
        for mine, theirs in list(self._to_b.items()):
            match between(a, mine, self._to_b), between(b, theirs, self.to_a):
                case [name], [other] if a.tensors[name].shape == b.tensors[other].shape:
                    self._pair(name, other)

    def _in_same_place(self, name: str) -> Iterator[str]:
        """B's first layers of the same kind that are computed from the same paired tensors."""
        a, b = self._a, self._b
        starts = {self._to_b[start] for start in a.region(name, self._to_b)[1]}
        pending = deque(n for start in sorted(starts) for n in b.values[start].consumers())
        for _ in range(_REACH):
            if not pending:
                return
            node = pending.popleft()
            free = [value for value in node.outputs if value.name not in self.to_a]
            if kind(node) != kind(a.node(name)):
                if not is_op(node, "Shape", "Size"):
                    pending.extend(reader for value in free for reader in value.consumers())
                continue
            for other in (value.name or "" for value in free if value.name in b.tensors):
                is_alike = _weight_size(a, name) == _weight_size(b, other)
                if is_alike and b.region(other, self.to_a)[1] == starts:
                    yield other

    def _error(self, mine: str, theirs: str) -> float:
        return gap(self._b.tensors[theirs], self._arranged(mine, theirs)).error

    def _arranged(self, mine: str, theirs: str) -> Array:
        """Both graphs hold images channels-first, and other tensors in any order."""
        want, got = self._a.tensors[mine], self._b.tensors[theirs]
        if not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):
            return want
        if want.size != got.size or (want.shape == got.shape and mine in self._images):
            return want
        orders = itertools.permutations(range(want.ndim)) if want.ndim <= _MAX_PERMUTED_RANK else ()
        views = [view for view in map(want.transpose, orders) if view.shape == got.shape]
        first, *others = views or [want.reshape(got.shape)]
        if not others:
            return first
        best = min(others, key=lambda view: _distance(got, view))
        return best if _distance(got, best) < _CLEARLY * _distance(got, first) else first


def _label(trace: Trace, name: str) -> tuple[str, str]:
    return identifier(trace.layer(name)).lower(), kind(trace.node(name))


def _by_unique_label(trace: Trace) -> dict[tuple[str, str], str]:
    names = defaultdict(list)
    for name in trace.steps:
        names[_label(trace, name)].append(name)
    return {label: found[0] for label, found in names.items() if len(found) == 1}


def _distance(got: Array, want: Array) -> float:
    """A mean, so that a few wrong elements do not hide that the others fit."""
    with np.errstate(all="ignore"):
        return _mass(np.subtract(got, want, dtype=np.float32))


def _mass(tensor: Array) -> float:
    """A number that no change of layout alters."""
    return float(np.abs(tensor).mean(dtype=np.float64)) if tensor.size else 0.0


def _weight_size(trace: Trace, name: str) -> int:
    stored = [x for x in trace.node(name).inputs if x and is_stored(x) and is_float(x)]
    return max((x.const_value.size for x in stored if x.const_value), default=0)
