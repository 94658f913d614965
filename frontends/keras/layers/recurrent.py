"""SimpleRNN, GRU, LSTM and ConvLSTM, in one direction or two, with or without a mask."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from irconv.graph.expr import Expr
from irconv.graph.training import Training, marked, note_lost

from ..arguments import Activation, Count, Serialised, is_serialised
from ..builder import LayerBuilder, Type, Value, dim_of, rank_of
from ..config import class_of
from ..network import flatten
from ..states import State
from ..table import Entry, UnknownError, layer
from .activations import activation_name, hard_sigmoid_slope
from .conv_lstm import ConvCell, conv_cell

_OPERATORS = {"SimpleRNN": "RNN", "GRU": "GRU", "LSTM": "LSTM"}
_CONVOLUTIONAL = ("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_INERT = "dropout recurrent_dropout unit_forget_bias implementation unroll use_cudnn dtype"
_FUNCTIONS = {"tanh": "Tanh", "sigmoid": "Sigmoid", "relu": "Relu", "softsign": "Softsign"}
_FUNCTIONS |= {"softplus": "Softplus", "linear": "Affine", "hard_sigmoid": "HardSigmoid"}


@dataclass
class _Cell:
    """One of those that ONNX has, with its weights as the operator takes them."""

    operator: str
    attributes: dict[str, Any]
    weights: list[Value]
    dropout: Training

    @property
    def states(self) -> int:
        return 2 if self.operator == "LSTM" else 1

    def is_like(self, other: _Cell) -> bool:
        forms = [
            (cell.operator, cell.attributes, len(cell.weights), cell.dropout)
            for cell in (self, other)
        ]
        return forms[0] == forms[1]


@dataclass
class _Direction:
    cell: _Cell | ConvCell
    return_sequences: bool
    return_state: bool
    go_backwards: bool
    zero_output_for_mask: bool
    stateful: bool


def _direction(
    b: LayerBuilder,
    cell_kind: str,
    x: Value,
    *,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    zero_output_for_mask: bool = False,
    stateful: bool = False,
    time_major: bool = False,
    **config: Any,
) -> _Direction:
    if time_major or cell_kind not in (*_OPERATORS, *_CONVOLUTIONAL):
        raise UnknownError("it is time-major, or has a custom cell")
    if cell_kind in _CONVOLUTIONAL:
        cell = _CONV_CELL.apply(b, [x], config)
        if config.get("recurrent_dropout") or config.get("dropout"):
            note_lost(b.model, f"the dropout within {b.current.name}")
    else:
        cell = _CELL.apply(b, [cell_kind, x], config)
    flags = return_sequences, return_state, go_backwards, zero_output_for_mask, stateful
    return _Direction(cell, *flags)


def _cell(
    b: LayerBuilder,
    cell_kind: str,
    x: Value,
    *,
    units: Count,
    activation: Activation = "tanh",
    recurrent_activation: Activation = "sigmoid",
    use_bias: bool = True,
    reset_after: bool = False,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
) -> _Cell:
    if rank_of(x) != 3:
        raise UnknownError("its input is no batch of sequences")
    operator = _OPERATORS[cell_kind]
    width = _GATES[operator] * units

    def arranged(weight: Value, shape: Sequence[int]) -> Value:
        weight = b.Transpose(weight, perm=[1, 0]) if len(shape) == 3 else weight
        if operator == "LSTM":
            i, f, c, o = b.node("Split", weight, outputs=4, num_outputs=4).outputs
            weight = b.Concat(i, o, f, c, axis=0)
        return b.Reshape(weight, list(shape))

    weights = [
        arranged(b.weight("kernel", [dim_of(x, -1), width]), [1, width, -1]),
        arranged(b.weight("recurrent_kernel", [units, width]), [1, width, units]),
    ]
    if use_bias and reset_after:
        weights.append(arranged(b.weight("bias", [2, width]), [1, 2 * width]))
    elif use_bias:
        bias = arranged(b.weight("bias", [width]), [1, width])
        weights.append(b.Concat(bias, b.zero_weight("recurrent_bias", bias), axis=1))
    names = [recurrent_activation, activation, activation][operator == "RNN" :]
    attributes = _activations(b, names[: {"RNN": 1, "GRU": 2, "LSTM": 3}[operator]])
    attributes |= {"hidden_size": units, "linear_before_reset": int(reset_after) or None}
    marks = Training(rate=float(dropout), recurrent_rate=float(recurrent_dropout))
    return _Cell(operator, attributes, weights, Training() if b.is_inference else marks)


def _activations(b: LayerBuilder, activations: Sequence[Any]) -> dict[str, Any]:
    names = [activation_name(b, activation) for activation in activations]
    if unknown := [name for name in names if name not in _FUNCTIONS]:
        raise UnknownError(f"ONNX's recurrent operators have no {unknown[0]}")
    lines = {"linear": (1.0, 0.0), "hard_sigmoid": (hard_sigmoid_slope(b), 0.5)}
    return {
        "activations": [_FUNCTIONS[name] for name in names],
        "activation_alpha": [lines[name][0] for name in names if name in lines] or None,
        "activation_beta": [lines[name][1] for name in names if name in lines] or None,
    }


_DIRECTION, _CELL, _CONV_CELL = (
    Entry(function, _INERT.split(), {}, masks=False, precise=False)
    for function in (_direction, _cell, conv_cell)
)


def _read(b: LayerBuilder, kind: str, config: dict[str, Any], x: Value) -> _Direction:
    keys = dict(config)
    if kind == "RNN" and is_serialised(cell := keys.pop("cell", None)):
        kind, keys = class_of(cell, b.release).removesuffix("Cell"), cell["config"] | keys
    direction: _Direction = _DIRECTION.apply(b, [kind, x], keys)
    return direction


def _operands(
    b: LayerBuilder, inputs: Any, initial_state: Any, mask: Any
) -> tuple[Value, list[Value], Value | None]:
    """The sequence, the first states and the mask. Keras 2 lists the states after the sequence."""
    x, *states = flatten(inputs) or [None]
    states += [] if initial_state is None else flatten(initial_state)
    if not isinstance(x, Value):
        raise UnknownError("its input is no batch of sequences")
    mask = next(iter(flatten(mask)), None)
    if mask is not None:
        mask = b.tensor(mask)
    elif b.release[0] == 2 or not states:  # Keras 3 passes no mask to a call with several tensors
        mask = b.masks.get(x)
    return b.floats(x), [b.tensor(state, b.dtype) for state in states], mask


def _operator(
    b: LayerBuilder,
    layers: Sequence[_Cell],
    steps: Expr,
    states: Sequence[Value],
    lengths: Expr | None = None,
) -> tuple[Expr, list[Value]]:
    """From (time, batch, features) to (time, batch, units), and each layer's last states."""
    first, count = layers[0], len(layers)
    if len(states) not in (0, count * first.states):
        raise UnknownError(f"it has {count * first.states} states, and is given {len(states)}")
    weights: list[Value | None] = [
        b.Concat(*parts, axis=0) if count > 1 else parts[0]
        for parts in zip(*(each.weights for each in layers), strict=True)
    ]
    initial = [
        b.op.stack([*map(b.op, states[index :: first.states])], 0)
        for index in range(first.states if states else 0)
    ]
    attributes = {k: v * count if isinstance(v, list) else v for k, v in first.attributes.items()}
    sequence, *finals = b.node(
        first.operator,
        steps,
        *[*weights, None][:3],
        lengths,
        *initial,
        outputs=1 + first.states,
        direction="bidirectional" if count > 1 else None,
        **attributes,
    ).outputs
    y = b.op(marked(sequence, **vars(first.dropout)))
    y = y.transpose(0, 2, 1, 3).reshape(0, 0, -1) if count > 1 else y.squeeze(1)
    return y, [b.Gather(final, index) for index in range(count) for final in finals]


