"""If, Loop and Scan. Each body becomes a local function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from irconv.codegen.expr import Expr, literal
from irconv.codegen.names import short_name
from irconv.codegen.operands import Refusal, Tensor
from irconv.codegen.statements import Statement, Variable, unpack
from irconv.graph.dims import dims

from ..words import MAX_SIZE, DataDependent, op, ops, run_time, type_name

if TYPE_CHECKING:
    from ..writer import KerasWriter


@op("If")
def if_(
    condition: Tensor,
    *,
    then_branch: ir.Graph,
    else_branch: ir.Graph,
    node: ir.Node,
    writer: KerasWriter,
) -> list[Variable]:
    test = _flag(condition, writer)
    functions = []
    for name, graph in ("if_true", then_branch), ("if_false", else_branch):
        with _function(writer, name) as function:
            _return(writer, writer.write_graph(graph, []))
        functions.append(function)
    return _results(run_time.branch(test, *functions), node)


@op("Loop")
def loop(
    limit: Tensor | None = None,
    condition: Tensor | None = None,
    *state: Tensor,
    body: ir.Graph,
    node: ir.Node,
    writer: KerasWriter,
) -> list[Variable]:
    count = limit and limit.integers()[0]
    if isinstance(count, int) and count >= MAX_SIZE:
        count = None  # what exporters write for "no limit"
    elif isinstance(count, Expr):
        count = writer.assign(count, "limit", is_pinned=True)
    going = condition and _flag(condition, writer)
    index, flag, *carried = parameters = _parameters(body.inputs[2:])
    with _function(writer, "step", parameters) as step:
        writer.integers.bind(body.inputs[0], [index])
        writer.integers.bind(body.inputs[1], [flag])
        _, *results = writer.write_graph(body, [None, None, *carried])
        # Without a condition, the one that the body computes is ignored.
        more = _flag(writer.operand(body.outputs[0]), writer) if condition else True
        _return(writer, [more, *results])
    empty = _empty_stacks(body.outputs[1 + len(state) :])
    going = None if going is True else going
    return _results(run_time.loop(step, list(state), limit=count, going=going, empty=empty), node)


@op("Scan")
def scan(
    *inputs: Tensor,
    body: ir.Graph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    node: ir.Node,
    writer: KerasWriter,
) -> list[Expr]:
    count = len(inputs) - num_scan_inputs
    state, sequences = inputs[:count], inputs[count:]
    axes = scan_input_axes or [0] * num_scan_inputs
    backwards = scan_input_directions or [0] * num_scan_inputs
    length = writer.assign(sequences[0].axis_size(axes[0]), "length", is_pinned=True)
    index, _, *carried = parameters = _parameters(body.inputs[:count])
    with _function(writer, "step", parameters) as step:
        items = [
            writer.assign(ops.take(x, -1 - index if is_backward else index, axis % x.rank), "item")
            for x, axis, is_backward in zip(sequences, axes, backwards, strict=True)
        ]
        _return(writer, [True, *writer.write_graph(body, [*carried, *items])])
    call = run_time.loop(step, list(state), limit=length, empty=_empty_stacks(body.outputs[count:]))
    results: list[Expr] = [*_results(call, node)]
    for place, is_backward in enumerate(scan_output_directions or (), count):
        results[place] = ops.flip(results[place], 0) if is_backward else results[place]
    for place, axis in enumerate(scan_output_axes or (), count):
        results[place] = ops.moveaxis(results[place], 0, axis) if axis else results[place]
    return results


@contextmanager
def _function(
    writer: KerasWriter, name: str, parameters: Sequence[Variable] = ()
) -> Iterator[Variable]:
    function = Variable(name, is_pinned=True)
    head = "def {}(" + ", ".join(["{}"] * len(parameters)) + "):"
    with writer.block(head, function, *parameters, binds=[function, *parameters]):
        yield function


def _parameters(state: Sequence[ir.Value]) -> list[Variable]:
    names = ["index", "going", *(short_name(value.name or "", "state") for value in state)]
    return [Variable(name, is_pinned=True) for name in names]


def _return(writer: KerasWriter, results: Sequence[Any]) -> None:
    writer.emit(Statement([], literal(list(results)), keyword="return ", starts_line=True))


def _results(call: Expr, node: ir.Node) -> list[Variable]:
    hints = [short_name(value.name or "", "result") for value in node.outputs]
    return unpack(DataDependent(call), *hints)


def _flag(condition: Tensor, writer: KerasWriter) -> Any:
    """A condition as a Python bool where it can be one, so that tracing need not branch."""
    known = writer.integers.of(condition.value)
    if known is None:
        return ops.reshape(condition, ()) if condition.rank else condition
    return bool(known[0]) if isinstance(known[0], int) else known[0]


def _empty_stacks(rows: Sequence[ir.Value]) -> list[Expr] | None:
    stacks = []
    for row in rows:
        if row.dtype is None:
            raise Refusal("the type of an output is unknown")
        sizes = [size if isinstance(size, int) else 0 for size in dims(row) or ()]
        stacks.append(ops.zeros((0, *sizes), type_name(row.dtype)))
    return stacks or None
