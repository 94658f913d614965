"""Why a layer differs. Each guess is a change that is tried: it counts if the layer then agrees."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from irconv.checking.measures import Measure
from irconv.checking.pair import Pair, Trial
from irconv.checking.results import Cause
from irconv.checking.segments import cut, without_sizes
from irconv.checking.subject import Subject
from irconv.graph.build import Builder
from irconv.graph.dims import dims
from irconv.graph.edit import remove_unused, set_attr, set_operand
from irconv.graph.functions import is_linear, to_first, to_last
from irconv.graph.metadata import Role, layer_name
from irconv.graph.read import (
    Array,
    array,
    attr,
    ints,
    is_op,
    is_stored,
    operand,
    producer,
    required,
)
from irconv.graph.standard_inference import find_schema
from irconv.graph.window import WINDOWED, Window
from irconv.runtime.sessions import CannotRunError

Edit = Callable[[ir.Model, ir.Node], None]
Rearrange = Callable[[Array], Array]

_USUAL_EPSILONS = (1e-3, 1e-4, 2e-5, 1e-5, 1e-6, 1e-12, 0.0)
_GAIN = 0.1
"""A change explains an error only if it leaves less than this part of it."""
_LAST_NODES = 16
"""Of a long segment, only so many nodes are tried."""


@dataclasses.dataclass(frozen=True)
class _Guess:
    kind: str
    description: str
    edits: Sequence[tuple[int, Edit]] = ()
    """Each with the index of its node."""
    inputs: Mapping[int, Array] = dataclasses.field(default_factory=dict)
    finish: Rearrange | None = None


class Suspect:
    """A layer cut out of the graph, with the other side's inputs, result and, if any, nodes."""

    def __init__(
        self, pair: Pair, whole: Trial, name: str, starts: Sequence[str], others: Sequence[ir.Node]
    ) -> None:
        self._whole, self._name = whole, name
        self._segment = cut(pair.graph.model, [name], starts)
        given = [whole.observed[start] for start in starts]
        self._inputs = [*pair.graph.prepare(whole.sample.inputs), *given]
        self._candidate, self._reference = pair.candidate.label, pair.reference.label
        self._twins: list[tuple[int, ir.Node, ir.Node | None]] = []
        left = list(others)
        for index, node in reversed(list(enumerate(self._segment.graph))[-_LAST_NODES:]):
            alike = (x for x in reversed(left) if operator_kind(x) == operator_kind(node))
            twin = next(alike, None)
            left = [other for other in left if other is not twin]
            self._twins.append((index, node, twin))

    def causes(self, measure: Measure) -> list[Cause]:
        before = self._error(_Guess("", ""), measure)
        if before is None or not isinstance(self._whole.observed[self._name], np.ndarray):
            return []

        def confirmed(guesses: Iterable[_Guess]) -> list[Cause]:
            """The best of each kind."""
            found: dict[str, Cause] = {}
            for guess in guesses:
                error = self._error(guess, measure)
                if (
                    error is None
                    or error > measure.tolerance(self._name)
                    or error >= _GAIN * before
                ):
                    continue
                if guess.kind not in found or error < found[guess.kind].error:
                    found[guess.kind] = Cause(guess.kind, guess.description, error)
            return list(found.values())

        edits = [*self._paddings(), *self._attributes(), *self._weights()]
        causes = confirmed(itertools.chain(self._rearrangements(), edits))
        if causes or len(edits) < 2 or not any(twin for *_, twin in self._twins):
            return causes
        description = "; ".join(guess.description for guess in edits)
        return confirmed([_Guess("several", description, [e for x in edits for e in x.edits])])

    def _error(self, guess: _Guess, measure: Measure) -> float | None:
        model = self._segment.clone()
        nodes = list(model.graph)
        for index, edit in guess.edits:
            edit(model, nodes[index])
        remove_unused(without_sizes(model))
        inputs = [guess.inputs.get(index, x) for index, x in enumerate(self._inputs)]
        with suppress(CannotRunError):
            sample = dataclasses.replace(self._whole.sample, inputs=inputs)
            [result] = Subject("segment", model).open()(sample).values()
            if guess.finish and result.shape != self._whole.observed[self._name].shape:
                return None
            computed = {self._name: guess.finish(result) if guess.finish else result}
            trial = dataclasses.replace(self._whole, computed=computed)
            return trial.difference(self._name, measure).worst
        return None

    def _sides(self, own: Any, other: Any) -> tuple[Any, Any]:
        """The graph's and the other side's, as the candidate's and the reference's."""
        return (other, own) if self._whole.is_reference else (own, other)

    def _contrast(self, own: object, other: object) -> str:
        return "{} in {candidate}, {} in {reference}".format(
            *self._sides(own, other), candidate=self._candidate, reference=self._reference
        )

    def _rearrangements(self) -> Iterator[_Guess]:
        who, result = self._candidate, self._whole.observed[self._name]
        for index, port in enumerate(self._segment.graph.inputs):
            if not port.uses() or not isinstance(x := self._inputs[index], np.ndarray):
                continue
            for kind, words, change in _rearrangements(x.shape):
                yield _Guess(
                    kind, f"{who} takes the layer's input {words}", inputs={index: change(x)}
                )
            if x.ndim > result.ndim >= 2:
                words = f"{who} flattens the layer's input with its axes in another order"
                last = x.reshape([x.shape[axis] for axis in to_last(x.ndim)])
                for other in x.transpose(to_last(x.ndim)), x.transpose(to_first(x.ndim)):
                    yield _Guess("flatten", words, inputs={index: other.reshape(x.shape)})
                yield _Guess("flatten", words, inputs={index: last.transpose(to_first(x.ndim))})
        for kind, words, change in _rearrangements(result.shape):
            yield _Guess(kind, f"{who} gives the layer's result {words}", finish=change)

    def _paddings(self) -> Iterator[_Guess]:
        for index, node, twin in self._twins:
            if node.op_type not in WINDOWED or (own := _padding(node)) is None:
                continue
            for other in [_padding(twin)] if twin else _shifted(own):
                if other is None or other == own or len(other) != len(own):
                    continue
                change = np.subtract(own, other).reshape(2, -1)
                shift = np.abs(change).max()
                how = (
                    "differs"
                    if change.sum(0).any()
                    else f"is shifted by {'one' if shift == 1 else shift}"
                )
                edit = functools.partial(_set_padding, pads=other)
                yield _Guess(
                    "padding", f"the padding {how}: {self._contrast(own, other)}", [(index, edit)]
                )

    def _attributes(self) -> Iterator[_Guess]:
        for index, node, twin in self._twins:
            own = _settings(node, self._segment)
            if twin and twin.op_type == node.op_type:
                other = _settings(twin, self._segment)
                changes = [(name, other[name]) for name in sorted(other.keys() & own.keys())]
            else:
                changes = [("epsilon", value) for value in _USUAL_EPSILONS if "epsilon" in own]
            for name, value in changes:
                if (old := _shown(own[name])) != (new := _shown(value)):
                    word = "other" if isinstance(value, list) else "another"
                    description = f"{word} {name}: {self._contrast(old, new)}"
                    edit = functools.partial(_set_attribute, name=name, value=value)
                    kind = "epsilon" if name == "epsilon" else "attribute"
                    yield _Guess(kind, description, [(index, edit)])

    def _weights(self) -> Iterator[_Guess]:
        for index, node, twin in self._twins:
            for position in range(max(len(node.inputs), len(twin.inputs)) if twin else 0):
                assert twin is not None
                own, other = operand(node, position), operand(twin, position)
                if is_op(node, "Add", "Mul") and not is_stored(other):
                    other = operand(twin, 1 - position)
                if all(value is None or is_stored(value) for value in (own, other)) and (
                    description := self._compare_weights(node, *self._sides(own, other))
                ):
                    edit = functools.partial(_set_weight, position=position, like=other)
                    yield _Guess("weight", description, [(index, edit)])

    def _compare_weights(
        self, node: ir.Node, candidate: ir.Value | None, reference: ir.Value | None
    ) -> str | None:
        found, wanted = array(candidate), array(reference)
        if candidate is None or reference is None or found is None or wanted is None:
            lone, side = (candidate, self._candidate) if candidate else (reference, self._reference)
            return (
                f"only {side} has the weight {lone.name}" if lone and np.any(array(lone)) else None
            )
        if found.dtype.kind != "f" or wanted.dtype.kind != "f" or found.size != wanted.size:
            return None
        wanted = _shaped_like(wanted, found)
        if np.array_equal(found, wanted, equal_nan=True):
            return None
        if found.size == 1:
            first, second = _shown(found.item()), _shown(wanted.item())
            where = f"{node.op_type} in {layer_name(node)}"
            return f"{where} takes {first} in {self._candidate}, and {second} in {self._reference}"
        alias = f" ({candidate.name} in {self._candidate})" * (candidate.name != reference.name)
        return f"the weight {reference.name}{alias} {_how_it_differs(found, wanted)}"


