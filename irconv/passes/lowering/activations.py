"""Elementwise operators that are made of others."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from irconv.graph.expr import BOOL, DOUBLE, Expr, Ops, total
from irconv.graph.formulas import log1p
from irconv.passes.lowering.rules import NodeOps, Outputs, rule

_SOFTPLUS_IS_LINEAR = 40  # from here on, even in float64


@rule("LeakyRelu")
def leaky_relu(op: Ops, x: Expr, *, alpha: float) -> Expr:
    return op.Where(x > 0, x, x * alpha)


@rule("PRelu")
def prelu(op: Ops, x: Expr, slope: Expr) -> Expr:
    return op.Where(x < 0, x * slope, x)


@rule("ThresholdedRelu")
def thresholded_relu(op: Ops, x: Expr, *, alpha: float) -> Expr:
    return op.Where(x > alpha, x, 0)


@rule("Elu")
def elu(op: Ops, x: Expr, *, alpha: float) -> Expr:
    # Min keeps the branch that is not taken finite, and with it the gradient.
    return op.Where(x > 0, x, (op.Exp(op.Min(x.widened(), 0)) - 1).cast(x.dtype) * alpha)


@rule("Selu")
def selu(op: Ops, x: Expr, *, alpha: float, gamma: float) -> Expr:
    return op.Elu(x, alpha=alpha) * gamma


@rule("Celu")
def celu(op: Ops, x: Expr, *, alpha: float) -> Expr:
    if alpha > 0:
        return op.Elu(x / alpha) * alpha
    return op.Max(x, 0) + op.Min((op.Exp(x / alpha) - 1) * alpha, 0)


@rule("HardSigmoid")
def hard_sigmoid(op: Ops, x: Expr, *, alpha: float, beta: float) -> Expr:
    return op.Clip(x * alpha + beta, 0, 1)


@rule("HardSwish")
def hard_swish(op: Ops, x: Expr) -> Expr:
    return x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@rule("Softsign")
def softsign(op: Ops, x: Expr) -> Expr:
    return x / (op.Abs(x) + 1)


@rule("Softplus")
def softplus(op: Ops, x: Expr) -> Expr:
    power = op.Exp(op.Min(x.widened(), _SOFTPLUS_IS_LINEAR))
    curved = op(log1p(op.builder, power))
    return op.Where(x > _SOFTPLUS_IS_LINEAR, x, curved.cast(x.dtype))


@rule("Mish")
def mish(op: Ops, x: Expr) -> Expr:
    return x * op.Tanh(op.Softplus(x))


@rule("Swish")
def swish(op: Ops, x: Expr, *, alpha: float) -> Expr:
    return x * op.Sigmoid(x * alpha)


@rule("Gelu")
def gelu(op: Ops, x: Expr, *, approximate: str) -> Expr:
    if approximate == "tanh":
        return x * 0.5 * (op.Tanh((x + x**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (op.Erf(x / math.sqrt(2)) + 1)


@rule("Shrink")
def shrink(op: Ops, x: Expr, *, bias: float, lambd: float) -> Expr:
    real = x if x.dtype.is_floating_point() else x.cast(DOUBLE)
    shrunk = op.Where(real < -lambd, real + bias, op.Where(real > lambd, real - bias, 0))
    return shrunk.cast(x.dtype)


@rule("Reciprocal")
def reciprocal(op: Ops, x: Expr) -> Expr:
    return 1 / x


@rule("IsInf")
def is_inf(op: Ops, x: Expr, *, detect_negative: int, detect_positive: int) -> Expr:
    if detect_negative and detect_positive:
        return op.Equal(op.Abs(x.widened()), np.inf)
    if detect_negative or detect_positive:
        return op.Equal(x.widened(), np.inf if detect_positive else -np.inf)
    return op.full(x.shape, False, BOOL)


@rule("Sum")
def add_all(op: Ops, *terms: Expr) -> Expr:
    return total(terms)


@rule("Mean")
def mean(op: Ops, *terms: Expr) -> Expr:
    return total(terms) / len(terms)


@rule("Max", "Min")
def pairwise(op: NodeOps, *terms: Expr) -> Expr | None:
    return functools.reduce(lambda a, b: op.again(a, b)[0], terms) if len(terms) > 2 else None


@rule("CastLike")
def cast_like(op: Ops, x: Expr, like: Expr, **options: Any) -> Expr:
    return op(op.builder.Cast(x, to=like.dtype, **options))


@rule("Dropout")
def dropout_mask(
    op: NodeOps, x: Expr, ratio: Expr | None = None, training: Expr | None = None, **_: Any
) -> Outputs:
    """Outside training the mask keeps everything."""
    if len(op.node.outputs) == 1 or (training is not None and any(training.ints())):
        return None
    return [*op.again(x, ratio, training, outputs=1), op.full(x.shape, True, BOOL)]
