"""SimpleRNN, GRU and LSTM, in one direction or two, with or without a mask."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from irconv.errors import UnsupportedError
from irconv.graph.expr import Expr

from ..arguments import Activation, Count, Serialised, is_serialised
from ..builder import LayerBuilder, Type, Value, dim_of, rank_of
from ..config import class_of
from ..network import flatten
from ..table import Entry, UnknownError, layer
from .activations import activation_name, hard_sigmoid_slope

_OPERATORS = {"SimpleRNN": "RNN", "GRU": "GRU", "LSTM": "LSTM"}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_INERT = "dropout recurrent_dropout unit_forget_bias implementation unroll use_cudnn dtype"
_FUNCTIONS = {"tanh": "Tanh", "sigmoid": "Sigmoid", "relu": "Relu", "softsign": "Softsign"}
_FUNCTIONS |= {"softplus": "Softplus", "linear": "Affine", "hard_sigmoid": "HardSigmoid"}


@dataclass
class _Direction:
    """A Keras layer, with its weights as ONNX takes them."""

    operator: str
    attributes: dict[str, Any]
    weights: list[Value]
    return_sequences: bool
    return_state: bool
    go_backwards: bool
    zero_output_for_mask: bool

    @property
    def states(self) -> int:
        return 2 if self.operator == "LSTM" else 1


def _direction(
    b: LayerBuilder,
    cell: str,
    x: Value,
    *,
    units: Count,
    activation: Activation = "tanh",
    recurrent_activation: Activation = "sigmoid",
    use_bias: bool = True,
    reset_after: bool = False,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    zero_output_for_mask: bool = False,
    stateful: bool = False,
    time_major: bool = False,
) -> _Direction:
    if stateful:
        raise UnsupportedError("it keeps a state between calls; use initial_state and return_state")
    if time_major or cell not in _OPERATORS:
        raise UnknownError("it is time-major, or has a custom cell")
    operator = _OPERATORS[cell]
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
    flags = return_sequences, return_state, go_backwards, zero_output_for_mask
    return _Direction(operator, attributes, weights, *flags)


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


_DIRECTION = Entry(_direction, _INERT.split(), {}, masks=False, precise=False)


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
    if not isinstance(x, Value) or rank_of(x) != 3:
        raise UnknownError("its input is no batch of sequences")
    mask = next(iter(flatten(mask)), None)
    if mask is not None:
        mask = b.tensor(mask)
    elif b.release[0] == 2 or not states:  # Keras 3 passes no mask to a call with several tensors
        mask = b.masks.get(x)
    return b.floats(x), [b.tensor(state, b.dtype) for state in states], mask


def _operator(
    b: LayerBuilder,
    layers: Sequence[_Direction],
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
    y = b.op(sequence)
    y = y.transpose(0, 2, 1, 3).reshape(0, 0, -1) if count > 1 else y.squeeze(1)
    return y, [b.Gather(final, index) for index in range(count) for final in finals]


def _masked(
    b: LayerBuilder, rnn: _Direction, steps: Expr, states: Sequence[Value], mask: Expr
) -> tuple[Expr, list[Value]]:
    """Masked steps may lie anywhere. They are moved to the end, and repeat the output before."""
    op = b.op
    counted, skipped = (op.CumSum(flags.cast(Type.INT64), 0) for flags in (mask, op.Not(mask)))
    total = counted.take(-1)
    places = op.Where(mask, counted, total + skipped) - 1
    packed = op.ScatterElements(steps, op.Expand(places.unsqueeze(2), op.Shape(steps)), steps)
    lengths = total.cast(Type.INT32) if rnn.return_state else None
    sequence, finals = _operator(b, [rnn], packed, states, lengths)
    latest = op.Expand(op.Max(counted - 1, 0).unsqueeze(2), op.Shape(sequence))
    is_shown = mask if rnn.zero_output_for_mask else counted > 0
    sequence = op.Where(is_shown.unsqueeze(2), op.GatherElements(sequence, latest), 0)
    has_run = (total > 0).unsqueeze(1)
    return sequence, [b.Where(has_run, f, states[i] if states else 0) for i, f in enumerate(finals)]


def _run(
    b: LayerBuilder, rnn: _Direction, x: Value, states: Sequence[Value], mask: Value | None
) -> tuple[Value, list[Value]]:
    def in_order(batch: Expr) -> Expr:
        return batch.move_axis(1, 0).flip(0) if rnn.go_backwards else batch.move_axis(1, 0)

    steps = in_order(b.op(x))
    if mask is None:
        sequence, finals = _operator(b, [rnn], steps, states)
        last = b.Identity(finals[0])
    else:
        sequence, finals = _masked(b, rnn, steps, states, in_order(b.op(mask).cast(Type.BOOL)))
        last = b.Gather(sequence, -1)
    return sequence.move_axis(0, 1).value if rnn.return_sequences else last, finals


def _results(
    b: LayerBuilder, rnn: _Direction, ys: list[Value], finals: list[Value], mask: Value | None
) -> Any:
    if mask is not None and rnn.return_sequences:
        b.pass_mask_on(mask, ys)
    results = ys + finals * rnn.return_state
    return results if len(results) > 1 else results[0]


@layer("SimpleRNN GRU LSTM RNN", precise=True)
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
    forms = [(each.operator, each.attributes, len(each.weights)) for each in (forward, backward)]
    if mask is None and forms[0] == forms[1] and not forward.go_backwards:
        sequence, finals = _operator(b, [forward, backward], b.op(x).move_axis(1, 0), states)
        if not forward.return_sequences:
            ys = [b.Identity(final) for final in finals[:: forward.states]]
        elif merge_mode == "concat":
            ys = [sequence.move_axis(0, 1).value]
        else:
            ys = [half.value for half in sequence.move_axis(0, 1).split(2, 2)]
    else:
        forward.zero_output_for_mask = backward.zero_output_for_mask = forward.return_sequences
        ahead, first = _run(b, forward, x, states[: len(states) // 2], mask)
        back, second = _run(b, backward, x, states[len(states) // 2 :], mask)
        ys = [ahead, b.op(back).flip(1).value if forward.return_sequences else back]
        finals = first + second
    if merge_mode == "concat":
        ys = [b.Concat(*ys, axis=-1)]
    elif merge_mode:
        merged = functools.reduce(b.Mul if merge_mode == "mul" else b.Add, ys)
        ys = [b.Div(merged, 2) if merge_mode == "ave" else merged]
    return _results(b, forward, ys, finals, mask or b.masks.get(x))