def operator_kind(node: ir.Node) -> str:
    return "Linear" if is_linear(node) or is_op(node, "Gemm", "MatMul") else node.op_type


def _how_it_differs(candidate: Array, reference: Array) -> str:
    if candidate.shape != reference.shape:
        return "has another shape"
    for axis in range(candidate.ndim):
        if np.array_equal(np.flip(candidate, axis), reference):
            return f"is reversed along an axis of size {candidate.shape[axis]}"
    for axes in itertools.combinations(range(candidate.ndim), 2):
        if np.array_equal(candidate.swapaxes(*axes), reference):
            return "has two axes swapped"
    count, largest = np.count_nonzero(candidate != reference), np.abs(candidate - reference).max()
    return f"differs in {count:,} of {candidate.size:,} elements, by up to {largest:.3g}"


def _rearrangements(shape: Sequence[int]) -> Iterator[tuple[str, str, Rearrange]]:
    """Changes that keep the shape, and are their own inverse."""
    for axis in sorted({1, len(shape) - 1}) if len(shape) > 1 else ():
        if shape[axis] > 1:
            words = "with its channels reversed" if axis == 1 else "with its last axis reversed"
            yield "reversed", words, functools.partial(np.flip, axis=axis)
    for first, second in itertools.combinations(range(len(shape)), 2):
        if shape[first] == shape[second] > 1:
            swap = functools.partial(np.swapaxes, axis1=first, axis2=second)
            yield "swapped", f"with the axes {first} and {second} swapped", swap


