"""The recurrence of state-space models and linear attention, as one operator and then a Scan."""

from __future__ import annotations

import onnx_ir as ir
import torch
from torch import Tensor

from irconv.graph.build import Builder
from irconv.graph.expr import Expr, Ops

from .table import translates


@torch.library.custom_op("irconv::linear_attention", mutates_args=())
def linear_attention(
    state: Tensor, query: Tensor, key: Tensor, value: Tensor, decay: Tensor, beta: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The outputs and the last state. With `beta`, it follows the delta rule.

    The state is (batch, heads, key size, value size). The others are (length, batch, heads, size),
    with a size that broadcasts.
    """
    outputs = []
    for step in range(len(query)):
        state, update = state * decay[step, ..., None], value[step]
        if beta is not None:
            update = (update - (state * key[step, ..., None]).sum(-2)) * beta[step]
        state = state + key[step, ..., None] * update[..., None, :]
        outputs.append((state * query[step, ..., None]).sum(-2))
    return torch.stack(outputs), state


@linear_attention.register_fake
def _(state: Tensor, query: Tensor, key: Tensor, value: Tensor, *_: object) -> tuple[Tensor, ...]:
    return value.new_empty(value.shape), state.new_empty(state.shape)


@translates(torch.ops.irconv.linear_attention.default, results=2)
def scan_linear_attention(b: Builder, first: ir.Value, *given: ir.Value | None) -> list[ir.Value]:
    def step(
        state: Expr, query: Expr, key: Expr, value: Expr, decay: Expr, *beta: Expr
    ) -> list[Expr]:
        state, key = state * decay.unsqueeze(3), key.unsqueeze(3)
        if beta:
            value = (value - (state * key).sum(2)) * beta[0]
        state = state + key * value.unsqueeze(2)
        return [state, (state * query.unsqueeze(3)).sum(2)]

    op = Ops(b)
    start, sequences = op(first), [op(x) for x in given if x is not None]
    items = [(f"item_{n}", x.dims[1:], x.dtype) for n, x in enumerate(sequences)]
    body = op.subgraph(step, ("state", start.dims, start.dtype), *items)
    last, outputs = op.emit(
        "Scan", start, *sequences, outputs=2, body=body, num_scan_inputs=len(sequences)
    )
    return [outputs.value, last.value]
