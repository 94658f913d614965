"""RNN, GRU and LSTM: first to one forward direction, time first; then, if need be, to a Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from irconv.graph.expr import BOOL, INT64, Expr, Port, total
from irconv.graph.functions import LAYERS
from irconv.graph.read import attr
from irconv.graph.training import kept_training, marked
from irconv.passes.lowering.rules import CannotLowerError, NodeOps, Outputs, rule

_RECURRENT = ("RNN", "GRU", "LSTM")
_LENGTHS, _STATES = 4, (5, 6)  # positions among the inputs
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_PARAMETERS: dict[str, dict[str, float | None]] = {
    **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    "Affine": {"alpha": None, "beta": None},
    "ScaledTanh": {"alpha": None, "beta": None},
    "LeakyRelu": {"alpha": 0.01},
    "ThresholdedRelu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "Elu": {"alpha": 1.0},
}

_Cell = Callable[..., list[Expr]]
"""Computes the next states from the projected input and the last states."""


@dataclass(frozen=True)
class _Activation:
    name: str
    parameters: dict[str, float]
    clip: float | None

    def __call__(self, x: Expr) -> Expr:
        return self.unclipped(x if self.clip is None else x.op.Clip(x, -self.clip, self.clip))

    def unclipped(self, x: Expr) -> Expr:
        if self.name == "Affine":
            return x * self.parameters["alpha"] + self.parameters["beta"]
        if self.name == "ScaledTanh":
            return x.op.Tanh(x * self.parameters["beta"]) * self.parameters["alpha"]
        function: Callable[..., Expr] = getattr(x.op, self.name)
        return function(x, **self.parameters)


def _activations(op: NodeOps, directions: int) -> list[_Activation]:
    """Each takes the alpha and the beta that it needs from the front of their lists."""
    defaults = _DEFAULTS[op.node.op_type] * directions
    spelling = {name.lower(): name for name in _PARAMETERS}
    pending = {key: attr(op.node, f"activation_{key}", []) for key in ("alpha", "beta")}
    activations = []
    for given in attr(op.node, "activations", defaults)[: len(defaults)]:
        if (name := spelling.get(given.lower())) is None:
            raise CannotLowerError
        parameters = {}
        for key, default in _PARAMETERS[name].items():
            if (number := pending[key].pop(0) if pending[key] else default) is None:
                raise CannotLowerError
            parameters[key] = number
        activations.append(_Activation(name, parameters, attr(op.node, "clip")))
    return activations


def _changed(
    inputs: Sequence[Expr | None], positions: Sequence[int], change: Callable[[Expr], Expr | None]
) -> list[Expr | None]:
    return [change(x) if x is not None and i in positions else x for i, x in enumerate(inputs)]


@rule(*_RECURRENT)
def time_first(op: NodeOps, *inputs: Expr | None, layout: int, **_: Any) -> Outputs:
    if not layout:
        return None
    y, *states = op.again(
        *_changed(inputs, (0, *_STATES), lambda x: x.move_axis(0, 1)), layout=None
    )
    return [y.move_axis(2, 0), *(state.move_axis(0, 1) for state in states)]


@rule(*_RECURRENT)
def input_dropout(op: NodeOps, x: Expr, *others: Expr | None, **_: Any) -> Outputs:
    """All steps drop the same features. With recurrent dropout, `_projected` does it by gate."""
    marks = kept_training(op.builder.model, op.node)
    if not marks.rate or marks.recurrent_rate:
        return None
    noise = op.builder.node("Noise", x, domain=LAYERS).outputs[0]
    marked(noise, noise="dropout", rate=marks.rate, shared_axes=(0,))
    results = op.again(op(noise), *others)
    marked(results[0].value)
    return results


@rule(*_RECURRENT)
def whole_sequences(op: NodeOps, x: Expr, *others: Expr | None, **_: Any) -> Outputs:
    lengths = others[_LENGTHS - 1] if len(others) >= _LENGTHS else None
    if lengths is None or any(length != x.dims[0] for length in lengths.ints()):
        return None
    return op.again(*_changed([x, *others], [_LENGTHS], lambda _: None))


@rule(*_RECURRENT)
def one_direction(op: NodeOps, x: Expr, *others: Expr | None, direction: str, **_: Any) -> Outputs:
    if direction != "bidirectional":
        return None
    activations = _activations(op, 2)
    count = len(activations) // 2
    halves = [
        [other] * 2 if other is None or index == _LENGTHS else other.split(2, 0)
        for index, other in enumerate(others, 1)
    ]
    results = []
    for side, name in enumerate(("forward", "reverse")):
        of_side = activations[side * count :][:count]
        changes: dict[str, Any] = {"direction": name, "activations": [a.name for a in of_side]}
        for key in "alpha", "beta":
            numbers = [a.parameters[key] for a in of_side if key in a.parameters]
            changes[f"activation_{key}"] = numbers or None
        results.append(op.again(x, *(pair[side] for pair in halves), **changes))
    return [op.concat(pair, int(i == 0)) for i, pair in enumerate(zip(*results, strict=True))]


@rule(*_RECURRENT)
def forwards(op: NodeOps, x: Expr, *others: Expr | None, direction: str, **_: Any) -> Outputs:
    if direction != "reverse":
        return None
    lengths = others[_LENGTHS - 1] if len(others) >= _LENGTHS else None

    def reverse(steps: Expr) -> Expr:
        return steps.flip(0) if lengths is None else op.ReverseSequence(steps, lengths.cast(INT64))

    y, *states = op.again(reverse(x), *others, direction=None)
    return [reverse(y.squeeze(1)).unsqueeze(1), *states]


@rule("RNN")
def rnn(
    op: NodeOps,
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    hidden: Expr | None = None,
    **_: Any,
) -> Outputs:
    (f,), recurrent = _activations(op, 1), _of_state(op, x, _matrix(r), 1)
    projected = _projected(op, x, w, *_biases(bias))
    return _scan(lambda step, h: [f(step + recurrent(h))], projected, [hidden], lengths, r)


@rule("GRU")
def gru(
    op: NodeOps,
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    hidden: Expr | None = None,
    *,
    linear_before_reset: int,
    **_: Any,
) -> Outputs:
    (f, g), biases, recurrent = _activations(op, 1), _biases(bias), _matrix(r)
    size, whole = r.fixed_size(2), _of_state(op, x, recurrent, 3)

    def linear_first(step: Expr, h: Expr) -> list[Expr]:
        update, reset, new = step.split(3, 1)
        h_update, h_reset, h_new = total([whole(h), *biases[1:]]).split(3, 1)
        return [_blend(f(update + h_update), h, g(new + f(reset + h_reset) * h_new))]

    if linear_before_reset:
        return _scan(linear_first, _projected(op, x, w, *biases[:1]), [hidden], lengths, r)
    to_gates = _of_state(op, x, recurrent.slice(1, 0, 2 * size), 2)
    to_new = _of_state(op, x, recurrent.slice(1, 2 * size), 1)

    def reset_first(step: Expr, h: Expr) -> list[Expr]:
        update, reset = f(step.slice(1, 0, 2 * size) + to_gates(h)).split(2, 1)
        return [_blend(update, h, g(step.slice(1, 2 * size) + to_new(reset * h)))]

    return _scan(reset_first, _projected(op, x, w, *biases), [hidden], lengths, r)


def _blend(share: Expr, old: Expr, new: Expr) -> Expr:
    return share * old + (1 - share) * new


@rule("LSTM")
def lstm(
    op: NodeOps,
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    hidden: Expr | None = None,
    memory: Expr | None = None,
    peepholes: Expr | None = None,
    *,
    input_forget: int,
    **_: Any,
) -> Outputs:
    (f, g, squash), recurrent = _activations(op, 1), _of_state(op, x, _matrix(r), 4)
    peeks = None if peepholes is None else peepholes.squeeze(0).split(3, 0)

    def cell(step: Expr, h: Expr, c: Expr) -> list[Expr]:
        *gates, new = (step + recurrent(h)).split(4, 1)

        def gate(index: int, state: Expr) -> Expr:  # in the order input, output, forget
            return f(gates[index] if peeks is None else gates[index] + peeks[index] * state)

        write = gate(0, c)
        c = (1 - write if input_forget else gate(2, c)) * c + write * g(new)
        return [gate(1, c) * squash.unclipped(c), c]

    return _scan(cell, _projected(op, x, w, *_biases(bias)), [hidden, memory], lengths, r)


def _of_state(op: NodeOps, x: Expr, matrix: Expr, gates: int) -> Callable[[Expr], Expr]:
    return _product(x, matrix, gates, kept_training(op.builder.model, op.node).recurrent_rate)


def _product(x: Expr, matrix: Expr, gates: int, rate: float) -> Callable[[Expr], Expr]:
    """With dropout, each gate has a mask of its own, which serves all steps. Keras has it so."""
    if not rate:
        return lambda operand: operand @ matrix
    op, b = x.op, x.op.builder
    ones = op.full([gates, x.shape[1], matrix.fixed_size(0)], 1, matrix.dtype)
    masks = op(b.Dropout(ones, b.constant(rate)))
    pairs = [(masks.take(gate), part) for gate, part in enumerate(matrix.split(gates, 1))]
    return lambda operand: op.concat([(operand * mask) @ part for mask, part in pairs], -1)


def _matrix(weight: Expr) -> Expr:
    return weight.squeeze(0).transpose(1, 0)


def _biases(bias: Expr | None) -> list[Expr]:
    return [] if bias is None else bias.squeeze(0).split(2, 0)


def _projected(op: NodeOps, x: Expr, w: Expr, *biases: Expr) -> Expr:
    """The input's share of the gates, for all steps at once."""
    rate, gates = kept_training(op.builder.model, op.node).rate, _GATES[op.node.op_type]
    return total([_product(x, _matrix(w), gates, rate)(x), *biases])


