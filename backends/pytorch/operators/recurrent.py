"""Recurrent layers, in the forms that PyTorch's own have."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from irconv.codegen.expr import Expr
from irconv.codegen.operands import Layer, Refusal, Tensor, Weight, without_filler
from irconv.codegen.statements import unpack
from irconv.codegen.writer import Writer
from irconv.graph.read import Array, sole_reader
from irconv.graph.recurrent import joined_directions
from irconv.graph.tensors import derived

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
    bias = without_filler(bias, 0)
    if not all(w is None or (w.role and sole_reader(w.value)) for w in (weight, recurrence, bias)):
        raise Refusal("its weights are computed or shared")

    slots = {}
    for index, suffix in enumerate(["l0", "l0_reverse"][:directions]):
        slots[f"weight_ih_{suffix}"] = _part(weight, kind, index)
        slots[f"weight_hh_{suffix}"] = _part(recurrence, kind, index)
        for half, name in enumerate(["ih", "hh"] if bias else []):
            slots[f"bias_{name}_{suffix}"] = _part(bias or weight, kind, 2 * index + half, halves=2)
    constructor = getattr(nn, kind)(
        weight.fixed_size(2),
        units,
        nonlinearity="relu" if uses_relu else None,
        bias=None if bias else False,
        bidirectional=directions == 2 or None,
    )
    y, state = unpack(
        Layer(constructor, **slots)(x, *_initial(kind, hidden, cell)), "sequence", "state"
    )
    if joined := joined_directions(node):
        writer.provide(joined, y)
    sequence = y.unflatten(2, (2, units)).transpose(1, 2) if directions == 2 else y.unsqueeze(1)
    return [sequence, state[0], state[1]] if kind == "LSTM" else [sequence, state]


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
