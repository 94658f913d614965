"""Dense layers, embeddings, masking, and the layers that only act in training."""

from __future__ import annotations

import math
from typing import Any

from irconv.graph.dims import static_dims
from irconv.graph.training import NoiseKind

from ..arguments import Activation, Count
from ..builder import LayerBuilder, Type, Value, dim_of, listed, rank_of
from ..table import UnknownError, layer
from .activations import activate

_LORA = "lora_rank lora_alpha"  # a file has the merged kernel; a live layer has further weights

_NOISES: dict[str, NoiseKind] = {
    "Dropout": "dropout",
    "AlphaDropout": "alpha_dropout",
    "GaussianDropout": "gaussian_dropout",
    "GaussianNoise": "gaussian_noise",
}


@layer("Dense", masks=True, ignores=f"{_LORA} training")
def dense(
    b: LayerBuilder, x: Value, *, units: Count, activation: Activation = None, use_bias: bool = True
) -> Value:
    y = b.MatMul(b.floats(x), b.weight("kernel", [dim_of(x, -1), units]))
    return activate(b, b.Add(y, b.weight("bias", [units])) if use_bias else y, activation)


@layer("EinsumDense", ignores=f"{_LORA} output_shape training")
def einsum_dense(
    b: LayerBuilder,
    x: Value,
    *,
    equation: str,
    activation: Activation = None,
    bias_axes: str | None = None,
) -> Value:
    x, kernel = b.floats(x), b.weight("kernel", None)
    operands, _, result = equation.replace(" ", "").partition("->")
    first, _, second = operands.partition(",")
    if second and first == result and first.endswith(second):
        y = b.Mul(x, kernel)
    elif len(second) == 2 and (first, result) == (first[:-1] + second[0], first[:-1] + second[1]):
        y = b.MatMul(x, kernel)
    else:
        y = b.Einsum(x, kernel, equation=equation)
    return activate(b, b.Add(y, b.weight("bias", None)) if bias_axes else y, activation)


@layer("Embedding", ignores=f"{_LORA} input_length")
def embedding(
    b: LayerBuilder, x: Any, *, input_dim: int, output_dim: int, mask_zero: bool = False
) -> Value:
    x = b.tensor(x)
    indices = x if x.dtype in (Type.INT32, Type.INT64) else b.Cast(x, to=Type.INT32)
    y = b.Gather(b.weight("embeddings", [input_dim, output_dim]), indices)
    if mask_zero:
        b.masks[y] = b.Not(b.Equal(x, 0))
    return y


def any_along(b: LayerBuilder, flags: Value, axis: int) -> Value:
    return b.Cast(b.ReduceMax(b.Cast(flags, to=Type.INT32), [axis], keepdims=0), to=Type.BOOL)


@layer("Masking")
def masking(b: LayerBuilder, x: Value, *, mask_value: float = 0.0) -> Value:
    mask = any_along(b, b.Not(b.Equal(x, mask_value)), -1)
    y = b.Where(b.Unsqueeze(mask, [-1]), x, 0)
    b.masks[y] = mask
    return y


@layer("Identity", masks=True)
@layer("ActivityRegularization", masks=True, ignores="l1 l2")
def identity(b: LayerBuilder, x: Any) -> Any:
    return x


@layer("GaussianNoise", masks=True, renames={"stddev": "rate"})
@layer("Dropout AlphaDropout GaussianDropout", masks=True)
def noise(b: LayerBuilder, x: Any, *, kind: str, rate: float, noise_shape: Any = None) -> Any:
    if not isinstance(x, Value):
        return x
    sizes = listed(noise_shape or ())
    shared = [
        rank_of(x) + axis
        for axis in range(-rank_of(x) if sizes else 0, 0)
        if axis < -len(sizes) or sizes[axis] == 1
    ]
    return b.dropped(x, rate, shared, _NOISES[kind])


@layer("SpatialDropout#D", masks=True, ignores="noise_shape")
def spatial_dropout(
    b: LayerBuilder, x: Value, *, rate: float, data_format: str | None = None
) -> Value:
    first = 2 if data_format == "channels_first" else 1
    return b.dropped(x, rate, range(first, first + rank_of(x) - 2))


@layer("TimeDistributed", ignores="layer")
def time_distributed(
    b: LayerBuilder, x: Value, *, mask: Value | None = None, training: bool | None = None
) -> Value:
    """The steps are put side by side in the batch."""
    [inner], options = b.current.children, {"training": training}
    mask = b.masks.get(x) if mask is None else mask
    if any(part.config.get("stateful") for part in inner.walk()):
        raise UnknownError("its layer is stateful")
    y: Value
    if inner.kind == "Dense":
        y = b.call(inner, [x], options)
    else:
        steps = _merge_leading(b, x)
        if mask is not None and rank_of(mask) > 2:
            b.masks[steps] = _merge_leading(b, mask)
        y = b.call(inner, [steps], options)
        if not isinstance(y, Value):
            raise UnknownError("its layer gives several results")
        if y.shape is not None:
            y = b.Reshape(y, b.op.vector([*b.op(x).shape[:2], *b.op(y).shape[1:]]))
    b.masks.pop(y, None)
    if mask is not None:
        b.pass_mask_on(mask, [y])
    return y


def _merge_leading(b: LayerBuilder, x: Value) -> Value:
    return b.op(x).reshape(-1, *b.op(x).shape[2:]).value


def project(b: LayerBuilder, x: Value, kernel: Value, bias: Value | None, axes: int = 1) -> Value:
    """Contract the last axes of `x` with the first of `kernel`, as one matrix product."""
    sizes, kept = static_dims(kernel), [0] * (rank_of(x) - axes)
    rows, columns = math.prod(sizes[:axes]), math.prod(sizes[axes:])
    y = b.MatMul(b.Reshape(x, [*kept, rows]) if axes > 1 else x, b.Reshape(kernel, [rows, columns]))
    y = y if bias is None else b.Add(y, b.Reshape(bias, [columns]))
    return b.Reshape(y, [*kept, *sizes[axes:]]) if len(sizes) > axes + 1 else y


# The custom layers of keras.applications.


@layer("LayerScale", ignores="init_values")
def layer_scale(b: LayerBuilder, x: Value, *, projection_dim: int) -> Value:
    return b.Mul(x, b.weight("gamma", [projection_dim]))


@layer("StochasticDepth")
def stochastic_depth(b: LayerBuilder, x: Value, *, drop_path_rate: float) -> Value:
    return b.dropped(x, drop_path_rate, range(1, rank_of(x))) if drop_path_rate else x


@layer("CustomScaleLayer")
def scaled_sum(b: LayerBuilder, inputs: list[Value], *, scale: float) -> Value:
    x, residual = listed(inputs, 2)
    return b.Add(x, b.Mul(residual, scale))