def _scan(
    cell: _Cell, steps: Expr, initial: Sequence[Expr | None], lengths: Expr | None, r: Expr
) -> list[Expr]:
    """Past a sequence's length the states stand still, and the output is zero."""
    op, (time, batch, _), size = steps.op, steps.shape, r.fixed_size(2)
    states = [op.full([batch, size], 0, r.dtype) if x is None else x.squeeze(0) for x in initial]
    count, scanned = len(states), [steps]
    ports: list[Port] = [(name, (steps.dims[1], size), r.dtype) for name in ("h", "c")[:count]]
    ports.append(("step", steps.dims[1:], r.dtype))
    if lengths is not None:
        lengths = lengths.cast(INT64).unsqueeze(1)
        scanned.append(op.arange(time).along(0, 3) < lengths)
        ports.append(("is_running", (steps.dims[1], 1), BOOL))

    def body(*formals: Expr) -> list[Expr]:
        old, new = formals[:count], cell(formals[count], *formals[:count])
        if lengths is None:
            return [*new, new[0]]
        kept = [op.Where(formals[-1], *pair) for pair in zip(new, old, strict=True)]
        return [*kept, op.Where(formals[-1], new[0], 0)]

    graph = op.subgraph(body, *ports)
    *final, y = op.emit(
        "Scan", *states, *scanned, outputs=count + 1, body=graph, num_scan_inputs=len(scanned)
    )
    if lengths is not None:
        final = [op.Where(lengths > 0, state, 0) for state in final]
    return [y.unsqueeze(1), *(state.unsqueeze(0) for state in final)]
