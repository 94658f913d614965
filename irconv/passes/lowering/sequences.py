"""Sequences of a fixed length, and optionals whose presence is known.

The rules replace what reads a sequence. The nodes that built it are then unused, and go.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import onnx_ir as ir

from irconv.graph.expr import BOOL, INT64, Expr, Ops, Size
from irconv.graph.read import attr, operand, producer, required
from irconv.limits import MAX_UNROLLED
from irconv.passes.lowering.rules import CannotLowerError, rule

_Element = Callable[[], Expr]
"""Lazy, so that reading one piece of a split adds no nodes for the others."""


def _elements(op: Ops, sequence: ir.Value) -> list[_Element]:
    edits = []
    while edit := producer(sequence, "SequenceInsert", "SequenceErase"):
        edits.append(edit)
        sequence = required(edit)
    elements: list[_Element]
    if split := producer(sequence, "SplitToSequence"):
        elements = _pieces(op, split)
    elif start := producer(sequence, "SequenceConstruct", "SequenceEmpty"):
        elements = [functools.partial(Expr, op, value) for value in start.inputs if value]
    else:
        raise CannotLowerError
    for edit in reversed(edits):
        if edit.op_type == "SequenceErase":
            del elements[_position(op, operand(edit, 1), -1)]
        else:
            position = _position(op, operand(edit, 2), len(elements))
            elements.insert(position, functools.partial(Expr, op, required(edit, 1)))
    return elements


def _position(op: Ops, given: ir.Value | None, default: int) -> int:
    return default if given is None else Expr(op, given).ints()[0]


def _pieces(op: Ops, split: ir.Node) -> list[_Element]:
    x, axis, given = Expr(op, required(split)), attr(split, "axis", 0), operand(split, 1)
    if given is None and not attr(split, "keepdims", 1):
        return [functools.partial(x.take, index, axis) for index in _starts(x.fixed_size(axis))]
    lengths = op.const(1, INT64) if given is None else Expr(op, given)
    edges: list[Size]
    if lengths.rank:
        edges = [0, *itertools.accumulate(lengths.sizes())]
    else:
        edges = [*_starts(x.fixed_size(axis), lengths.ints()[0]), x.fixed_size(axis)]
    return [functools.partial(x.slice, axis, *pair) for pair in itertools.pairwise(edges)]


def _starts(size: int, length: int = 1) -> range:
    if length < 1 or size > MAX_UNROLLED * length:
        raise CannotLowerError
    return range(0, size, length)


@rule("SequenceAt")
def element_at(op: Ops, sequence: Expr, position: Expr) -> Expr | None:
    elements, (index,) = _elements(op, sequence.value), position.ints()
    return elements[index]() if -len(elements) <= index < len(elements) else None


@rule("SequenceAt")
def piece_at(op: Ops, sequence: Expr, position: Expr) -> Expr | None:
    """A piece of an even split, whatever the number of pieces."""
    if (split := producer(sequence.value, "SplitToSequence")) is None:
        return None
    x, axis, given = Expr(op, required(split)), attr(split, "axis", 0), operand(split, 1)
    (index,) = position.sizes()
    if given is None:
        return x.take([index] if attr(split, "keepdims", 1) else op.const(index, INT64), axis)
    if Expr(op, given).rank:
        return None
    (length,) = Expr(op, given).sizes()
    start = index % ((x.shape[axis] + length - 1) // length) * length
    return x.slice(axis, start, start + length)


@rule("SequenceLength")
def sequence_length(op: Ops, sequence: Expr) -> Expr:
    return op.const(len(_elements(op, sequence.value)), INT64)


@rule("ConcatFromSequence")
def concat_elements(op: Ops, sequence: Expr, *, axis: int, new_axis: int) -> Expr | None:
    if not (parts := [element() for element in _elements(op, sequence.value)]):
        return None
    return op.stack(parts, axis) if new_axis else op.concat(parts, axis)


def _content(optional: Expr | None) -> ir.Value | None:
    if optional is None:
        return None
    if wrapper := producer(optional.value, "Optional"):
        return operand(wrapper, 0)
    if not isinstance(optional.value.type, ir.TensorType | ir.SequenceType):
        raise CannotLowerError
    return optional.value


@rule("OptionalHasElement")
def has_element(op: Ops, optional: Expr | None = None) -> Expr:
    return op.const(_content(optional) is not None, BOOL)


@rule("OptionalGetElement")
def get_element(op: Ops, optional: Expr) -> Expr | None:
    return None if (content := _content(optional)) is None else Expr(op, content)
