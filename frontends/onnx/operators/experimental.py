"""Operators that early exporters wrote. The standard has dropped them, and onnxruntime has not."""

from __future__ import annotations

from collections.abc import Sequence

from irconv.graph.expr import Expr, Ops

from .table import operator


@operator("", "Affine")
def affine(op: Ops, x: Expr, *, alpha: float = 1, beta: float = 0) -> Expr:
    return x * alpha + beta


@operator("", "Scale", "ImageScaler")
def scaled(op: Ops, x: Expr, *, scale: float = 1, bias: Sequence[float] = ()) -> Expr:
    return x * scale + op.const(bias, x.dtype).along(1, 4) if bias else x * scale


@operator("", "ScaledTanh")
def scaled_tanh(op: Ops, x: Expr, *, alpha: float, beta: float) -> Expr:
    return op.Tanh(x * beta) * alpha


@operator("", "ParametricSoftplus")
def parametric_softplus(op: Ops, x: Expr, *, alpha: float, beta: float) -> Expr:
    return op.Softplus(x * beta) * alpha


@operator("", "ThresholdedRelu")
def thresholded_relu(op: Ops, x: Expr, *, alpha: float = 1) -> Expr:
    return op.ThresholdedRelu(x, alpha=alpha)


@operator("", "Crop")
def crop(op: Ops, x: Expr, *, border: Sequence[int], scale: Sequence[int] = ()) -> Expr:
    left, top, right, bottom = border
    ends = (top + scale[0], left + scale[1]) if scale else (-bottom or None, -right or None)
    return x.slice(2, top, ends[0]).slice(3, left, ends[1])


@operator("", "DynamicSlice")
def dynamic_slice(op: Ops, x: Expr, starts: Expr, ends: Expr, axes: Expr | None = None) -> Expr:
    return op.Slice(x, starts, ends, axes)
