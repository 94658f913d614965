"""Operators that act only in training."""

from __future__ import annotations

import onnx_ir as ir

from irconv.codegen.expr import Expr
from irconv.codegen.operands import Refusal, Tensor, without_filler
from irconv.graph.training import training

from ..words import KerasLayer, op, ops


@op("Dropout")
def dropout(
    x: Tensor, ratio: Tensor | None = None, mode: Tensor | None = None, *, seed: int | None = None
) -> list[Expr]:
    rate = 0.5 if ratio is None else ratio.constant().reshape(())[()]
    if rate and without_filler(mode, 0):
        raise Refusal("it drops at random outside training too")
    return [KerasLayer("Dropout", rate, seed=seed)(x), ops.ones_like(x, "bool")]


@op("Noise")
def noise(x: Tensor, *, node: ir.Node) -> Expr:
    marks = training(node)
    kind, rate, axes = (marks.noise or "").title().replace("_", ""), marks.rate, marks.shared_axes
    if kind == "Dropout" and 3 <= x.rank <= 5 and axes == tuple(range(1, x.rank - 1)):
        return KerasLayer(f"SpatialDropout{x.rank - 2}D", rate)(x)
    shape = tuple(1 if axis in axes else None for axis in range(x.rank)) if axes else None
    return KerasLayer(kind, rate, noise_shape=shape)(x)


@op("StopGradient")
def stop_gradient(x: Tensor) -> Expr:
    return ops.stop_gradient(x)
