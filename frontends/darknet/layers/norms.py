"""Batch norm, as a section and as a part of one, and the norms across channels."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from irconv.graph.metadata import Role
from irconv.graph.read import Array
from irconv.graph.tensors import lazy

from ..dialects import Dialect
from ..layer import DarknetLayer, sizes

_PJREDDIE_OFFSET = 1e-6
_EPSILONS = {
    Dialect.ALEXEYAB: 1e-5,
    Dialect.PJREDDIE: _PJREDDIE_OFFSET**2,
    Dialect.SINGLESHOTPOSE: 1e-4,
}
_OPERANDS = ("scale", "shift", "mean", "variance")


def batchnorm(layer: DarknetLayer) -> ir.Value:
    x = layer.previous()
    channels = sizes(x)[0]
    if layer.dialect is Dialect.ALEXEYAB:
        take_batch_norm(layer, layer.take(channels))
    else:  # which stores no shift
        layer.reserve(channels)
        take_batch_norm(layer, np.zeros(channels, np.float32))
    return apply_batch_norm(layer, x)


def take_batch_norm(layer: DarknetLayer, shift: Array) -> None:
    """Read the scale, mean and variance, which the file holds apart from the shift."""
    b, weights = layer.b, layer.network.weights
    scale, mean, variance = layer.take(3, len(shift))
    if weights.offset <= weights.size:
        layer.has_sound_variances = bool((variance > -_EPSILONS[layer.dialect]).all())
    with b.layer(_name(layer)):
        values = [b.parameter("weight", scale), b.parameter("bias", shift)]
        values += [b.buffer("running_mean", mean), b.buffer("running_var", _fit(layer, variance))]
    layer.stored.update(zip(_OPERANDS, values, strict=True))


def apply_batch_norm(layer: DarknetLayer, x: ir.Value) -> ir.Value:
    operands = [layer.stored[name] for name in _OPERANDS]
    momentum = 0.99 if layer.dialect == Dialect.PJREDDIE else None  # the others have ONNX's 0.9
    with layer.b.layer(_name(layer)):
        return layer.b.BatchNormalization(
            x, *operands, epsilon=_EPSILONS[layer.dialect], momentum=momentum
        )


def _name(layer: DarknetLayer) -> str:
    return layer.name if layer.kind == "batchnorm" else f"{layer.name}_bn"


def _fit(layer: DarknetLayer, variance: Array) -> Array | ir.TensorProtocol:
    """pjreddie's divides by `sqrt(v) + e`, which is `sqrt(v + 2 e sqrt(v) + e^2)`."""
    if layer.dialect is not Dialect.PJREDDIE:
        return variance
    return lazy(
        lambda: variance + 2 * _PJREDDIE_OFFSET * np.sqrt(np.abs(variance), dtype=np.float64),
        variance.shape,
        ir.DataType.FLOAT,
    )


def normalization(layer: DarknetLayer) -> ir.Value:
    """Not quite LRN: Darknet's running sum never adds channel `size // 2`, yet subtracts it."""
    b, options, x = layer.b, layer.options, layer.image()
    size, channels = options.integer("size", 5, least=1), sizes(x)[0]
    alpha, beta = options.real("alpha", 1e-4), options.real("beta", 0.75)
    if size // 2 > channels:
        raise options.error(f"size={size} is too large for {channels} channels.", "size")

    def windows() -> Array:
        index = np.arange(channels)
        distance = index - index[:, None]
        is_inside = (-((size - 1) // 2) <= distance) & (distance <= size // 2)
        sums: Array = alpha * (is_inside.astype(np.float32) - (index == size // 2))
        return sums[:, :, None, None]

    layer.reserve(channels, channels)
    matrix = lazy(windows, (channels, channels, 1, 1), ir.DataType.FLOAT)
    kernel = b.stored(f"{layer.name}.windows", matrix, Role.CONSTANT)
    norms = b.Add(b.Conv(b.Mul(x, x), kernel, kernel_shape=[1, 1]), options.real("kappa", 1.0))
    return b.Mul(x, b.Pow(norms, b.constant(-beta)))


def l2norm(layer: DarknetLayer) -> ir.Value:
    x = layer.previous()
    return layer.b.Div(x, layer.b.ReduceL2(x, [1]))
