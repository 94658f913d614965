"""Layers that TensorFlow spells out as arithmetic."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.contents import contents
from irconv.graph.dims import dims, is_static
from irconv.graph.metadata import Role, role, set_role
from irconv.graph.patterns import Pattern, match, op
from irconv.graph.read import attr, is_stored, operand, producer, required, scalar


def gelu(b: Builder, node: ir.Node) -> ir.Value | None:
    """0.5 * x * erfc(-x / sqrt(2))"""
    tail = op.Sub(1, op.Erf(op.Mul(op.Neg("x"), math.sqrt(0.5))))
    found = match(node, op.Mul(op.Mul(0.5, "x"), tail))
    return b.Gelu(found["x"]) if found else None


def _normalised(mean: Pattern, variance: Pattern) -> list[Pattern]:
    """`tf.nn.batch_normalization` and Keras 3's two forms of it, with any scale and shift."""
    root: Pattern = op.Reciprocal(op.Sqrt(op.Add(variance, "epsilon")))
    forms: list[Pattern] = []
    for factor in op.Mul(root, "gamma"), root:
        scaled, centred = op.Mul("x", factor), op.Mul(op.Sub("x", mean), factor)
        offset = op.Mul(op.Neg(mean), factor)
        shifts: list[Pattern] = [
            op.Sub("beta", op.Mul(mean, factor)),
            op.Add(offset, "beta"),
            offset,
        ]
        forms += [op.Add(scaled, shifts), op.Add(centred, "beta"), centred]
    return forms


def batch_norm(b: Builder, node: ir.Node) -> ir.Value | None:
    if not (found := match(node, _normalised("mean", "variance"))):
        return None
    x, epsilon = found["x"], scalar(found["epsilon"])
    names = [name for name in ("gamma", "beta", "mean", "variance") if name in found.values]
    weights: dict[str, ir.Value | None] = {name: _stored_behind(found[name]) for name in names}
    sizes, shapes = dims(x), {dims(found[name]) for name in names}
    if epsilon is None or not sizes or not all(weights.values()) or len(shapes) > 1:
        return None
    if not is_static(shape := shapes.pop()) or len(shape) > len(sizes):
        return None
    axes = [axis for axis in range(-len(shape), 0) if shape[axis] != 1] or [-1]
    if len(axes) > 1 or sizes[axes[0]] != math.prod(shape) or axes[0] == -len(sizes):
        return None

    axis, channels, operands = axes[0] % len(sizes), math.prod(shape), []
    for name, filler in ("gamma", 1), ("beta", 0), ("mean", 0), ("variance", 1):
        if weight := weights.get(name):
            set_role(weight, Role.PARAMETER if name in ("gamma", "beta") else Role.BUFFER)
        operands.append(
            b.Reshape(weight, [channels])
            if weight
            else b.constant(np.full(channels, filler), x.dtype)
        )
    perm = [0, axis, *(other for other in range(1, len(sizes)) if other != axis)]
    y = b.BatchNormalization(b.Transpose(x, perm=perm), *operands, epsilon=epsilon)
    return b.Transpose(y, perm=np.argsort(perm).tolist())


def layer_norm(b: Builder, node: ir.Node) -> ir.Value | None:
    """The same arithmetic, with the statistics of the last axis."""
    mean = op.ReduceMean("x", "axes", name="mean")
    centred = op.Sub("x", mean)
    variance = op.ReduceMean(op.Mul(centred, centred), "other_axes", name="variance")
    residue = op.ReduceMean(centred, "residue_axes", name="residue")  # zero, but for rounding
    corrected = op.Max(op.Sub(variance, op.Mul(residue, residue)), 0)
    if not (found := match(node, _normalised(mean, [variance, corrected]))):
        return None
    x, epsilon, sizes = found["x"], scalar(found["epsilon"]), dims(found["x"])
    if epsilon is None or not sizes or not isinstance(sizes[-1], int):
        return None
    for name in found.values.keys() & {"mean", "variance", "residue"}:
        reduction = found.node(name)
        is_last = contents(operand(reduction, 1)) in ([-1], [len(sizes) - 1])
        if not is_last or not attr(reduction, "keepdims", 1):
            return None
    gamma, beta = (found.values.get(name) for name in ("gamma", "beta"))
    if any(
        dims(weight) != sizes[-1:] or not _stored_behind(weight)
        for weight in (gamma, beta)
        if weight
    ):
        return None
    scale = gamma or b.constant(np.ones(sizes[-1]), x.dtype)
    return b.LayerNormalization(x, scale, beta, epsilon=epsilon)


def convolution_bias(b: Builder, node: ir.Node) -> ir.Value | None:
    """A bias that is added after the convolution's result is channels-last again."""
    layers = [op.Conv("x", "w", name="layer"), op.ConvTranspose("x", "w", name="layer")]
    if not (found := match(node, op.Add(op.Transpose(layers, name="result"), "bias"))):
        return None
    layer, perm = found.node("layer"), attr(found.node("result"), "perm")
    bias, sizes = _stored_behind(found["bias"]), dims(found["bias"]) or ()
    channels = (dims(found["result"]) or ())[-1:]
    fits = sizes[-1:] == channels and set(sizes[:-1]) <= {1} and len(sizes) <= len(perm)
    if not fits or perm[-1] != 1 or role(bias) != Role.PARAMETER:
        return None
    attributes: dict[str, Any] = dict(layer.attributes)
    y = b.node(layer.op_type, *layer.inputs, b.Reshape(bias, [-1]), **attributes)
    return b.Transpose(y.outputs[0], perm=perm)


def idle_dropout(b: Builder, node: ir.Node) -> ir.Value | None:
    """Dropout that keeps everything still draws its random numbers."""
    draws: list[Pattern] = [
        op.RandomUniform(name="draw"),
        op.RandomUniformLike("like", name="draw"),
    ]
    kept = op.GreaterOrEqual(draws, 0)
    scaled = op.Mul("x", [op.Cast(kept), op.Floor(op.Add(draws, 1))])
    if not (found := match(node, [scaled, op.Where(kept, "x", 0)])):
        return None
    draw = found.node("draw")
    return found["x"] if (attr(draw, "low", 0), attr(draw, "high", 1)) == (0, 1) else None


def _stored_behind(value: ir.Value) -> ir.Value | None:
    while node := producer(value, "Reshape", "Unsqueeze"):
        value = required(node)
    return value if is_stored(value) else None


RULES = (gelu, layer_norm, batch_norm, convolution_bias, idle_dropout)
