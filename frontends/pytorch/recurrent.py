"""Recurrent layers as ONNX's own operators, on padded and on packed sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from irconv.errors import UnsupportedError

from .translations.training import idle_dropout

aten = torch.ops.aten


@dataclass(frozen=True)
class Cell:
    op_type: str
    activation: str | None
    gates: tuple[int, ...]
    """Where the ONNX operator's gates are among PyTorch's."""


CELLS: dict[object, Cell] = {
    **dict.fromkeys([torch.lstm, aten.lstm.input], Cell("LSTM", None, (0, 3, 1, 2))),
    **dict.fromkeys([torch.gru, aten.gru.input], Cell("GRU", None, (1, 0, 2))),
    **dict.fromkeys([torch.rnn_tanh, aten.rnn_tanh.input], Cell("RNN", "Tanh", (0,))),
    **dict.fromkeys([torch.rnn_relu, aten.rnn_relu.input], Cell("RNN", "Relu", (0,))),
}


def recurrence(
    cell: Cell,
    x: Tensor,
    state: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_bias: bool,
    layers: int,
    rate: float,
    is_training: bool,
    is_bidirectional: bool,
    batch_first: bool = False,
    lengths: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """One ONNX node a layer. Left to itself, torch fixes the length or unrolls the steps."""
    given, x = x.dtype, x.to(weights[0].dtype)  # they differ under autocast
    states = [s.to(x.dtype) for s in ([state] if isinstance(state, Tensor) else state)]
    directions, size, each = 1 + is_bidirectional, weights[1].shape[1], 4 if has_bias else 2
    if len(weights) != layers * directions * each:
        raise UnsupportedError("an LSTM has a projection, which ONNX's lacks")
    if is_training and rate:
        raise UnsupportedError("a recurrent layer drops values at random")
    attributes: dict[str, Any] = {"hidden_size": size}
    if is_bidirectional:
        attributes["direction"] = "bidirectional"
    if cell.activation:
        attributes["activations"] = [cell.activation] * directions
    if cell.op_type == "GRU":
        attributes["linear_before_reset"] = 1

    def stacked(layer: int, *slots: int) -> Tensor:
        starts = [(layer * directions + direction) * each for direction in range(directions)]
        parts = [
            (weights[start + slot], gate)
            for start in starts
            for slot in slots
            for gate in cell.gates
        ]
        joined = torch.cat([weight[gate * size : (gate + 1) * size] for weight, gate in parts])
        return joined.reshape(directions, -1, *joined.shape[1:])

    x, finals = x.transpose(0, 1) if batch_first else x, []
    for layer in range(layers):
        length, batch, _ = x.shape
        initial = [s[layer * directions : (layer + 1) * directions] for s in states]
        y, *final = torch.onnx.ops.symbolic_multi_out(
            cell.op_type,
            [
                idle_dropout(x, rate) if layer else x,
                stacked(layer, 0),
                stacked(layer, 1),
                stacked(layer, 2, 3) if has_bias else None,
                None if lengths is None else lengths.int(),
                *initial,
            ],
            attributes,
            dtypes=[x.dtype] * (1 + len(states)),
            shapes=[(length, directions, batch, size), *[(directions, batch, size)] * len(states)],
        )
        x = y.transpose(1, 2).flatten(2)
        finals.append(final)
    results = x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))
    return tuple(result.to(given) for result in results)


@dataclass(frozen=True)
class _Packing:
    lengths: Tensor
    is_step: Tensor
    """Of the padded shape: time, batch."""


class PackedSequences:
    """Keeps the padded tensor behind each packed one.

    The packed data is computed too, for code that reads it. If none does, the graph has only the
    padded tensors, whose sizes do not depend on the lengths.
    """

    def __init__(self) -> None:
        self._packings: dict[Tensor, _Packing] = {}
        self._padded: dict[tuple[Tensor, int], Tensor] = {}
        """By the data and its version, which a change in place raises."""
        self.replacements: dict[object, Callable[..., Any]] = {
            torch._pack_padded_sequence: self._pack,
            torch._pad_packed_sequence: self._pad,
            Tensor.__getitem__: self._batch_size,
        }

    def recurrence(
        self, cell: Cell, data: Tensor, batch_sizes: Tensor, *arguments: Any
    ) -> tuple[Tensor, ...]:
        packing = self._packing(batch_sizes)
        x = self._unpacked(data, packing)
        y, *states = recurrence(cell, x, *arguments, lengths=packing.lengths)  # type: ignore[misc]
        return self._packed(y, packing), *states

    def _pack(self, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
        x = x.transpose(0, 1) if batch_first else x
        packing = _Packing(lengths, torch.arange(x.shape[0])[:, None] < lengths)
        longest: Any = lengths.max().item()
        for holds in longest >= 1, longest <= x.shape[0]:
            torch._check(holds)  # type: ignore[no-untyped-call]
        batch_sizes = packing.is_step.sum(1)[:longest]
        self._packings[batch_sizes] = packing
        return self._packed(x, packing), batch_sizes

    def _pad(
        self, data: Tensor, batch_sizes: Tensor, batch_first: bool, fill: float, length: int
    ) -> tuple[Tensor, Tensor]:
        packing = self._packing(batch_sizes)
        x = self._unpacked(data, packing)
        x = torch.where(packing.is_step[(..., *[None] * (x.ndim - 2))], x, x.new_full((), fill))
        if str(length) == str(batch_sizes.shape[0]):
            x = x[:length]
        elif str(length) != str(x.shape[0]):  # comparing them would tie the trace to the answer
            x = torch.cat([x, x.new_full((length, *x.shape[1:]), fill)])[:length]
        return x.transpose(0, 1) if batch_first else x, packing.lengths

    def _batch_size(self, x: Tensor, index: object) -> Any:
        """A layer sizes its state by `batch_sizes[0]`."""
        if isinstance(index, int) and index == 0 and x in self._packings:
            return self._packings[x].lengths.shape[0]
        return NotImplemented

    def _packing(self, batch_sizes: Tensor) -> _Packing:
        if batch_sizes not in self._packings:
            raise UnsupportedError("a PackedSequence is not of pack_padded_sequence's making")
        return self._packings[batch_sizes]

    def _packed(self, x: Tensor, packing: _Packing) -> Tensor:
        data = x[packing.is_step]
        self._padded[data, data._version] = x
        return data

    def _unpacked(self, data: Tensor, packing: _Packing) -> Tensor:
        """Past a sequence's end it may hold anything."""
        if (x := self._padded.get((data, data._version))) is not None:
            return x
        rows = packing.is_step.flatten().cumsum(0) - 1
        return data[rows.reshape(packing.is_step.shape)]
