"""Pair the inner tensors of two models that do not share their names.

Tensors with the same numbers are the same, whatever they are called. After a fault there are none
such, and the layers' names decide; where those differ or repeat, the place in the graph does.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv import passes
from irconv.checking.causes import operator_kind
from irconv.checking.decisions import conditions, is_random, is_step
from irconv.checking.measures import default_tolerance, difference
from irconv.checking.noise import share_precision
from irconv.checking.pair import Pair
from irconv.checking.ports import Perm, rename
from irconv.checking.segments import layer_results
from irconv.checking.subject import Sample, Subject, is_float
from irconv.checking.tracing import trace_to_disk
from irconv.codegen.names import identifier
from irconv.files.names import temporary_folder
from irconv.graph import metadata
from irconv.graph.dataflow import upstream
from irconv.graph.images import image_orders
from irconv.graph.read import Array, is_op, is_stored, producer, required

_MAX_PERMUTED_RANK = 5
_CLEARLY = 0.5
"""Another order of axes must leave less than this part of the distance."""
_REACH = 64
"""How many nodes after its paired inputs a layer's partner is looked for."""


def by_numbers(
    reference: Subject, candidate: Subject, sample: Sample, known: Mapping[str, str] | None = None
) -> Pair:
    """Both as graphs in one form, with the candidate's tensors under the reference's names.

    `known` has the candidate's name for some of the reference's tensors.
    """
    sides = reference, candidate
    if not all(side.has_layers for side in sides):
        return Pair(reference, candidate)
    fuse = len({_has_batch_norm(side.model) for side in sides}) > 1
    with temporary_folder() as scratch:
        first, second = (_Traced(side, sample, Path(scratch), fuse=fuse) for side in sides)
        matcher = _Matcher(first, second, known or {})
        agreeing = set(filter(matcher.agrees, matcher.to_candidate))
        perms = {
            n: matcher.perm(n, x) for n, x in matcher.to_candidate.items() if n in first.tensors
        }
    names = {}
    for name, twin in matcher.to_candidate.items():
        value = second.values[twin]
        names[value] = name
        share_precision(first.values[name], value)
        if not value.is_graph_input() and not value.is_graph_output():
            metadata.set_perm(value, perms[name])
    rename(second.model, names)
    paired = matcher.to_candidate.keys()
    return Pair(
        Subject(reference.label, first.model, prepare=reference.prepare),
        Subject(candidate.label, second.model, shown=paired, prepare=candidate.prepare),
        agreeing,
    )


class _Traced:
    """A graph in the form that all frameworks share, with what each of its layers computes."""

    def __init__(self, side: Subject, sample: Sample, scratch: Path, *, fuse: bool) -> None:
        self.model = model = side.model.clone()
        for apply in passes.TIDYING:
            apply(model)
        passes.set_layout(model, "nchw")
        if fuse:
            passes.fuse_batch_norm(model)
        passes.recover_linear(model)
        for value in (value for node in model.graph for value in node.outputs):
            if not value.is_graph_output():
                metadata.set_perm(value, None)
        graph = Subject(side.label, model, prepare=side.prepare)
        self.ports = [port.name or "" for port in (*model.graph.inputs, *model.graph.outputs)]
        self.values = graph.values | {
            port.name or "": port for port in (*model.graph.inputs, *model.graph.outputs)
        }
        self.layers = layer_results(model)
        tested = (x.name or "" for n in conditions(model) for x in (*n.inputs, *n.outputs) if x)
        names = list(dict.fromkeys([*self.layers, *filter(graph.values.__contains__, tested)]))
        self.tensors = trace_to_disk(graph, sample, names, scratch)

    def node(self, name: str) -> ir.Node:
        node = self.values[name].producer()
        assert node is not None
        return node

    def kind(self, name: str) -> str:
        return operator_kind(self.node(name))

    def label(self, name: str) -> tuple[str, str]:
        return identifier(metadata.layer_name(self.node(name))).lower(), self.kind(name)

    def by_unique_label(self) -> dict[tuple[str, str], str]:
        names = defaultdict(list)
        for name in self.layers:
            names[self.label(name)].append(name)
        return {label: found[0] for label, found in names.items() if len(found) == 1}

    def weight_size(self, name: str) -> int:
        stored = [x for x in self.node(name).inputs if x and is_stored(x) and is_float(x)]
        return max((x.const_value.size for x in stored if x.const_value), default=0)

    def unpaired_before(self, end: str, paired: Collection[str]) -> list[str]:
        nodes = upstream([self.values[end]], paired).nodes
        names = (value.name or "" for node in nodes for value in node.outputs)
        return [name for name in names if name in self.tensors and name not in paired]


