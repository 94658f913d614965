"""Normalisation layers, and the scale and shift that follow them."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import dims, is_static, product, rank, static_dims
from irconv.graph.functions import LAYERS
from irconv.graph.metadata import LAYER, Role, is_filler, layer_name, role
from irconv.graph.patterns import match, op
from irconv.graph.read import (
    attr,
    ints,
    is_op,
    operand,
    producer,
    required,
    scalar,
    sole_reader,
    upstream_of,
)

_NORMS = ("BatchNormalization", "InstanceNormalization", "GroupNormalization", "LayerNormalization")

_CENTRED = op.Sub("x", op.ReduceMean("x", "axes", name="mean"))
_SQUARED = [op.Pow(_CENTRED, 2), op.Mul(_CENTRED, _CENTRED)]
_DEVIATION = op.Sqrt(op.Add(op.ReduceMean(_SQUARED, "same_axes", name="variance"), "epsilon"))
_STANDARDISED = [op.Div(_CENTRED, _DEVIATION), op.Mul(_CENTRED, op.Reciprocal(_DEVIATION))]
_POWER = op.ReduceMean([op.Pow("x", 2), op.Mul("x", "x")], "axes", name="mean")
_ROOT = op.Sqrt(op.Add(_POWER, "epsilon"))
_RMS_NORMED = op.Mul([op.Div("x", _ROOT), op.Mul("x", op.Reciprocal(_ROOT))], "scale")


def layer_norm(b: Builder, node: ir.Node) -> ir.Value | None:
    """(x - mean) / sqrt(variance + epsilon), over the last axes."""
    if not (found := match(node, list(_STANDARDISED))):
        return None
    x, epsilon = found["x"], scalar(found["epsilon"])
    sizes = dims(x)
    if not sizes or epsilon is None or role(found["epsilon"]) != Role.CONSTANT or x.dtype is None:
        return None
    first, second = (
        sorted(a % len(sizes) for a in ints(found[n]) or ()) for n in ("axes", "same_axes")
    )
    keeps_axes = all(attr(found.node(name), "keepdims", 1) for name in ("mean", "variance"))
    if not first or first != second or not keeps_axes or rank(node.outputs[0]) != len(sizes):
        return None
    shape = sizes[first[0] :]
    if len(shape) != len(first) or not is_static(shape) or x.dtype == ir.DataType.DOUBLE:
        return None  # the operator would take its statistics in float32
    ones = b.constant(np.ones(shape), x.dtype, "ones")
    return b.LayerNormalization(x, ones, axis=-len(shape), epsilon=epsilon)


def rms_norm(b: Builder, node: ir.Node) -> ir.Value | None:
    """x / sqrt(mean(x * x) + epsilon) * scale, over the last axis and in float32."""
    if not (found := match(node, _RMS_NORMED)) or not attr(found.node("mean"), "keepdims", 1):
        return None
    x, scale, epsilon = found["x"], found["scale"], scalar(found["epsilon"])
    sizes = dims(x)
    if not sizes or not isinstance(sizes[-1], int) or x.dtype != ir.DataType.FLOAT:
        return None
    if epsilon is None or role(found["epsilon"]) != Role.CONSTANT or dims(scale) != sizes[-1:]:
        return None
    if ints(found["axes"]) not in ([-1], [len(sizes) - 1]) or rank(node.outputs[0]) != len(sizes):
        return None
    return b.node("RMSNormalization", x, scale, epsilon=epsilon, domain=LAYERS).outputs[0]


def group_norm(b: Builder, node: ir.Node) -> ir.Value | None:
    """Reshape to (N, groups, -1), InstanceNormalization, and Reshape back."""
    grouped = op.Reshape("x", "groups")
    pattern = op.Reshape(op.InstanceNormalization(grouped, "ones", "zeros", name="norm"), "shape")
    if not (found := match(node, pattern)):
        return None
    x, norm = found["x"], found.node("norm")
    sizes, inner = dims(x), dims(found["norm"])
    if not sizes or not inner or len(sizes) < 3 or sizes != dims(node.outputs[0]):
        return None
    channels, groups = sizes[1], inner[1]
    if not isinstance(channels, int) or not isinstance(groups, int) or channels % groups:
        return None
    if inner[0] != sizes[0] or not (is_filler(found["ones"], 1) and is_filler(found["zeros"], 0)):
        return None
    scale, shift = (b.constant(np.full(channels, value), x.dtype) for value in (1, 0))
    return b.GroupNormalization(x, scale, shift, num_groups=groups, epsilon=attr(norm, "epsilon"))


def scale_and_shift(b: Builder, node: ir.Node) -> ir.Value | None:
    """A learned Mul or Add after a norm that has no scale, or no shift, of its own."""
    if not is_op(node, "Mul", "Add"):
        return None
    first, second = required(node), required(node, 1)
    normed, weight = (second, first) if producer(second, *_NORMS) else (first, second)
    norm, slot = producer(normed, *_NORMS), 1 if node.op_type == "Mul" else 2
    if norm is None or len(norm.outputs) > 1 or sole_reader(normed) is not node:
        return None
    is_vacant = is_filler(operand(norm, 2), 0) and (slot == 2 or is_filler(operand(norm, 1), 1))
    if not is_vacant or not is_learned(weight) or not _fits(weight, norm):
        return None
    inputs = [*norm.inputs, None]
    inputs[slot] = b.Reshape(weight, list(static_dims(required(norm, 1))))
    with b.layer(layer_name(norm if _is_named_norm(norm, slot) else node)):
        return b.like(norm, *inputs).outputs[0]


def _is_named_norm(norm: ir.Node, slot: int) -> bool:
    """A norm that was pieced together has no name of its own; its scale's is the best."""
    return slot == 2 or (norm.op_type == "BatchNormalization" and LAYER in norm.metadata_props)


def is_learned(value: ir.Value) -> bool:
    """A parameter, perhaps reshaped."""
    origin = upstream_of(value, "Reshape", "Unsqueeze", "Squeeze", "Transpose", "Identity")
    return role(origin) == Role.PARAMETER


def is_per_channel(weight: ir.Value, image: ir.Value) -> bool:
    """Whether a weight has one element for each channel, and broadcasts along axis 1."""
    sizes, shape = dims(weight), dims(image)
    if sizes is None or shape is None or not 1 < len(shape) >= len(sizes):
        return False
    return (1,) * (len(shape) - len(sizes)) + sizes == (1, shape[1], *[1] * (len(shape) - 2))


def _fits(weight: ir.Value, norm: ir.Node) -> bool:
    own, sizes = dims(required(norm, 1)), dims(weight)
    if not is_static(own) or sizes is None or product(sizes) != product(own):
        return False
    if norm.op_type != "LayerNormalization":
        return is_per_channel(weight, norm.outputs[0])
    return len(sizes) <= (rank(norm.outputs[0]) or 0) and sizes[-len(own) :] == tuple(own)
