"""LSTM, GRU and the plain RNN, where Keras's layers mean the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from irconv.codegen.expr import Expr, literal
from irconv.codegen.operands import Refusal, Tensor, Weight, without_filler
from irconv.codegen.statements import let, unpack
from irconv.graph.read import attr, is_used, producer, required
from irconv.graph.recurrent import joined_directions
from irconv.graph.tensors import derived
from irconv.graph.training import training

from ..weights import can_hold, is_shared
from ..words import KerasLayer, layer_dtype, layers, op, ops, sliced

if TYPE_CHECKING:
    from ..writer import KerasWriter

_LAYERS = {"LSTM": "LSTM", "GRU": "GRU", "RNN": "SimpleRNN"}
_GATES = {"LSTM": (0, 2, 3, 1), "GRU": (0, 1, 2), "RNN": (0,)}
"""Where ONNX has each of Keras's gates."""
_DEFAULTS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_ACTIVATIONS = ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")


@op(*_LAYERS)
def recurrent(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    *,
    activations: list[str] | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
    node: ir.Node,
    writer: KerasWriter,
) -> list[Expr | None]:
    kind, count = node.op_type, w.fixed_size(0)
    features, units = w.fixed_size(2), r.fixed_size(2)
    bias = without_filler(bias, 0)
    stored = [w, r, *([bias] if bias else [])]
    if not all(can_hold(node, weight) and weight.is_frozen == w.is_frozen for weight in stored):
        raise Refusal("Keras needs weights that belong to this layer alone")
    wants_state = any(map(is_used, node.outputs[1:])) or is_shared(w)
    options = _activations(kind, activations, count) | {
        "use_bias": None if bias else False,
        # TensorFlow cannot make the default, an orthogonal matrix, in bfloat16.
        "recurrent_initializer": "glorot_uniform" if r.data_type == ir.DataType.BFLOAT16 else None,
        "reset_after": False if kind == "GRU" and not linear_before_reset else None,
        "dropout": training(node).rate or None,
        "recurrent_dropout": training(node).recurrent_rate or None,
        "return_sequences": True,
        "return_state": wants_state or None,
        "go_backwards": direction == "reverse" or None,
        "zero_output_for_mask": lengths and True,
    }
    weights = [
        weight
        for index in range(count)
        for weight in _weights(kind, index, w, r, bias, both_biases=bool(linear_before_reset))
    ]
    if count == 2:
        inner = getattr(layers, _LAYERS[kind])(units, **options, dtype=layer_dtype(x.data_type))
        layer = KerasLayer("Bidirectional", inner, weights=weights, features=features)
    else:
        layer = KerasLayer(_LAYERS[kind], units, **options, weights=weights, features=features)

    sequence = x if layout else _batch_major(x, writer)
    states = [initial_h, initial_c][: 1 + (kind == "LSTM")]
    call = layer(
        sequence,
        initial_state=_initial_state(states, count, layout),
        mask=lengths and _mask(sequence, lengths),
    )
    hints = ["state", "cell"][: len(states)] * count * wants_state
    finals: Sequence[Expr]
    y, *finals = unpack(call, "sequence", *hints) if hints else [let(call, "sequence")]
    if lengths and any(states):  # in onnxruntime, an empty sequence ends with a state of zeros
        has_steps = let(ops.greater(ops.expand_dims(lengths, 1), 0), "has_steps")
        finals = [ops.where(has_steps, final, 0) for final in finals]
    if direction == "reverse":
        y = let(ops.flip(y, 1), "sequence")
    return [
        _by_direction(y, count) if layout else _time_major(y, count, node, writer),
        *(ops.stack(finals[i :: len(states)], axis=layout) for i in range(len(finals) // count)),
    ]


def _batch_major(x: Tensor, writer: KerasWriter) -> Expr:
    if (turn := producer(x.value, "Transpose")) and attr(turn, "perm") == [1, 0, 2]:
        return writer.operand(required(turn))
    return writer.batch_major.get(x.value) or let(ops.swapaxes(x, 0, 1), "sequence")


def _time_major(y: Expr, count: int, node: ir.Node, writer: KerasWriter) -> Expr:
    """ONNX's output. Most readers undo its arrangement at once, and are given Keras's."""
    swapped = let(ops.swapaxes(y, 0, 1), "sequence")
    if joined := joined_directions(node):
        writer.provide(joined, swapped)
        writer.batch_major[joined] = y
    return _by_direction(swapped, count, axis=1)


def _by_direction(y: Expr, count: int, axis: int = 2) -> Expr:
    return ops.stack(ops.split(y, 2, -1), axis) if count == 2 else ops.expand_dims(y, axis)


def _activations(kind: str, given: list[str] | None, count: int) -> dict[str, Any]:
    default = _DEFAULTS[kind]
    names = (given or default)[: len(default)]
    is_uniform = not given or given[: len(default) * count] == names * count
    if not is_uniform or len(set(names[1:])) > 1 or not set(names) <= set(_ACTIVATIONS):
        raise Refusal("Keras's layer has no such activations")
    return {
        "activation": None if names[-1] == "Tanh" else names[-1].lower(),
        "recurrent_activation": None
        if kind == "RNN" or names[0] == "Sigmoid"
        else names[0].lower(),
    }


def _weights(
    kind: str, direction: int, w: Tensor, r: Tensor, bias: Tensor | None, *, both_biases: bool
) -> list[Weight]:
    """ONNX has a bias for the input and one for the state. Keras mostly has their sum."""
    units = r.fixed_size(2)
    order = np.concatenate([np.arange(units) + gate * units for gate in _GATES[kind]])

    def arranged(weight: Tensor, compute: Callable[..., Any], *rows: int) -> Weight:
        tensor = derived(lambda a: compute(a[direction]), weight.value, shape=(*rows, len(order)))
        return Weight(weight.value, tensor)

    kernels = [arranged(each, lambda a: a[order].T, each.fixed_size(2)) for each in (w, r)]
    if bias is None:
        return kernels
    if both_biases:
        return [*kernels, arranged(bias, lambda a: a.reshape(2, -1), 2)]
    return [*kernels, arranged(bias, lambda a: a.reshape(2, -1).sum(0)[order])]


def _initial_state(states: Sequence[Tensor | None], count: int, layout: int) -> list[Expr] | None:
    given = [state for state in states if state is not None]
    if not given:
        return None
    whole = [state if state in given else ops.zeros_like(given[0]) for state in states]
    return [sliced(literal(state), 3, {layout: i}) for i in range(count) for state in whole]


def _mask(sequence: Expr, lengths: Tensor) -> Expr:
    times = ops.cumsum(ops.ones_like(sequence[..., 0], "int32"), axis=1)
    return let(ops.less_equal(let(times, "times"), ops.expand_dims(lengths, 1)), "mask")