def _padding(node: ir.Node) -> list[int] | None:
    """A window's own, with that of a Pad before it: all beginnings, then all ends."""
    if (window := Window.of_node(node)) is None:
        return None
    if (mode := attr(node, "auto_pad", "")).startswith("SAME"):
        sizes = dims(required(node))
        free = [None] * len(window.kernel)
        window = window.same(sizes[2:] if sizes else free, lower=mode == "SAME_LOWER")
        if window is None:
            return None
    pads = np.reshape(window.pads, (2, -1))
    if pad := producer(required(node), "Pad"):
        if (amounts := ints(operand(pad, 1))) is None:
            return None
        whole = np.zeros((2, len(window.kernel) + 2), int)
        whole[:, ints(operand(pad, 3)) or slice(None)] = np.reshape(amounts, (2, -1))
        pads = pads + whole[:, 2:]
    return [int(amount) for amount in pads.flat]


def _shifted(pads: Sequence[int]) -> Iterator[list[int]]:
    before, after = np.reshape(pads, (2, -1))
    for shift in itertools.product((-1, 0, 1), repeat=len(before)):
        if min(moved := [*(before + shift), *(after - shift)]) >= 0:
            yield list(map(int, moved))


def _settings(node: ir.Node, model: ir.Model) -> dict[str, Any]:
    """The plain attributes that bear on inference, defaults too. Padding has its own test."""
    found = {name: attr(node, name) for name in node.attributes}
    if node.op_type in WINDOWED and (window := Window.of_node(node)):
        found |= {"strides": list(window.strides), "dilations": list(window.dilations)}
    if not node.domain and (schema := find_schema(node.op_type, model.opset_imports[""])):
        for name, formal in schema.attributes.items():
            if formal.default_value.type and name not in found:
                default = onnx.helper.get_attribute_value(formal.default_value)
                found[name] = default.decode() if isinstance(default, bytes) else default
    return {
        name: value
        for name, value in found.items()
        if isinstance(value, int | float | str | list)
        and name not in ("momentum", "pads", "auto_pad")
    }


def _shown(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _shaped_like(weight: Array, other: Array) -> Array:
    """Axes of size 1 only serve to broadcast, and each layout puts them elsewhere."""
    return (
        weight.reshape(other.shape) if weight.squeeze().shape == other.squeeze().shape else weight
    )


def _set_attribute(model: ir.Model, node: ir.Node, name: str, value: object) -> None:
    set_attr(node, name, value)


def _set_padding(model: ir.Model, node: ir.Node, pads: list[int]) -> None:
    if pad := producer(required(node), "Pad"):
        node.replace_input_with(0, required(pad))
    node.attributes.pop("auto_pad", None)
    set_attr(node, "pads", pads)


def _set_weight(model: ir.Model, node: ir.Node, position: int, like: ir.Value | None) -> None:
    weight, old = array(like), array(operand(node, position))
    if weight is None:
        weight = np.zeros_like(old)
    elif old is not None:
        weight = _shaped_like(weight, old).astype(old.dtype, copy=False)
    b = Builder(model, node)
    set_operand(node, position, b.stored(b.free_name("trial"), weight, Role.CONSTANT))
