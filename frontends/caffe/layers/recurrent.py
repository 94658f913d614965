"""LSTM and RNN. `cont` may reset the state at any step, which only a Scan can express."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.expr import FLOAT, Ops

from ..builder import LayerBuilder
from ..registry import register_layer
from .sizes import fixed, is_batch, not_fixed, require, require_same, reshape, shape_of

Cell = Callable[[Builder, ir.Value, ir.Value, Sequence[ir.Value]], list[ir.Value]]
"""From the summed gate inputs, `cont` and the state, the next state with the output first."""


@register_layer("LSTM", "recurrent_param")
def lstm(b: LayerBuilder, x: ir.Value, cont: ir.Value, *more: ir.Value) -> list[ir.Value]:
    def cell(
        b: Builder, gates: ir.Value, cont: ir.Value, state: Sequence[ir.Value]
    ) -> list[ir.Value]:
        return _lstm_cell(b, gates, cont, state[1])

    return _recur(b, x, cont, more, cell, gate_count=4, state_count=2)


@register_layer("RNN", "recurrent_param")
def rnn(b: LayerBuilder, x: ir.Value, cont: ir.Value, *more: ir.Value) -> list[ir.Value]:
    hidden, *last = _recur(
        b, x, cont, more, lambda b, gates, *_: [b.Tanh(gates)], gate_count=1, state_count=1
    )
    units = b.param.num_output
    y = b.MatMul(hidden, _next_matrix(b, "weight_ho", units, units))
    return [b.Tanh(b.Add(y, b.weight(b.blob_count, "bias_o", [units]))), *last]


@register_layer("LSTMUnit")
def lstm_unit(b: LayerBuilder, memory: ir.Value, gates: ir.Value, cont: ir.Value) -> list[ir.Value]:
    steps, streams, units = shape_of(memory, 3)
    require_same(shape_of(gates), [steps, streams, 4 * fixed([units])[0]])
    require_same(shape_of(cont), [steps, streams])
    require_same([steps], [1])
    return _lstm_cell(b, gates, b.Unsqueeze(cont, [2]), memory)[::-1]


def _lstm_cell(b: Builder, gates: ir.Value, cont: ir.Value, memory: ir.Value) -> list[ir.Value]:
    op = Ops(b)
    i, f, o, g = op(gates).split(4, -1)
    kept = op.Sigmoid(f) * cont * memory + op.Sigmoid(i) * op.Tanh(g)
    return [b.Mul(op.Sigmoid(o), op.Tanh(kept)), kept.value]


def _recur(
    b: LayerBuilder,
    x: ir.Value,
    cont: ir.Value,
    more: Sequence[ir.Value],
    cell: Cell,
    gate_count: int,
    state_count: int,
) -> list[ir.Value]:
    """The hidden state at each step, and then the last state if the layer exposes it."""
    steps, streams = shape_of(x, at_least=2)[:2]
    if is_batch(steps):
        raise not_fixed([steps])
    require_same(shape_of(cont), [steps, streams])
    units, exposed = b.param.num_output, state_count * b.param.expose_hidden
    require(units, "it needs `num_output`.")
    require(len(more) - exposed in (0, 1), f"it cannot take {2 + len(more)} bottoms.")
    static, given = more[: len(more) - exposed], more[len(more) - exposed :]

    width = gate_count * units
    gates = b.Add(_projected(b, x, 2, "weight_ih", width), b.weight(1, "bias", [width]))
    for value in static:
        require_same(shape_of(value)[:1], [streams])
        gates = b.Add(gates, _projected(b, value, 1, "weight_static", width))
    body = _step(b, _next_matrix(b, "weight_hh", width, units), cell, state_count)

    for value in given:
        require_same(shape_of(value), [1, streams, units])
    state = [b.Squeeze(value, [0]) for value in given]
    state = state or [b.op.full([b.op(x).shape[1], units], 0, FLOAT).value] * state_count
    sequences = gates, b.Unsqueeze(cont, [2])
    scan = b.node("Scan", *state, *sequences, outputs=state_count + 1, body=body, num_scan_inputs=2)
    *last, hidden = scan.outputs
    # The first top's node comes last, because a cut at the layer's name takes that one.
    last = [b.Unsqueeze(value, [0]) for value in last[:exposed]]
    return [b.Identity(hidden), *last]


def _step(outer: LayerBuilder, recurrence: ir.Value, cell: Cell, state_count: int) -> ir.Graph:
    name = outer.source.name
    body = ir.Graph([], [], nodes=[], name=f"{name}_step")
    b = Builder(outer.model, body)
    roles = ["hidden", "memory"][:state_count]
    *state, gates, cont = (b.input(f"{name}_{role}", None) for role in [*roles, "gates", "cont"])
    with b.layer(name):
        gates = b.Add(gates, b.MatMul(b.Mul(state[0], cont), recurrence))
        state = cell(b, gates, cont, state)
        for role, value in zip([*roles, "output"], [*state, state[0]], strict=True):
            b.output(value, f"{name}_next_{role}")
    return body


def _projected(b: LayerBuilder, x: ir.Value, axis: int, name: str, width: int) -> ir.Value:
    shape = shape_of(x)
    features = math.prod(fixed(shape[axis:]))
    x = reshape(b, x, [*shape[:axis], features])
    return b.MatMul(x, _next_matrix(b, name, width, features))


def _next_matrix(b: LayerBuilder, name: str, rows: int, columns: int) -> ir.Value:
    return b.Transpose(b.weight(b.blob_count, name, [rows, columns]), perm=[1, 0])