def _masked(
    b: LayerBuilder,
    cell: _Cell,
    steps: Expr,
    states: Sequence[Value],
    mask: Expr,
    *,
    needs_finals: bool,
) -> tuple[Expr, list[Value]]:
    """Masked steps may lie anywhere. They are moved to the end, and repeat the output before."""
    op = b.op
    counted, skipped = (op.CumSum(flags.cast(Type.INT64), 0) for flags in (mask, op.Not(mask)))
    total = counted.take(-1)
    places = op.Where(mask, counted, total + skipped) - 1
    packed = op.ScatterElements(steps, op.Expand(places.unsqueeze(2), op.Shape(steps)), steps)
    lengths = total.cast(Type.INT32) if needs_finals else None
    sequence, finals = _operator(b, [cell], packed, states, lengths)
    latest = op.Expand(op.Max(counted - 1, 0).unsqueeze(2), op.Shape(sequence))
    has_run = (total > 0).unsqueeze(1)
    finals = [b.Where(has_run, f, states[i] if states else 0) for i, f in enumerate(finals)]
    return op.GatherElements(sequence, latest), finals


def _kept_states(
    b: LayerBuilder, side: str, count: int, like: Expr, given: Sequence[Value]
) -> Sequence[Value]:
    """Where a stateful layer starts. Keras 2 prefers its own states to given ones, unless zero."""
    if given and b.release[0] > 2:
        return given
    if (b.current, side) not in b.states:
        b.states[b.current, side] = [State(b.current, side, i, like.value) for i in range(count)]
        for state in b.states[b.current, side]:
            state.latest = b.input(state.input_name, like.dims, like.dtype)
    kept = [state.latest for state in b.states[b.current, side]]
    if not given:
        return kept
    largest = b.op.Max(*(b.ReduceMax(b.Abs(state), keepdims=0) for state in kept))
    return [b.Where(largest > 0, *pair) for pair in zip(kept, given, strict=False)]


