"""Branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir

from irconv.codegen.operands import Refusal
from irconv.graph.dims import FAR, Dim, dims
from irconv.graph.expr import BOOL, INT64
from irconv.graph.read import reads, upstream_of

from .. import words
from ..graph import Builder, Graph, Shape, Tensor
from ..words import Size, concat, move_axis, op, reshape, scalar, vector

if TYPE_CHECKING:
    from ..writer import Writer

_Step = Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor]]
"""From the number of the turn and the state, to the next state."""


def repeat(
    b: Builder, count: Size, state: Sequence[Tensor], step: _Step, *, may_stop: bool = False
) -> list[Tensor]:
    """The number of turns, and the last state. With `may_stop`, the state begins with a truth."""
    start = [b.constant(0), *state]

    def formals() -> list[Tensor]:
        return [b.tensor(x.dtype, x.shape) for x in start]

    with b.within(Graph(formals())) as condition:
        goes_on = b.elementwise("LESS", condition.inputs[0], count)
        if may_stop:
            goes_on = b.elementwise("LOGICAL_AND", goes_on, condition.inputs[1])
        condition.outputs = [goes_on]
    with b.within(Graph(formals())) as body:
        turn, *current = body.inputs
        body.outputs = [turn + 1, *step(turn, current)]
    results = formals()
    b.add("WHILE", start, results, condSubgraphIndex=condition, bodySubgraphIndex=body)
    return results


def loosened(x: Tensor, shape: Shape | None) -> Tensor:
    """The first state of a loop, under the shape that it has in all turns."""
    if shape is None or x.shape == tuple(shape):
        return x
    y = words.copy(x)
    y.shape = tuple(shape)
    return y


@op("If")
def branch(
    condition: Tensor,
    *,
    then_branch: ir.Graph,
    else_branch: ir.Graph,
    writer: Writer,
    node: ir.Node,
) -> list[Tensor]:
    b, graphs = condition.b, []
    for source in then_branch, else_branch:
        with b.within(Graph()) as graph:
            graph.outputs = writer.write_graph(source, [])
        graphs.append(graph)
    pairs = zip(graphs[0].outputs, node.outputs, strict=True)
    results = [b.tensor(x.dtype, dims(value)) for x, value in pairs]
    b.add("IF", [condition], results, thenSubgraphIndex=graphs[0], elseSubgraphIndex=graphs[1])
    return results


class _Filled:
    """Collects what each turn gives, in a tensor whose size is known before the loop."""

    def __init__(self, b: Builder, dtype: ir.DataType, sizes: Sequence[Size]) -> None:
        self.start = [words.fill(sizes, b.constant(0, dtype))]

    def add(self, state: Sequence[Tensor], turn: Tensor, row: Tensor) -> list[Tensor]:
        (rows,), b = state, turn.b
        place = vector(b, [turn, *[0] * (rows.rank - 1)])
        row = words.unsqueeze(row, 0)
        return [b.emit("DYNAMIC_UPDATE_SLICE", rows, row, place, shape=rows.shape)]

    def result(self, state: Sequence[Tensor], turns: Tensor) -> Tensor:
        return state[0]


class _Grown:
    """Likewise, in a vector that grows. It begins with a spare element, to be never empty."""

    def __init__(self, b: Builder, dtype: ir.DataType, shape: Shape) -> None:
        self._shape = shape
        sizes = [1, *(size if isinstance(size, int) else 0 for size in shape)]
        self.start = [loosened(b.constant([0], dtype), [None]), b.constant(sizes)]

    def add(self, state: Sequence[Tensor], turn: Tensor, row: Tensor) -> list[Tensor]:
        sizes = words.shape_of(words.unsqueeze(row, 0))
        return [concat([state[0], reshape(row, [None])], 0), sizes]

    def result(self, state: Sequence[Tensor], turns: Tensor) -> Tensor:
        b = turns.b
        elements = b.emit("SLICE", state[0], [1], [-1], shape=[None])
        sizes = state[1] * vector(b, [turns, *[1] * len(self._shape)])
        return b.emit("RESHAPE", elements, sizes, shape=[None, *self._shape])


def _collector(
    writer: Writer, node: ir.Node, row: ir.Value, count: Size | None
) -> _Filled | _Grown:
    if (shape := dims(row)) is None or row.dtype is None:
        raise Refusal("the rank of what a turn gives is unknown")
    outer = (value for value in reads(node) if writer.has_written(value))
    places = {size: (x, axis) for x in outer for axis, size in enumerate(dims(x) or ())}

    def measured(size: Dim) -> Size:
        if isinstance(size, int):
            return size
        return words.size_of(writer.tensor(places[size][0]), places[size][1])

    if count is None or not all(isinstance(size, int) or size in places for size in shape):
        return _Grown(writer.b, row.dtype, shape)
    return _Filled(writer.b, row.dtype, [count, *map(measured, shape)])


def _collect(
    b: Builder,
    count: Size,
    state: Sequence[Tensor],
    step: _Step,
    collectors: Sequence[_Filled | _Grown],
    *,
    may_stop: bool = False,
) -> list[Tensor]:
    """As `repeat`, where `step` also gives a row to each collector. The stacks follow the state."""

    def shares(whole: Sequence[Tensor]) -> list[list[Tensor]]:
        rest = iter(whole[len(state) :])
        return [[next(rest) for _ in each.start] for each in collectors]

    def advance(turn: Tensor, whole: Sequence[Tensor]) -> list[Tensor]:
        results = step(turn, whole[: len(state)])
        parts = zip(collectors, shares(whole), results[len(state) :], strict=True)
        added = [x for each, own, row in parts for x in each.add(own, turn, row)]
        return [*results[: len(state)], *added]

    start = [*state, *(x for each in collectors for x in each.start)]
    turns, *last = repeat(b, count, start, advance, may_stop=may_stop)
    stacks = [each.result(own, turns) for each, own in zip(collectors, shares(last), strict=True)]
    return [*last[: len(state)], *stacks]


@op("Loop")
def loop(
    most: Tensor | None = None,
    condition: Tensor | None = None,
    *carried: Tensor,
    body: ir.Graph,
    writer: Writer,
    node: ir.Node,
) -> list[Tensor]:
    b = writer.b
    count = FAR if most is None else words.integers(most)[0]
    stays_true = upstream_of(body.outputs[0], "Identity") is body.inputs[1]
    is_counted = condition is None or (condition.number() == 1 and stays_true)
    rows = words.larger(count, 0) if isinstance(count, Tensor) else max(count, 0)
    known = rows if is_counted and most is not None else None
    collectors = [_collector(writer, node, x, known) for x in body.outputs[1 + len(carried) :]]
    truth = b.constant(True, BOOL) if condition is None else reshape(condition, ())
    state = [loosened(x, dims(formal)) for x, formal in zip(carried, body.inputs[2:], strict=True)]

    def step(turn: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        goes_on, *results = writer.write_graph(body, [turn.cast(INT64), *state])
        return [reshape(goes_on, ()), *results]

    return _collect(b, count, [truth, *state], step, collectors, may_stop=not is_counted)[1:]


@op("Scan")
def scan(
    *operands: Tensor,
    body: ir.Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    writer: Writer,
    node: ir.Node,
) -> list[Tensor]:
    b, split = writer.b, len(operands) - num_scan_inputs
    axes, is_reversed = dict(enumerate(scan_input_axes)), dict(enumerate(scan_input_directions))
    sequences = [move_axis(x, axes.get(index, 0), 0) for index, x in enumerate(operands[split:])]
    count = words.size_of(sequences[0], 0)
    collectors = [_collector(writer, node, row, count) for row in body.outputs[split:]]

    def step(turn: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        places = [count - 1 - turn if is_reversed.get(n) else turn for n in range(len(sequences))]
        return writer.write_graph(body, [*state, *map(words.take, sequences, places)])

    results = _collect(b, count, operands[:split], step, collectors)
    for index, backwards in enumerate(scan_output_directions, split):
        if backwards:
            order = scalar(b, count - 1) - words.arange(b, count)
            results[index] = words.take(results[index], order)
    for index, axis in enumerate(scan_output_axes, split):
        results[index] = move_axis(results[index], 0, axis)
    return results
