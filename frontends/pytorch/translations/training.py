"""Operators that carry what a module does in training through the exporter."""

from __future__ import annotations

import onnx_ir as ir
import torch
from torch import Tensor

from irconv.graph.build import Builder
from irconv.graph.metadata import NATURAL_INDICES
from irconv.graph.training import Training, marked

from .table import aten, known_rank, translates


@torch.library.custom_op("irconv::mark", mutates_args=())
def _mark(x: Tensor, facts: str) -> Tensor:
    return x.clone()


@_mark.register_fake
def _(x: Tensor, facts: str) -> Tensor:
    return torch.empty_like(x)


def mark(x: Tensor, facts: Training) -> Tensor:
    """A copy, which becomes an Identity with these marks."""
    result: Tensor = _mark(x, facts.to_json())
    return result


def idle_dropout(x: Tensor, rate: float) -> Tensor:
    """Outside training the exporter forgets `dropout`, but translates `native_dropout`.

    That gives back its operand, so without a copy the other readers of `x` would follow it.
    """
    return torch.native_dropout(x.clone(), rate, False)[0] if rate else x


@translates(torch.ops.irconv.mark.default)
def marked_identity(b: Builder, x: ir.Value, facts: str) -> ir.Value:
    return marked(b.Identity(x), **vars(Training.from_json(facts)))


@translates(aten.detach_copy.default, script_only=True)
def detach(b: Builder, x: ir.Value) -> ir.Value:
    return marked(b.Identity(x), stops_gradient=True)


def _is_idle(x: object, rate: object, is_training: object) -> bool:
    return isinstance(rate, float) and rate > 0 and is_training in (False, 0)


@translates(aten.feature_dropout.default, script_only=True, when=_is_idle)
def feature_dropout(b: Builder, x: ir.Value, rate: float, _: bool) -> ir.Value:
    axes = tuple(range(2, known_rank(x)))
    return marked(b.Identity(x), noise="dropout", rate=round(rate, 7), shared_axes=axes)


@translates(aten.alpha_dropout.default, script_only=True, when=_is_idle)
def alpha_dropout(b: Builder, x: ir.Value, rate: float, _: bool) -> ir.Value:
    return marked(b.Identity(x), noise="alpha_dropout", rate=round(rate, 7))


@translates(aten.embedding.default)
def embedding(b: Builder, table: ir.Value, indices: ir.Value, padding: int, *_: object) -> ir.Value:
    node = b.node("Gather", table, indices)
    node.metadata_props[NATURAL_INDICES] = "true"
    return marked(node.outputs[0], padding_index=padding if padding >= 0 else None)
