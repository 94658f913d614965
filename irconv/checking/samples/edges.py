"""The values and sizes at which a graph does something new: its constants and its limits."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from irconv.checking.samples.masks import find_mask
from irconv.checking.samples.uses import (
    CLAMPS,
    COMPARISONS,
    Use,
    follow,
    index_ranges,
    needs_positive,
)
from irconv.checking.subject import sample_type
from irconv.graph.contents import contents
from irconv.graph.dims import FAR, Dim, dims, total
from irconv.graph.metadata import typical
from irconv.graph.read import Array, ints, is_op, operand, required

_NEAR = 1e-3
"""How far a float's neighbours are from it: far enough that no rounding makes a tie."""
_ODD_AT_ZERO = ("Abs", "LpNormalization", "NonZero", "Pow", "ReduceL2", "Sign", "Sqrt")


@dataclass
class Values:
    """For one input."""

    exact: list[float] = field(default_factory=list)
    """What it is compared with, as a padding id is."""
    near: list[float] = field(default_factory=list)
    ends: list[float] = field(default_factory=list)
    """They choose the first and the last entry of a table."""
    negative: list[float] = field(default_factory=list)
    """The same, counted from the end."""


@dataclass(frozen=True)
class Threshold:
    size: Dim
    value: int
    is_least: bool = False
    """Whether any larger size shows the same."""


def edge_values(ports: Sequence[ir.Value], seen: Sequence[Array]) -> Values:
    """`ports` are one input, in each of the models. `seen` are its arrays in the first samples."""
    port, dtype = ports[0], sample_type(ports[0])
    found = find_mask(port)
    if dtype.kind not in "biuf" or typical(port) or (found and found.is_certain):
        return Values()
    if dtype.kind == "b":
        return Values(exact=[1, 0] if seen[0].size == 1 else [])
    values, own = Values(), follow(port)
    uses = [*own, *(use for twin in ports[1:] for use in follow(twin))]
    for use in uses:
        is_whole = (kind := required(use.node, use.index).dtype) is not None and kind.is_integer()
        is_odd = use.is_truth or (
            is_op(use.node, *_ODD_AT_ZERO) and use.is_unscaled and not use.index
        )
        for number in [0.0] if is_odd else use.others():
            edge = use.undo(number)
            if is_op(use.node, *CLAMPS) and any(x.size and x.min() < edge < x.max() for x in seen):
                continue
            step = 1 / abs(use.scale) if is_whole else _NEAR * max(abs(edge), 1 / abs(use.scale))
            values.exact += [edge] if use.is_unscaled or is_whole or dtype.kind != "f" else []
            values.near += [] if is_odd and not is_whole else [edge - step, edge + step]
    tables = list(index_ranges([use for use in own if not use.is_guarded]))
    low, high = max([-math.inf, *(x for x, _ in tables)]), min([math.inf, *(x for _, x in tables)])
    values.ends = [end for ends in index_ranges(own) for end in ends]
    if dtype.kind in "iu":
        values.exact = [round(x) for x in values.exact]
        values.near = [
            math.floor(x) if i % 2 == 0 else math.ceil(x) for i, x in enumerate(values.near)
        ]
        low, high = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
    else:
        low, high = max(low, float(np.finfo(dtype).min)), min(high, float(np.finfo(dtype).max))
    divisors = [use for use in own if needs_positive(use) and not use.is_guarded]

    def defined(numbers: list[float]) -> list[float]:
        return [
            x
            for x in dict.fromkeys(numbers)
            if low <= x <= high and all(use.scale * x + use.offset > 0 for use in divisors)
        ]

    exact = defined(values.exact)
    is_signed = dtype.kind == "i" and tables and low == 0 and not divisors
    negative = [-1, -max(high, 1)] if is_signed else []
    return Values(
        exact, [x for x in defined(values.near) if x not in exact], defined(values.ends), negative
    )


def size_thresholds(model: ir.Model) -> Iterator[Threshold]:
    """The sizes on both sides of each constant that one is compared with."""
    for node in model.graph.all_nodes():
        sizes = contents(node.outputs[0]) or []
        if any(isinstance(size, str) for size in sizes) and _is_compared_whole(node.outputs[0]):
            values = [value for use in follow(node.outputs[0]) for value in _sides(use)]
            lengths = sizes[1:] if node.op_type == "Shape" and len(sizes) > 2 else sizes
            yield from (Threshold(x, n) for x in lengths if isinstance(x, str) for n in values)
        for reach, use in _positions(node):
            is_window = is_op(use.node, *COMPARISONS) and not use.others() and use.offset
            for edge in [use.offset] if is_window else map(use.undo, use.others()):
                yield Threshold(reach, math.ceil(abs(edge)) + 2, is_least=True)
        for length, end in _slices(node):  # it cuts off what is too long
            if isinstance(length, str) and isinstance(end, int) and 1 < end < FAR:
                yield Threshold(length, end + 1, is_least=True)


def size_limits(model: ir.Model) -> Iterator[Threshold]:
    """The most that each position table or stored mask allows."""
    for node in model.graph.all_nodes():
        for size, use in _positions(node):
            if use.scale > 0 and (count := use.entries()):
                yield Threshold(size, math.floor(use.undo(count - 1)) + is_op(node, "Range"))
        for length, end in _slices(node):
            if isinstance(length, int) and isinstance(end, str):
                yield Threshold(end, length)


def _is_compared_whole(sizes: ir.Value) -> bool:
    """Whether it is one size, or a shape of which no reader is known to pick one."""
    readers = [node.outputs[0] for node in sizes.consumers()]
    is_picked = any(any(x is not None for x in contents(value) or ()) for value in readers)
    return len(contents(sizes) or ()) == 1 or not is_picked


def _sides(use: Use) -> Iterator[int]:
    """The last size before the answer changes, and the first after it."""
    for number in use.others():
        edge, kind = use.undo(number), use.node.op_type
        if kind == "Equal":
            yield from [int(edge)] if edge.is_integer() else []
            continue
        is_mirrored = (use.index == 1) != (use.scale < 0)
        is_with_larger = kind in COMPARISONS and (kind in ("GreaterOrEqual", "Less")) != is_mirrored
        last = math.ceil(edge) - 1 if is_with_larger else math.floor(edge)
        yield from (last, last + 1) if last > 0 and (last > 1 or kind in COMPARISONS) else ()


def _positions(node: ir.Node) -> Iterator[tuple[Dim, Use]]:
    """If the node counts along an axis: how far, and what the numbers are used for."""
    size: Dim | None = None
    if is_op(node, "Range"):
        size = (contents(operand(node, 1)) or [None])[0]
    elif is_op(node, "CumSum") and (sizes := dims(required(node))) and (at := ints(node.inputs[1])):
        size = sizes[at[0]]
    for use in follow(node.outputs[0], is_position=True) if isinstance(size, str) else ():
        if reach := total([size, use.added]):
            yield reach, use


def _slices(node: ir.Node) -> Iterator[tuple[Dim, Dim | None]]:
    """The size of each axis that a Slice cuts, and where the cut ends."""
    if is_op(node, "Slice") and (sizes := dims(required(node))):
        ends = contents(operand(node, 2)) or []
        axes = contents(operand(node, 3)) if operand(node, 3) else range(len(ends))
        for axis, end in zip(axes or (), ends, strict=False):
            if isinstance(axis, int):
                yield sizes[axis], end