class _Matcher:
    def __init__(self, reference: _Traced, candidate: _Traced, known: Mapping[str, str]) -> None:
        self._reference, self._candidate = reference, candidate
        self._tolerance = max(default_tolerance(side.model) for side in (reference, candidate))
        self._images = {value.name for value in image_orders(reference.model)}
        self._perms: dict[tuple[str, str], Perm | None] = {}
        self.to_candidate = {name: name for name in reference.ports}
        self._to_reference = dict(self.to_candidate)
        self._pair_equals()
        labels = candidate.by_unique_label()
        namesakes = {n: labels[x] for x, n in reference.by_unique_label().items() if x in labels}
        for name, twin in (*known.items(), *namesakes.items(), *self._random_numbers()):
            self._pair_if_free(name, twin)
        for name in self._unpaired():
            if twins := list(self._in_same_place(name)):
                self._pair(name, min(twins, key=lambda twin: self._error(name, twin)))
        self._pair_inputs_of_steps()
        self._pair_lone_gaps()
        self._pair_conditions()

    def agrees(self, name: str) -> bool:
        """Whether a paired tensor has the same numbers on both sides, in one type and shape."""
        twin = self.to_candidate[name]
        wanted, found = self._reference.tensors.get(name), self._candidate.tensors.get(twin)
        if not isinstance(wanted, np.ndarray) or not isinstance(found, np.ndarray):
            return False
        arranged = wanted.transpose(self.perm(name, twin) or range(wanted.ndim))
        return difference(found, arranged).error <= self._tolerance

    def _pair(self, name: str, twin: str) -> None:
        self.to_candidate[name], self._to_reference[twin] = twin, name

    def _pair_if_free(self, name: str, twin: str) -> None:
        first, second = self._reference.tensors.get(name), self._candidate.tensors.get(twin)
        is_free = name not in self.to_candidate and twin not in self._to_reference
        if is_free and first is not None and second is not None and first.size == second.size:
            self._pair(name, twin)

    def _unpaired(self) -> list[str]:
        return [name for name in self._reference.layers if name not in self.to_candidate]

    def _pair_equals(self) -> None:
        reference, candidate = self._reference, self._candidate
        by_size: dict[int, list[tuple[str, float]]] = defaultdict(list)
        for twin in candidate.layers:
            if twin not in self._to_reference:
                by_size[candidate.tensors[twin].size].append((twin, _mass(candidate.tensors[twin])))
        for name in self._unpaired():
            tensor, label = reference.tensors[name], reference.label(name)
            mass, slack = _mass(tensor), self._tolerance * float(np.abs(tensor).max(initial=0))
            if not tensor.size or not float(tensor.max()) - float(tensor.min()) > slack:
                continue  # all constant tensors look alike
            near = [twin for twin, other in by_size[tensor.size] if abs(other - mass) <= slack]
            near.sort(
                key=lambda x: [p != q for p, q in zip(candidate.label(x), label, strict=True)]
            )
            free = (twin for twin in near if twin not in self._to_reference)
            if equal := next((x for x in free if self._error(name, x) <= self._tolerance), None):
                self._pair(name, equal)

    def _random_numbers(self) -> Iterator[tuple[str, str]]:
        """They have neither equal numbers nor, always, inputs. They go by their kind and order."""
        sides = self._reference, self._candidate
        first, second = (
            sorted((x for x in side.layers if is_random(side.node(x))), key=side.kind)
            for side in sides
        )
        return zip(first, second, strict=False)

    def _pair_inputs_of_steps(self) -> None:
        """What two paired step functions or random operators read is a pair, however it is made."""
        for name in reversed(self._reference.layers):
            if (twin := self.to_candidate.get(name)) not in self._candidate.tensors:
                continue
            node, other = self._reference.node(name), self._candidate.node(twin or "")
            if node.op_type == other.op_type and (is_step(node) or is_random(node)):
                for first, second in zip(node.inputs, other.inputs, strict=False):
                    if first and second:
                        self._pair_if_free(first.name or "", second.name or "")

    def _pair_conditions(self) -> None:
        """Back from paired Ifs, as far as the two agree: one may test the other's opposite."""
        reference, candidate = self._reference, self._candidate
        pending = [
            (required(first), required(second))
            for name, twin in self.to_candidate.items()
            if (first := producer(reference.values[name], "If"))
            if (second := producer(candidate.values[twin], "If"))
        ]
        while pending:
            own, other = pending.pop()
            name, twin = own.name or "", other.name or ""
            if name not in reference.tensors or twin not in candidate.tensors:
                continue
            if np.array_equal(reference.tensors[name], candidate.tensors[twin]):
                self._pair_if_free(name, twin)
                if own.dtype == ir.DataType.BOOL:
                    operands = reference.node(name).inputs, candidate.node(twin).inputs
                    pending += ((x, y) for x, y in zip(*operands, strict=False) if x and y)

    def _pair_lone_gaps(self) -> None:
        """One layer on either side, between paired ones, is a pair whatever it computes."""
        reference, candidate = self._reference, self._candidate
        for end, other_end in list(self.to_candidate.items()):
            match (
                reference.unpaired_before(end, self.to_candidate),
                candidate.unpaired_before(other_end, self._to_reference),
            ):
                case [name], [twin] if (
                    reference.tensors[name].shape == candidate.tensors[twin].shape
                ):
                    self._pair(name, twin)

    def _in_same_place(self, name: str) -> Iterator[str]:
        """The candidate's first layers of the same kind that read the same paired tensors."""
        reference, candidate = self._reference, self._candidate
        region = upstream([reference.values[name]], self.to_candidate)
        starts = {self.to_candidate[start] for start in region.starts}
        pending = deque(n for start in sorted(starts) for n in candidate.values[start].consumers())
        for _ in range(_REACH):
            if not pending:
                return
            node = pending.popleft()
            free = [value for value in node.outputs if value.name not in self._to_reference]
            if operator_kind(node) != reference.kind(name):
                if not is_op(node, "Shape", "Size"):
                    pending.extend(reader for value in free for reader in value.consumers())
                continue
            for value in (value for value in free if value.name in candidate.tensors):
                is_alike = reference.weight_size(name) == candidate.weight_size(value.name or "")
                is_alike &= value.index() == reference.values[name].index()
                if is_alike and upstream([value], self._to_reference).starts == starts:
                    yield value.name or ""

    def _error(self, name: str, twin: str) -> float:
        wanted, found = self._reference.tensors[name], self._candidate.tensors[twin]
        if wanted.size != found.size or (wanted.dtype.kind == "f") != (found.dtype.kind == "f"):
            return math.inf
        arranged = wanted.transpose(self.perm(name, twin) or range(wanted.ndim))
        return difference(found.astype(wanted.dtype), arranged.reshape(found.shape)).error

    def perm(self, name: str, twin: str) -> Perm | None:
        if (name, twin) not in self._perms:
            self._perms[name, twin] = self._best_perm(name, twin)
        return self._perms[name, twin]

    def _best_perm(self, name: str, twin: str) -> Perm | None:
        """Both graphs hold images channels-first, and other tensors in any order."""
        wanted, found = self._reference.tensors[name], self._candidate.tensors[twin]
        if wanted.ndim > _MAX_PERMUTED_RANK or (
            wanted.shape == found.shape and name in self._images
        ):
            return None
        orders = itertools.permutations(range(wanted.ndim))
        fitting = [perm for perm in orders if wanted.transpose(perm).shape == found.shape]
        if len(fitting) < 2:
            return next(iter(fitting), None)
        first, *others = (_distance(found, wanted.transpose(perm)) for perm in fitting)
        return fitting[1 + int(np.argmin(others))] if min(others) < _CLEARLY * first else fitting[0]


def _has_batch_norm(model: ir.Model) -> bool:
    return any(is_op(node, "BatchNormalization") for node in model.graph)


def _distance(first: Array, second: Array) -> float:
    """A mean, so that a few wrong elements do not hide that the others fit."""
    with np.errstate(all="ignore"):
        return _mass(np.subtract(first, second, dtype=np.float32))


def _mass(tensor: Array) -> float:
    """A number that no change of layout alters."""
    return float(np.abs(tensor).mean(dtype=np.float64)) if tensor.size else 0.0
