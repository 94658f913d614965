"""Why a layer differs. Each guess is a change that is tried: it counts if the layer then agrees."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from irconv.diffing.traces import gap, kind, run
from irconv.diffing.verdict import Cause
from irconv.graph.build import Builder
from irconv.graph.dims import dims
from irconv.graph.edit import remove_unused, set_attr, set_operand
from irconv.graph.functions import to_first, to_last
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
from irconv.graph.runtime import CannotRunError
from irconv.graph.window import WINDOWED, Window
from irconv.verification.measure import exceeds
from irconv.verification.subject import Tensors

Edit = Callable[[ir.Model, ir.Node], None]
Rearrange = Callable[[Array], Array]

_USUAL_EPSILONS = (1e-3, 1e-4, 2e-5, 1e-5, 1e-6, 1e-12, 0.0)
_GAIN = 0.1
"""A change explains an error only if it leaves less than this part of it."""


@dataclass(frozen=True)
class _Trial:
    kind: str
    description: str
    edits: Sequence[tuple[int, Edit]] = ()
    """Each with the index of its node."""
    feeds: Tensors | None = None
    finish: Rearrange = np.asarray


class Suspect:
    """A layer cut out of its graph, with the other side's input, result and, if any, nodes."""

    def __init__(
        self,
        piece: ir.Model,
        feeds: Tensors,
        want: Array,
        others: Sequence[ir.Node],
        labels: tuple[str, str],
    ) -> None:
        self._piece, self._want = piece, want
        self._feeds = {port.name or "": feeds[port.name or ""] for port in piece.graph.inputs}
        self._this, self._other = labels
        self._twins: list[tuple[int, ir.Node, ir.Node | None]] = []
        left = list(others)
        for index, node in reversed(list(enumerate(piece.graph))):
            twin = next((other for other in reversed(left) if kind(other) == kind(node)), None)
            left = [other for other in left if other is not twin]
            self._twins.append((index, node, twin))

    def causes(self, tolerance: float) -> list[Cause]:
        before = self._error(_Trial("", ""))
        if before is None or not isinstance(self._want, np.ndarray):
            return []

        def confirmed(trials: Iterator[_Trial]) -> list[Cause]:
            """The best of each kind."""
            found: dict[str, Cause] = {}
            for trial in trials:
                error = self._error(trial)
                if error is None or exceeds(error, tolerance) or error >= _GAIN * before:
                    continue
                if trial.kind not in found or error < found[trial.kind].error:
                    found[trial.kind] = Cause(trial.kind, trial.description, error)
            return list(found.values())

        edits = [*self._paddings(), *self._attributes(), *self._weights()]
        causes = confirmed(itertools.chain(self._rearrangements(), edits))
        if causes or len(edits) < 2 or not any(twin for *_, twin in self._twins):
            return causes
        description = "; ".join(trial.description for trial in edits)
        together = [edit for trial in edits for edit in trial.edits]
        return confirmed(iter([_Trial("several", description, together)]))

    def _error(self, trial: _Trial) -> float | None:
        model = self._piece.clone()
        nodes = list(model.graph)
        for index, edit in trial.edits:
            edit(model, nodes[index])
        remove_unused(model)
        with suppress(CannotRunError):
            [result] = run(model, self._feeds | (trial.feeds or {})).values()
            if trial.finish is np.asarray or result.shape == self._want.shape:
                return gap(trial.finish(result), self._want).error
        return None

    def _rearrangements(self) -> Iterator[_Trial]:
        for name, x in self._feeds.items():
            for what, words, change in _rearrangements(x.shape):
                description = f"{self._this} takes the layer's input {words}"
                yield _Trial(what, description, feeds={name: change(x)})
            if x.ndim > self._want.ndim >= 2 and x.ndim > 2:
                words = f"{self._this} flattens the layer's input with its axes in another order"
                for order in to_last(x.ndim), to_first(x.ndim):
                    yield _Trial(
                        "flatten", words, feeds={name: x.transpose(order).reshape(x.shape)}
                    )
                last = x.reshape([x.shape[axis] for axis in to_last(x.ndim)])
                yield _Trial("flatten", words, feeds={name: last.transpose(to_first(x.ndim))})
        for what, words, change in _rearrangements(self._want.shape):
            yield _Trial(what, f"{self._this} gives the layer's result {words}", finish=change)

    def _paddings(self) -> Iterator[_Trial]:
        for index, node, twin in self._twins:
            if not is_op(node, *WINDOWED) or (mine := _padding(node)) is None:
                continue
            for theirs in [_padding(twin)] if twin else _shifted(mine):
                if theirs is None or theirs == mine or len(theirs) != len(mine):
                    continue
                change = np.subtract(mine, theirs).reshape(2, -1)
                how = "differs" if change.sum(0).any() else f"is shifted by {np.abs(change).max()}"
                description = (
                    f"the padding {how}: {mine} in {self._this}, {theirs} in {self._other}"
                ).replace("by 1:", "by one:")
                edit = functools.partial(_set_padding, pads=theirs)
                yield _Trial("padding", description, [(index, edit)])

    def _attributes(self) -> Iterator[_Trial]:
        for index, node, twin in self._twins:
            mine = _settings(node, self._piece)
            if twin and twin.op_type == node.op_type:
                theirs = _settings(twin, self._piece)
                changes = [(name, theirs[name]) for name in sorted(theirs.keys() & mine.keys())]
            else:
                changes = [("epsilon", value) for value in _USUAL_EPSILONS if "epsilon" in mine]
            for name, value in changes:
                if (old := _shown(mine[name])) != (new := _shown(value)):
                    description = f"another {name}: {old} in {self._this}, {new} in {self._other}"
                    edit = functools.partial(_set_attribute, name=name, value=value)
                    what = "epsilon" if name == "epsilon" else "attribute"
                    yield _Trial(what, description, [(index, edit)])

    def _weights(self) -> Iterator[_Trial]:
        for index, node, twin in self._twins:
            for position in range(max(len(node.inputs), len(twin.inputs)) if twin else 0):
                assert twin is not None
                mine, theirs = operand(node, position), operand(twin, position)
                if is_op(node, "Add", "Mul") and not is_stored(theirs):
                    theirs = operand(twin, 1 - position)
                if all(value is None or is_stored(value) for value in (mine, theirs)) and (
                    description := self._compare_weights(node, mine, theirs)
                ):
                    edit = functools.partial(_set_weight, position=position, like=theirs)
                    yield _Trial("weight", description, [(index, edit)])

    def _compare_weights(
        self, node: ir.Node, mine: ir.Value | None, theirs: ir.Value | None
    ) -> str | None:
        got, want = array(mine), array(theirs)
        if mine is None or theirs is None or got is None or want is None:
            lone, side = (mine, self._this) if mine else (theirs, self._other)
            is_idle = lone is None or not np.any(array(lone))
            return None if is_idle or not lone else f"only {side} has the weight {lone.name}"
        if got.dtype.kind != "f" or want.dtype.kind != "f" or got.size != want.size:
            return None
        want = _shaped_like(want, got)
        if np.array_equal(got, want, equal_nan=True):
            return None
        if got.size == 1:
            first, second = _shown(got.item()), _shown(want.item())
            where = f"{node.op_type} in {layer_name(node)}"
            return f"{where} takes {first} in {self._this}, and {second} in {self._other}"
        alias = f" ({mine.name} in {self._this})" * (mine.name != theirs.name)
        subject = f"the weight {theirs.name}{alias}"
        if got.shape != want.shape:
            return f"{subject} has another shape"
        for axis in range(got.ndim):
            if np.array_equal(np.flip(got, axis), want):
                return f"{subject} is reversed along an axis of size {got.shape[axis]}"
        for axes in itertools.combinations(range(got.ndim), 2):
            if np.array_equal(got.swapaxes(*axes), want):
                return f"{subject} has two axes swapped"
        count, largest = np.count_nonzero(got != want), np.abs(got - want).max()
        return f"{subject} differs in {count:,} of {got.size:,} elements, by up to {largest:.3g}"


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
    if not node.domain:
        schema = onnx.defs.get_schema(node.op_type, model.opset_imports[""])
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