def _run(
    b: LayerBuilder,
    rnn: _Direction,
    x: Value,
    states: Sequence[Value],
    mask: Value | None,
    side: str = "",
) -> tuple[Value, list[Value]]:
    def in_order(batch: Expr) -> Expr:
        return batch.move_axis(1, 0).flip(0) if rnn.go_backwards else batch.move_axis(1, 0)

    op, cell, steps = b.op, rnn.cell, in_order(b.op(x))
    counts = None if mask is None else in_order(op(mask).cast(Type.BOOL))
    if isinstance(cell, ConvCell):
        gates = cell.gates(b, steps)
        if rnn.stateful:
            states = _kept_states(b, side, 2, cell.state_like(gates), states)
        sequence, finals = cell.scan(b, gates, states, counts)
    else:
        if rnn.stateful:
            like = op.full([steps.shape[1], cell.attributes["hidden_size"]], 0, b.dtype)
            states = _kept_states(b, side, cell.states, like, states)
        if counts is None:
            sequence, finals = _operator(b, [cell], steps, states)
        else:
            needs_finals = rnn.return_state or rnn.stateful
            sequence, finals = _masked(b, cell, steps, states, counts, needs_finals=needs_finals)
    for state, final in zip(b.states.get((b.current, side), ()), finals, strict=False):
        state.latest = final
    if counts is None:
        last = b.Identity(finals[0])
    else:
        has_run = op.CumSum(counts.cast(Type.INT64), 0) > 0
        is_shown = counts if rnn.zero_output_for_mask else has_run
        sequence = op.Where(is_shown.along(0, sequence.rank), sequence, 0)
        last = b.Gather(sequence, -1)
    return sequence.move_axis(0, 1).value if rnn.return_sequences else last, finals


def _results(
    b: LayerBuilder, rnn: _Direction, ys: list[Value], finals: list[Value], mask: Value | None
) -> Any:
    if mask is not None and rnn.return_sequences:
        b.pass_mask_on(mask, ys)
    results = ys + finals * rnn.return_state
    return results if len(results) > 1 else results[0]


@layer("SimpleRNN GRU LSTM RNN ConvLSTM#D", precise=True)
def recurrent(
    b: LayerBuilder,
    sequences: Any,
    initial_state: Any = None,
    mask: Any = None,
    **config: Any,
) -> Any:
    x, states, mask = _operands(b, sequences, initial_state, mask)
    rnn = _read(b, b.current.kind, config, x)
    y, finals = _run(b, rnn, x, states, mask)
    return _results(b, rnn, [y], finals, mask or b.masks.get(x))


@layer("Bidirectional", precise=True)
def bidirectional(
    b: LayerBuilder,
    sequences: Any,
    initial_state: Any = None,
    mask: Any = None,
    *,
    layer: Serialised,
    backward_layer: Serialised | None = None,
    merge_mode: Literal["concat", "sum", "mul", "ave"] | None = "concat",
) -> Any:
    x, states, mask = _operands(b, sequences, initial_state, mask)
    turned = layer["config"] | {"go_backwards": not layer["config"].get("go_backwards")}
    backward_layer = backward_layer or layer | {"config": turned}
    forward, backward = (
        _read(b, class_of(each, b.release), each["config"], x) for each in (layer, backward_layer)
    )
    cells = [rnn.cell for rnn in (forward, backward) if isinstance(rnn.cell, _Cell)]
    is_plain = mask is None and not forward.go_backwards and not forward.stateful
    if is_plain and len(cells) == 2 and cells[0].is_like(cells[1]):
        sequence, finals = _operator(b, cells, b.op(x).move_axis(1, 0), states)
        if not forward.return_sequences:
            ys = [b.Identity(final) for final in finals[:: cells[0].states]]
        elif merge_mode == "concat":
            ys = [sequence.move_axis(0, 1).value]
        else:
            ys = [half.value for half in sequence.move_axis(0, 1).split(2, 2)]
    else:
        forward.zero_output_for_mask = backward.zero_output_for_mask = forward.return_sequences
        ahead, first = _run(b, forward, x, states[: len(states) // 2], mask, "forward")
        back, second = _run(b, backward, x, states[len(states) // 2 :], mask, "backward")
        ys = [ahead, b.op(back).flip(1).value if forward.return_sequences else back]
        finals = first + second
    if merge_mode == "concat":
        ys = [b.Concat(*ys, axis=-1)]
    elif merge_mode:
        merged = functools.reduce(b.Mul if merge_mode == "mul" else b.Add, ys)
        ys = [b.Div(merged, 2) if merge_mode == "ave" else merged]
    return _results(b, forward, ys, finals, mask or b.masks.get(x))
