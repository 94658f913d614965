"""Operators that act only in training."""

from __future__ import annotations

import onnx_ir as ir

from irconv.codegen.expr import Expr, conditional
from irconv.codegen.operands import Layer, Refusal, Tensor
from irconv.graph.training import training

from ..words import SELF, for_images, nn, op, torch


@op("Dropout")
def dropout(
    x: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None, *, seed: int = 0
) -> list[Expr]:
    is_forced = training_mode is not None and training_mode.constant().any()
    rate = 0.5 if ratio is None else ratio.number()
    if is_forced and rate != 0:
        raise Refusal("it drops values at inference too")
    y = x if rate is None else Layer(nn.Dropout(rate))(x)
    return [y, torch.ones_like(x, dtype=torch.bool)]


@op("Noise")
def noise(x: Tensor, *, node: ir.Node) -> Expr:
    marks = training(node)
    rate, axes = marks.rate, marks.shared_axes
    if marks.noise == "gaussian_noise":
        return conditional(SELF.training, x + rate * torch.randn_like(x), x)
    if marks.noise == "gaussian_dropout":
        spread = (rate / (1 - rate)) ** 0.5
        return conditional(SELF.training, x * (1 + spread * torch.randn_like(x)), x)
    if marks.noise == "alpha_dropout":
        return Layer(nn.AlphaDropout(rate))(x)
    if 3 <= x.rank <= 5 and axes == tuple(range(2, x.rank)):
        return Layer(for_images(nn, "Dropout", x)(rate))(x)
    sizes = [1 if axis in axes else x.shape[axis] for axis in range(x.rank)]
    return x * Layer(nn.Dropout(rate))(x.new_ones(*sizes))


@op("StopGradient")
def stop_gradient(x: Tensor) -> Expr:
    return x.detach()
