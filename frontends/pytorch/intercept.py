"""Calls that the exporter would lose or unroll, replaced while the module is traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from irconv.errors import UnsupportedError

aten = torch.ops.aten

_DROPOUTS = (functional.dropout, torch.dropout, aten.dropout.default, aten.dropout_.default)
_ANGLES = (torch.angle, torch.Tensor.angle, aten.angle.default)
# The ONNX operator, its activation, and where its gates are among PyTorch's.
_CELLS: dict[object, tuple[str, str | None, tuple[int, ...]]] = {
    **dict.fromkeys([torch.lstm, aten.lstm.input], ("LSTM", None, (0, 3, 1, 2))),
    **dict.fromkeys([torch.gru, aten.gru.input], ("GRU", None, (1, 0, 2))),
    **dict.fromkeys([torch.rnn_tanh, aten.rnn_tanh.input], ("RNN", "Tanh", (0,))),
    **dict.fromkeys([torch.rnn_relu, aten.rnn_relu.input], ("RNN", "Relu", (0,))),
}


class Interceptor(torch.overrides.TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in _DROPOUTS:
            given = dict(zip(("input", "p", "train"), args, strict=False)) | (kwargs or {})
            if not given.get("training", given.get("train")):
                return _dropout(given["input"], given["p"])
        elif func in _ANGLES and args and args[0].is_complex():  # as for atan2, but past our table
            return torch.atan2(args[0].imag, args[0].real)
        elif func in _CELLS:
            _check_recurrence(*args)
            return _recurrence(*_CELLS[func], *args)
        return func(*args, **kwargs or {})


def _dropout(x: torch.Tensor, rate: float) -> torch.Tensor:
    """Outside training the exporter forgets `dropout`, but translates `native_dropout`.

    That gives back its operand, so without a copy the other readers of `x` would follow it.
    """
    return torch.native_dropout(x.clone(), rate, False)[0] if rate else x


def _check_recurrence(*args: Any) -> None:
    _, _, weights, has_bias, layers, rate, is_training, is_bidirectional, _ = args
    if not isinstance(has_bias, bool):
        raise UnsupportedError("a recurrent layer takes a PackedSequence")
    if len(weights) != layers * (1 + is_bidirectional) * (4 if has_bias else 2):
        raise UnsupportedError("an LSTM has a projection, which ONNX's lacks")
    if is_training and rate:
        raise UnsupportedError("a recurrent layer drops values at random")


def _recurrence(
    op_type: str,
    activation: str | None,
    gates: Sequence[int],
    x: torch.Tensor,
    state: torch.Tensor | Sequence[torch.Tensor],
    weights: Sequence[torch.Tensor],
    has_bias: bool,
    layers: int,
    rate: float,
    _is_training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> tuple[torch.Tensor, ...]:
    """One ONNX node a layer. Left to itself, torch fixes the length or unrolls the steps."""
    states = [state] if isinstance(state, torch.Tensor) else state
    directions, size, each = 1 + is_bidirectional, weights[1].shape[1], 4 if has_bias else 2
    attributes: dict[str, Any] = {"hidden_size": size}
    if is_bidirectional:
        attributes["direction"] = "bidirectional"
    if activation:
        attributes["activations"] = [activation] * directions
    if op_type == "GRU":
        attributes["linear_before_reset"] = 1

    def stacked(layer: int, *slots: int) -> torch.Tensor:
        starts = [(layer * directions + direction) * each for direction in range(directions)]
        parts = [
            (weights[start + slot], gate) for start in starts for slot in slots for gate in gates
        ]
        joined = torch.cat([weight[gate * size : (gate + 1) * size] for weight, gate in parts])
        return joined.reshape(directions, -1, *joined.shape[1:])

    x, finals = x.transpose(0, 1) if batch_first else x, []
    for layer in range(layers):
        length, batch, _ = x.shape
        initial = [s[layer * directions : (layer + 1) * directions] for s in states]
        bias = stacked(layer, 2, 3) if has_bias else None
        y, *final = torch.onnx.ops.symbolic_multi_out(
            op_type,
            [
                _dropout(x, rate) if layer else x,
                stacked(layer, 0),
                stacked(layer, 1),
                bias,
                None,
                *initial,
            ],
            attributes,
            dtypes=[x.dtype] * (1 + len(states)),
            shapes=[(length, directions, batch, size), *[(directions, batch, size)] * len(states)],
        )
        x = y.transpose(1, 2).flatten(2)
        finals.append(final)
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))
