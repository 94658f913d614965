"""Recurrent layers, in the forms that PyTorch's own have."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from irconv.codegen.arguments import unless
from irconv.codegen.expr import Expr
from irconv.codegen.operands import Layer, Refusal, Tensor, Weight, without_filler
from irconv.codegen.statements import unpack
from irconv.codegen.writer import Writer
from irconv.graph.dims import dims, static_dims
from irconv.graph.metadata import is_filler, layer_name
from irconv.graph.read import (
    Array,
    attr,
    ints,
    is_op,
    is_stored,
    operand,
    producer,
    required,
    scalar,
    sole_reader,
)
from irconv.graph.recurrent import joined_directions
from irconv.graph.tensors import derived
from irconv.graph.training import training

from ..words import nn, op, torch

_GATES = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2], "RNN": [0]}  # from iofc to ifgo; from zrh to rzn
_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}


@op("LSTM", "GRU", "RNN")
def recurrent(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    *,
    node: ir.Node,
    writer: Writer,
    hidden_size: int = 0,
    direction: str = "forward",
    activations: Sequence[str] = (),
    linear_before_reset: int = 0,
) -> list[Expr]:
    kind, directions, units = node.op_type, weight.fixed_size(0), recurrence.fixed_size(2)
    if lengths or direction == "reverse" or (kind == "GRU" and not linear_before_reset):
        raise Refusal("PyTorch's layer has no lengths, no reverse direction and no other reset")
    named = [name.lower() for name in activations]
    uses_relu = kind == "RNN" and set(named) == {"relu"}
    if (
        named
        and not uses_relu
        and named[: len(_ACTIVATIONS[kind]) * directions] != _ACTIVATIONS[kind] * directions
    ):
        raise Refusal("PyTorch's layer has other activations")
    if training(node).rate or training(node).recurrent_rate:
        raise Refusal("PyTorch's layer drops values only between its layers")
    if not _owns_weights(node):
        raise Refusal("its weights are computed or shared")

    stack, rate = _stack(node)
    slots = {}
    for depth, each in enumerate(stack):
        w, r, b = (value and writer.operand(value) for value in _weights(each))
        for index, suffix in enumerate([f"l{depth}", f"l{depth}_reverse"][:directions]):
            slots[f"weight_ih_{suffix}"] = _part(w or weight, kind, index)
            slots[f"weight_hh_{suffix}"] = _part(r or recurrence, kind, index)
            for half, name in enumerate(["ih", "hh"] if b else []):
                slots[f"bias_{name}_{suffix}"] = _part(
                    b or weight, kind, 2 * index + half, halves=2
                )
    constructor = getattr(nn, kind)(
        weight.fixed_size(2),
        units,
        num_layers=unless(len(stack), 1),
        nonlinearity="relu" if uses_relu else None,
        bias=None if without_filler(bias, 0) else False,
        dropout=rate or None,
        bidirectional=directions == 2 or None,
    )
    if len(stack) > 1:
        hidden, cell = (writer.operand(x) if x else None for x in _whole_states(stack) or ())
    y, state = unpack(
        Layer(constructor, **slots)(x, *_initial(kind, hidden, cell)), "sequence", "state"
    )
    sequence = y.unflatten(2, (2, units)).transpose(1, 2) if directions == 2 else y.unsqueeze(1)
    finals = [state[0], state[1]] if kind == "LSTM" else [state]
    results = [[sequence, *finals]]
    if len(stack) > 1:
        results = [
            [sequence, *(x[n * directions : (n + 1) * directions] for x in finals)]
            for n in range(len(stack))
        ]
        _provide_stack(writer, stack, results, finals, y)
    if joined := joined_directions(stack[-1]):
        writer.provide(joined, y)
    return results[0]


def _weights(node: ir.Node) -> list[ir.Value | None]:
    bias = operand(node, 3)
    return [*node.inputs[1:3], None if is_filler(bias, 0) else bias]


def _owns_weights(node: ir.Node) -> bool:
    return all(x is None or (is_stored(x) and sole_reader(x)) for x in _weights(node))


def _stack(first: ir.Node) -> tuple[list[ir.Node], float]:
    """The nodes that are one source layer of several levels, and the dropout between them."""
    stack, rates = [first], set()
    while (joined := joined_directions(stack[-1])) and (reader := sole_reader(joined)):
        rate = scalar(operand(reader, 1)) if is_op(reader, "Dropout") else 0
        following = sole_reader(reader.outputs[0]) if rate else reader
        if following is None or _form(following) != _form(first) or not _owns_weights(following):
            break
        stack.append(following)
        rates.add(rate)
    if len(rates) != 1 or _whole_states(stack) is None:
        return [first], 0
    return stack, float(str(np.float32(rates.pop())))


def _form(node: ir.Node) -> object:
    attributes = {name: str(each.value) for name, each in node.attributes.items()}
    given = [operand(node, index) is None for index in range(8)]
    return (
        node.op_type,
        layer_name(node),
        node.graph,
        attributes,
        given,
        is_filler(operand(node, 3), 0),
    )


def _whole_states(stack: Sequence[ir.Node]) -> list[ir.Value | None] | None:
    """The first states of all levels together; None unless each node has its slice of them."""
    found: list[ir.Value | None] = []
    for place in 5, 6:
        if operand(stack[0], place) is None:
            found.append(None)
            continue
        cuts = [producer(operand(node, place), "Slice") for node in stack]
        whole = required(cuts[0]) if cuts[0] else None
        count = static_dims(required(stack[0], 1))[0]
        forms = [cut and (required(cut), *(ints(x) for x in cut.inputs[1:4])) for cut in cuts]
        wanted = [(whole, [n * count], [(n + 1) * count], [0]) for n in range(len(stack))]
        levels = (dims(whole) or (0,))[0] if whole else 0
        if forms != wanted or (isinstance(levels, int) and levels != count * len(stack)):
            return None
        found.append(whole)
    return found


def _provide_stack(
    writer: Writer,
    stack: Sequence[ir.Node],
    results: Sequence[Sequence[Expr]],
    finals: Sequence[Expr],
    y: Expr,
) -> None:
    """The one call stands for the later nodes, and for what joins their last states."""
    for node, own in zip(stack[1:], results[1:], strict=True):
        writer.provide(required(node), y)
        for value, expr in zip(node.outputs, own, strict=False):
            writer.provide(value, expr)
    for place, final in enumerate(finals[: len(stack[0].outputs) - 1], 1):
        parts = tuple(value for node in stack for value in node.outputs[place : place + 1])
        for join in parts[0].consumers():
            if is_op(join, "Concat") and join.inputs == parts and attr(join, "axis") == 0:
                writer.provide(join.outputs[0], final)


def _initial(kind: str, hidden: Tensor | None, cell: Tensor | None) -> list[object]:
    hidden, cell = without_filler(hidden, 0), without_filler(cell, 0)
    if kind != "LSTM" or not (hidden or cell):
        return [hidden] if hidden else []
    return [(hidden or torch.zeros_like(cell), cell or torch.zeros_like(hidden))]


def _part(stacked: Tensor, kind: str, index: int, halves: int = 1) -> Weight:
    """One direction's weights, or one half of its biases, with the gates in PyTorch's order."""
    gates = _GATES[kind]
    shape = [stacked.fixed_size(1) // halves, *map(stacked.fixed_size, range(2, stacked.rank))]

    def pick(weights: Array) -> Array:
        by_gate = weights.reshape(-1, len(gates), shape[0] // len(gates), *shape[1:])
        return by_gate[index, gates].reshape(shape)

    return Weight(stacked.value, derived(pick, stacked.value, shape=shape))
