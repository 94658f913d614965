"""Fused LSTMs and RNNs. Each gives its outputs, and then its last states."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from irconv.errors import UnsupportedError
from irconv.graph.expr import FLOAT, Expr, Ops, Port

from ..table import Weight, activated, operator

Inputs = Sequence[Expr | None]
Run = Callable[[Expr], list[Expr]]
"""From (time, batch, features) to (time, batch, units), and the last states."""

_TANH = 4
_ACTIVATIONS = {1: "Relu", _TANH: "Tanh"}
_NORM_EPSILON = 1e-8
_LSTM = [
    *(f"{kind}_{gate}" for kind in ("weight", "recurrent") for gate in "ifco"),
    *(f"peephole_{gate}" for gate in "ifo"),
    *(f"bias_{gate}" for gate in "ifco"),
    *("projection", "projection_bias"),
]
_NORMS = [f"norm_{gate}" for gate in "ifco"]
_RNN = ["weight", "recurrent", "bias"]


def _slots(first: int, names: Sequence[str], suffix: str = "") -> dict[int, Weight]:
    return {index: Weight(name + suffix) for index, name in enumerate(names, first)}


def _activate(x: Expr, activation: int) -> Expr:
    return x.op.Tanh(x) if activation == _TANH else activated(x, activation)


def _linear(x: Expr, weight: Expr) -> Expr:
    return x @ weight.transpose(1, 0)


def _scan(
    x: Expr, states: Inputs, widths: Sequence[int], step: Callable[..., list[Expr]]
) -> list[Expr]:
    """`step` takes the states and one element of `x`. Its first state is the output."""
    op = x.op
    first = [
        op.full([x.shape[1], width], 0, FLOAT) if state is None else state.reshape(-1, width)
        for state, width in zip(states, widths, strict=True)
    ]
    ports: list[Port] = [(f"state_{n}", each.dims, FLOAT) for n, each in enumerate(first)]

    def turn(*inputs: Expr) -> list[Expr]:
        results = step(*inputs)
        return [*results, results[0]]

    body = op.subgraph(turn, *ports, ("step", x.dims[1:], FLOAT))
    *last, y = op.emit("Scan", *first, x, outputs=len(first) + 1, body=body, num_scan_inputs=1)
    return [y, *last]


def _standard(
    op_type: str, x: Expr, weights: Sequence[Expr], states: Inputs, activations: list[str]
) -> list[Expr]:
    op, (weight, recurrent, bias) = x.op, weights
    units = recurrent.fixed_size(1)
    both = op.concat([bias, op(_zeros_like(bias))], 0)
    first = [None if state is None else state.reshape(1, -1, units) for state in states]
    operands = [x, *(each.unsqueeze(0) for each in (weight, recurrent, both)), None, *first]
    y, *last = op.emit(
        op_type, *operands, outputs=1 + len(states), hidden_size=units, activations=activations
    )
    return [y.squeeze(1), *(state.squeeze(0) for state in last)]


def _zeros_like(bias: Expr) -> Expr:
    """ONNX has a second bias, which is stored with the first."""
    op, zeros = bias.op, bias.op.const([0] * bias.fixed_size(0), FLOAT)
    if bias.value.is_initializer() and zeros.known is not None:
        return op(op.builder.parameter("recurrent_bias", zeros.known))
    return zeros


@dataclass
class _Lstm:
    weights: dict[str, Expr]
    states: Inputs
    activation: int
    cell_clip: float
    projection_clip: float

    @classmethod
    def of(
        cls, weights: Inputs, states: Inputs, activation: int, cell: float, projection: float
    ) -> _Lstm:
        named = zip([*_LSTM, *_NORMS], weights, strict=False)
        given = {name: x for name, x in named if x is not None and 0 not in x.dims}
        return cls(given, states, activation, cell, projection)

    def __call__(self, x: Expr) -> list[Expr]:
        gates = "iofc" if "weight_i" in self.weights else "ofc"  # else the input gate is 1 - f
        weight, recurrent, bias = (
            x.op.concat([self.weights[f"{kind}_{gate}"] for gate in gates], 0) for kind in _RNN
        )
        if self._is_standard(x):
            return _standard("LSTM", x, [weight, recurrent, bias], self.states, self._activations)
        has_norm, widths = "norm_f" in self.weights, recurrent.fixed_size(1)
        driven = _linear(x, weight) if has_norm else _linear(x, weight) + bias
        turned = recurrent.transpose(1, 0)

        def step(hidden: Expr, cell: Expr, drive: Expr) -> list[Expr]:
            sums = (drive + hidden @ turned).split(len(gates), 1)
            return self._step(dict(zip(gates, sums, strict=True)), cell)

        return _scan(driven, self.states, [widths, bias.fixed_size(0) // len(gates)], step)

    @property
    def _activations(self) -> list[str]:
        return ["Sigmoid", *[_ACTIVATIONS[self.activation]] * 2]

    def _is_standard(self, x: Expr) -> bool:
        """ONNX cannot clip the cell. With tanh it grows by under 1 a step, and may stay below."""
        steps, is_fresh = x.dims[0], self.states[1] is None and self.activation == _TANH
        stays_below = is_fresh and isinstance(steps, int) and steps <= self.cell_clip
        is_plain = self.weights.keys() == {f"{kind}_{gate}" for kind in _RNN for gate in "ifco"}
        return is_plain and self.activation in _ACTIVATIONS and (self.cell_clip <= 0 or stays_below)

    def _step(self, sums: dict[str, Expr], cell: Expr) -> list[Expr]:
        op, weights = cell.op, self.weights

        def gate(name: str, cell: Expr) -> Expr:
            x = sums[name]
            if f"peephole_{name}" in weights:
                x = x + cell * weights[f"peephole_{name}"]
            if "norm_f" in weights:
                scale, shift = weights[f"norm_{name}"], weights[f"bias_{name}"]
                x = op.LayerNormalization(x, scale, shift, epsilon=_NORM_EPSILON)
            return _activate(x, self.activation) if name == "c" else op.Sigmoid(x)

        def clipped(x: Expr, limit: float) -> Expr:
            return op.Clip(x, -limit, limit) if limit > 0 else x

        forget = gate("f", cell)
        admit = gate("i", cell) if "i" in sums else 1 - forget
        cell = clipped(forget * cell + admit * gate("c", cell), self.cell_clip)
        hidden = gate("o", cell) * _activate(cell, self.activation)
        if "projection" in weights:
            hidden = op.Gemm(
                hidden, weights["projection"], weights.get("projection_bias"), transB=1
            )
            hidden = clipped(hidden, self.projection_clip)
        return [hidden, cell]


def _rnn(inputs: Inputs, activation: int) -> Run:
    weight, recurrent, bias, state = inputs
    if weight is None or recurrent is None or bias is None:
        raise ValueError

    def run(x: Expr) -> list[Expr]:
        if activation in _ACTIVATIONS:
            weights = weight, recurrent, bias
            return _standard("RNN", x, weights, [state], [_ACTIVATIONS[activation]])
        turned = recurrent.transpose(1, 0)

        def step(hidden: Expr, drive: Expr) -> list[Expr]:
            return [_activate(drive + hidden @ turned, activation)]

        return _scan(_linear(x, weight) + bias, [state], [recurrent.fixed_size(1)], step)

    return run


def _one_step(run: Run, x: Expr) -> list[Expr]:
    y, *last = run(x.unsqueeze(0))
    return [y.squeeze(0), *last]


def _forwards(run: Run, x: Expr, time_major: bool) -> list[Expr]:
    y, *last = run(x if time_major else x.transpose(1, 0, 2))
    return [y if time_major else y.transpose(1, 0, 2), *last]


def _both_ways(
    forward: Run, backward: Run, x: Expr, auxiliary: Inputs, time_major: bool, merges: bool
) -> list[Expr]:
    if any(each is not None and 0 not in each.dims for each in auxiliary):
        raise UnsupportedError("an auxiliary input is not supported")
    time = 0 if time_major else 1
    ahead, *first = _forwards(forward, x, time_major)
    back, *second = _forwards(backward, x.flip(time), time_major)
    outputs = [ahead, back.flip(time)]
    return [*([x.op.concat(outputs, 2)] if merges else outputs), *first, *second]


_LSTM_SLOTS = _slots(1, _LSTM) | _slots(20, _NORMS)


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM", weights=_LSTM_SLOTS)
def sequence_lstm(
    op: Ops,
    x: Expr,
    *inputs: Expr | None,
    fused_activation_function: int,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
) -> list[Expr]:
    weights, states = inputs[:17] + inputs[19:], inputs[17:19]
    lstm = _Lstm.of(weights, states, fused_activation_function, cell_clip, proj_clip)
    return _forwards(lstm, x, time_major)


@operator("LSTM", weights=_LSTM_SLOTS, streams=True)
def lstm_step(
    op: Ops,
    x: Expr,
    *inputs: Expr | None,
    fused_activation_function: int,
    cell_clip: float,
    proj_clip: float,
) -> list[Expr]:
    weights, states = inputs[:17] + inputs[19:], inputs[17:19]
    return _one_step(_Lstm.of(weights, states, fused_activation_function, cell_clip, proj_clip), x)


@operator("BIDIRECTIONAL_SEQUENCE_LSTM", weights=_slots(1, _LSTM) | _slots(18, _LSTM, "_reverse"))
def bidirectional_lstm(
    op: Ops,
    x: Expr,
    *inputs: Expr | None,
    fused_activation_function: int,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    merge_outputs: bool,
) -> list[Expr]:
    settings = fused_activation_function, cell_clip, proj_clip
    forward = _Lstm.of(inputs[:17], inputs[34:36], *settings)
    backward = _Lstm.of(inputs[17:34], inputs[36:38], *settings)
    return _both_ways(forward, backward, x, inputs[38:], time_major, merge_outputs)


@operator("UNIDIRECTIONAL_SEQUENCE_RNN", weights=_slots(1, _RNN))
def sequence_rnn(
    op: Ops, x: Expr, *inputs: Expr | None, fused_activation_function: int, time_major: bool
) -> list[Expr]:
    return _forwards(_rnn(inputs, fused_activation_function), x, time_major)


@operator("RNN", weights=_slots(1, _RNN), streams=True)
def rnn_step(op: Ops, x: Expr, *inputs: Expr | None, fused_activation_function: int) -> list[Expr]:
    return _one_step(_rnn(inputs, fused_activation_function), x)


@operator("BIDIRECTIONAL_SEQUENCE_RNN", weights=_slots(1, _RNN) | _slots(5, _RNN, "_reverse"))
def bidirectional_rnn(
    op: Ops,
    x: Expr,
    *inputs: Expr | None,
    fused_activation_function: int,
    time_major: bool,
    merge_outputs: bool,
) -> list[Expr]:
    forward, backward = (_rnn(inputs[n : n + 4], fused_activation_function) for n in (0, 4))
    return _both_ways(forward, backward, x, inputs[8:], time_major, merge_outputs)


@operator("SVDF", weights=_slots(1, ["weight", "time_weight", "bias"]), streams=True)
def svdf(
    op: Ops, x: Expr, weight: Expr, in_time: Expr, bias: Expr | None, state: Expr, *, rank: int
) -> list[Expr]:
    """Each filter remembers its last results, and `rank` filters make a unit."""
    filters, memory = in_time.fixed_size(0), in_time.fixed_size(1)
    kept = state.reshape(-1, filters, memory).slice(2, 1)
    history = op.concat([kept, _linear(x, weight).unsqueeze(2)], 2)
    y = (history * in_time).reshape(-1, filters // rank, rank * memory).sum(2)
    return [y if bias is None else y + bias, history.reshape(-1, filters * memory)]
