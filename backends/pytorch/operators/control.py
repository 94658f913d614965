"""Branches and loops, as Python's own."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from irconv.codegen.expr import Expr, Name, literal, negation
from irconv.codegen.operands import Tensor
from irconv.codegen.statements import Statement, Variable
from irconv.codegen.writer import Writer
from irconv.graph.dims import dims
from irconv.graph.read import scalar, upstream_of

from ..words import Device, dtype_of, helpers, op, torch


def _set(writer: Writer, targets: Sequence[Variable], values: Sequence[Expr]) -> None:
    """All at once, since one new value may be another's old one."""
    if targets:
        writer.emit(Statement(targets, values[0] if len(values) == 1 else literal(tuple(values))))


@op("If")
def branch(
    condition: Tensor,
    *,
    node: ir.Node,
    writer: Writer,
    then_branch: ir.Graph,
    else_branch: ir.Graph,
) -> Expr | list[Expr]:
    if (on_sizes := condition.number()) is not None:
        results = [Variable("result", is_pinned=True) for _ in node.outputs]
        with writer.block("if {}:", on_sizes):
            _set(writer, results, writer.write_graph(then_branch, []))
        with writer.block("else:"):
            _set(writer, results, writer.write_graph(else_branch, []))
        return [*results]
    functions = [Variable(name, is_pinned=True) for name in ("then_branch", "else_branch")]
    for function, body in zip(functions, (then_branch, else_branch), strict=True):
        with writer.block("def {}():", function, binds=[function]):
            values = writer.write_graph(body, [])
            returned = values[0] if len(values) == 1 else literal(tuple(values))
            writer.emit(Statement([], returned, keyword="return "))
    return helpers.choose(condition, *functions)


@op("Loop")
def loop(*inputs: Tensor | None, writer: Writer, body: ir.Graph) -> list[Expr]:
    limit, condition, *initial = (*inputs, None, None)[: max(len(inputs), 2)]
    state = [writer.assign(value, "state", is_pinned=True) for value in initial]
    steps = [writer.assign([], "steps", is_pinned=True) for _ in body.outputs[1 + len(state) :]]
    start = condition or torch.tensor(True, device=Device())
    goes_on = writer.assign(start, "goes_on", is_pinned=True)
    can_stop = not _stays_true(body) or (condition is not None and scalar(condition.value) != 1)
    counter = Variable("step", is_tensor=False, is_pinned=True)
    counts = (
        Name("range")(*limit.integers()) if limit else Name("itertools", "import itertools").count()
    )
    writer.integers.bind(body.inputs[0], [counter])
    with writer.block("for {} in {}:", counter, counts, binds=[counter]):
        if can_stop:
            with writer.block("if {}:", negation(goes_on)):
                writer.emit(Statement([], Name("break")))
        flag, *results = writer.write_graph(body, [None, goes_on, *state])
        _collect(writer, steps, results[len(state) :])
        _set(writer, [goes_on][:can_stop] + state, [flag][:can_stop] + results[: len(state)])
    stacked = zip(steps, body.outputs[1 + len(state) :], strict=True)
    return [*state, *(_stack(writer, items, value) for items, value in stacked)]


def _stays_true(body: ir.Graph) -> bool:
    flag = upstream_of(body.outputs[0], "Identity")
    return flag is body.inputs[1] or scalar(flag) == 1


def _collect(writer: Writer, lists: Sequence[Variable], values: Sequence[Expr]) -> None:
    for items, value in zip(lists, values, strict=True):
        writer.emit(Statement([], items.append(value)))


def _stack(writer: Writer, items: Expr, item: ir.Value) -> Expr:
    """A loop may make no step at all."""
    shape = (0, *(size if isinstance(size, int) else 0 for size in dims(item) or ()))
    empty = torch.zeros(shape, dtype=dtype_of(writer.operand(item)), device=Device())
    return helpers.stack_or(items, empty)


@op("Scan")
def scan(
    *inputs: Tensor,
    writer: Writer,
    body: ir.Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Expr]:
    initial, sequences = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    zeros = [0] * (len(inputs) + len(body.outputs))
    axes, backwards = scan_input_axes or zeros, scan_input_directions or zeros
    state = [writer.assign(value, "state", is_pinned=True) for value in initial]
    steps = [writer.assign([], "steps", is_pinned=True) for _ in body.outputs[len(state) :]]
    counter = Variable("step", is_tensor=False, is_pinned=True)
    counts = Name("range")(sequences[0].axis_size(axes[0]))
    with writer.block("for {} in {}:", counter, counts, binds=[counter]):
        items = [
            writer.assign(sequence.select(axis, -1 - counter if is_reversed else counter), "item")
            for sequence, axis, is_reversed in zip(sequences, axes, backwards, strict=False)
        ]
        results = writer.write_graph(body, [*state, *items])
        _collect(writer, steps, results[len(state) :])
        _set(writer, state, results[: len(state)])
    placed = zip(steps, scan_output_axes or zeros, scan_output_directions or zeros, strict=False)
    stacked = [
        torch.stack(found[::-1] if flip else found, dim=axis) for found, axis, flip in placed
    ]
    return [*state, *stacked]
