"""Branches, loops, calls and variables."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from irconv.errors import InputError, UnsupportedError
from irconv.graph.dims import anonymous
from irconv.graph.expr import BOOL, INT64, Expr, Port

from ..file import Operator
from ..scope import Handle, Held, Scope
from ..table import structural
from ..weights import Stored


def _condition(scope: Scope, held: Held) -> Expr:
    x = scope.value(held)
    return x.reshape() if x.rank else x


@structural("IF")
def branch(scope: Scope, node: Operator) -> list[Held]:
    op, (condition, *inputs) = scope.op, map(scope.get, node.inputs)

    def body(index: int) -> ir.Graph:
        graph = op.subgraph(lambda: [*map(scope.value, scope.call(index, inputs))])
        _check_results(graph.outputs, node)
        return graph

    then, otherwise = body(node.options.thenSubgraphIndex), body(node.options.elseSubgraphIndex)
    chosen, count = _condition(scope, condition), len(node.outputs)
    results = op.emit("If", chosen, outputs=count, then_branch=then, else_branch=otherwise)
    return [result.value for result in results]


def _check_results(results: Sequence[ir.Value], node: Operator) -> None:
    if [x.dtype for x in results] != [tensor.dtype for tensor in node.outputs]:
        raise InputError("its subgraph gives other results than it has")


@structural("WHILE")
def loop(scope: Scope, node: Operator) -> list[Held]:
    """What the body hands on unchanged, such as a weight, is no state of the Loop."""
    op, options, first = scope.op, node.options, [*map(scope.get, node.inputs)]
    graph = scope.context.file.subgraphs[options.bodySubgraphIndex]
    pairs = enumerate(zip(graph.inputs, graph.outputs, first, strict=True))
    carried = [index for index, (before, after, _) in pairs if before is not after]
    starts = [scope.value(first[index]) for index in carried]
    if [x.dtype for x in starts] != [node.outputs[index].dtype for index in carried]:
        raise InputError("its results have other types than its inputs")

    def merged(states: Sequence[Expr]) -> list[Held]:
        changed = dict(zip(carried, states, strict=True))
        return [changed[n].value if n in changed else held for n, held in enumerate(first)]

    def goes_on(held: Sequence[Held]) -> Expr:
        return _condition(scope, *scope.call(options.condSubgraphIndex, held))

    def step(turn: Expr, going: Expr, *states: Expr) -> list[Expr]:
        results = scope.call(options.bodySubgraphIndex, merged(states))
        last[:] = [scope.value(results[index]) for index in carried]
        if [(x.dtype, x.rank) for x in last] != [(x.dtype, x.rank) for x in states]:
            raise UnsupportedError("the type or the rank of its state changes")
        return [goes_on(results), *last]

    last: list[Expr] = []
    shapes = [x.dims for x in starts]
    while True:  # until no size is taken for fixed that a turn changes
        ports: list[Port] = [("turn", (), INT64), ("going", (), BOOL)]
        ports += [(f"state_{n}", shapes[n], x.dtype) for n, x in enumerate(starts)]
        body = op.subgraph(step, *ports)
        stale = {
            (n, axis)
            for n, x in enumerate(last)
            for axis, size in enumerate(x.dims)
            if size != shapes[n][axis] == starts[n].dims[axis]
        }
        if not stale:
            break
        for inner in body.all_nodes():
            inner.resize_inputs(0)
        shapes = [
            tuple(anonymous() if (n, axis) in stale else size for axis, size in enumerate(sizes))
            for n, sizes in enumerate(shapes)
        ]
    return merged(op.emit("Loop", None, goes_on(first), *starts, outputs=len(starts), body=body))


@structural("STABLEHLO_COMPOSITE")
def composite(scope: Scope, node: Operator) -> list[Held]:
    """Its name and attributes are for delegates, and its decomposition defines it."""
    return scope.call(node.options.decompositionSubgraphIndex, [*map(scope.get, node.inputs)])


@structural("CALL_ONCE")
def initialise(scope: Scope, node: Operator) -> list[Held]:
    return scope.call(node.options.initSubgraphIndex, [], initialises=True)


@structural("VAR_HANDLE")
def handle(scope: Scope, node: Operator) -> list[Held]:
    return [Handle(_variable_name(node))]


def _variable_name(node: Operator) -> str:
    parts = filter(None, (node.options.container, node.options.sharedName))
    return "".join(filter(str.isprintable, b"/".join(parts).decode(errors="replace"))) or "state"


def _variable(scope: Scope, node: Operator) -> str:
    if not isinstance(held := scope.get(node.inputs[0]), Handle):
        raise InputError("its input is no variable")
    return held.variable


@structural("ASSIGN_VARIABLE")
def assign(scope: Scope, node: Operator) -> list[Held]:
    name, context = _variable(scope, node), scope.context
    if scope.depth and not scope.is_initialising:
        raise UnsupportedError("a branch or a loop changes a variable")
    context.variables[name] = scope.get(node.inputs[1])
    if not scope.depth:
        context.assigned.add(name)
        if name in context.states:
            context.states[name].last = node.inputs[1]
    return []


@structural("READ_VARIABLE")
def read(scope: Scope, node: Operator) -> list[Held]:
    """A variable that the signature changes is a state, and any other a weight."""
    name, context, (tensor,) = _variable(scope, node), scope.context, node.outputs
    if name not in context.variables:
        raise UnsupportedError(f"the variable {name} has no first value")
    held = context.variables[name]
    if name in context.assigned or not _is_ever_assigned(scope, name):
        return [held]
    if name not in context.states or scope.depth:
        first = held.tensor.elements() if isinstance(held, Stored) else scope.value(held).known
        if first is None or first.min() != first.max():
            raise UnsupportedError(f"the state {name} starts with varied values")
        scope.add_state(name, name, tensor, float(first.min()))
    context.states[name].reads.append(tensor)
    return [context.states[name].port]


def _is_ever_assigned(scope: Scope, name: str) -> bool:
    operators = scope.context.entry.operators
    named = (x for x in operators if x.name == "VAR_HANDLE" and _variable_name(x) == name)
    handles = {tensor for each in named for tensor in each.outputs}
    return any(x.name == "ASSIGN_VARIABLE" and x.inputs[0] in handles for x in operators)
