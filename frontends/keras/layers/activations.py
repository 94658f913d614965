"""Activations: by name, as layers, and as `keras.ops`."""

from __future__ import annotations

from typing import Any

from irconv.errors import UnsupportedError
from irconv.graph import formulas

from ..arguments import Activation, Ints, is_serialised
from ..builder import LayerBuilder, Type, Value, is_float, listed, rank_of, shape_of
from ..config import class_of, is_built_in
from ..table import TABLE, UnknownError, layer, op

_NAMES = """
    celu elu exp gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid
    log_softmax mish relu relu6 selu sigmoid silu soft_shrink softmax softplus softsign
    sparse_sigmoid tanh tanh_shrink
"""
"""Keras's own. A function of the user's is saved by its name too, and may compute anything."""
_NEW_IN_KERAS_3 = "celu glu hard_shrink hard_silu hard_tanh soft_shrink sparse_sigmoid"
_LAYERS = ("Activation", "ELU", "LeakyReLU", "ReLU", "Softmax", "ThresholdedReLU")
_ALIASES = {
    "swish": "silu",
    "hard_swish": "hard_silu",
    "exponential": "exp",
    "softmax_v2": "softmax",
}


def activation_name(b: LayerBuilder, activation: Activation) -> str:
    if isinstance(activation, dict) and is_built_in(activation.get("module") or "__main__"):
        activation = activation.get("config", {})
    if activation is not None and not isinstance(activation, str):
        raise UnknownError("its activation is a custom function")
    name = _ALIASES.get(activation or "", activation or "linear")
    is_later = b.release < (2, 4) if name == "gelu" else name in _NEW_IN_KERAS_3.split()
    if is_later and b.release[0] == 2:  # several functions go by each of these names
        raise UnsupportedError(
            f"its activation {activation} is a custom function, since that Keras had none. "
            "Load the model in Python with custom_objects, and give it to irconv.convert"
        )
    return name


def activate(b: LayerBuilder, x: Value, activation: Activation) -> Value:
    """An activation as a config gives it: a name, or a layer."""
    if isinstance(activation, dict) and is_serialised(activation):
        if (kind := class_of(activation, b.release)) not in _LAYERS:
            raise UnknownError(f"irconv does not know the activation {kind}")
        keys = {key: value for key, value in activation["config"].items() if key != "dtype"}
        y: Value = TABLE[kind].apply(b, [x], keys)
    elif (name := activation_name(b, activation)) == "linear":
        y = x
    elif name in _NAMES.split():
        y = TABLE[f"ops.{name.title().replace('_', '')}"].apply(b, [x], {})
    else:
        raise UnknownError(f"irconv does not know the activation {name}")
    return y


@layer("Activation", masks=True)
def activation_layer(b: LayerBuilder, x: Value, *, activation: Activation) -> Value:
    return activate(b, x, activation)


@op("Relu Sigmoid Softplus Softsign Selu Mish HardSilu")
def plain(b: LayerBuilder, x: Value, *, kind: str) -> Value:
    if kind == "Relu" and x.dtype in (Type.INT32, Type.INT64):
        return b.Max(x, 0)
    return b.node("HardSwish" if kind == "HardSilu" else kind, b.floats(x)).outputs[0]


@layer("ReLU", masks=True)
def relu(
    b: LayerBuilder,
    x: Value,
    *,
    max_value: float | None = None,
    negative_slope: float = 0.0,
    threshold: float = 0.0,
) -> Value:
    slope = negative_slope
    if threshold:
        below = b.Mul(b.Sub(x, threshold), slope) if slope else 0
        y = b.Where(b.Greater(x, threshold), x, below)
    elif max_value is not None and not slope:
        return b.Clip(x, 0, max_value)
    else:
        y = b.LeakyRelu(x, alpha=slope) if slope else b.Relu(x)
    return y if max_value is None else b.Min(y, max_value)


@op("Relu6")
def relu6(b: LayerBuilder, x: Value) -> Value:
    return b.Clip(x, 0, 6)


@op("LeakyRelu")
@layer("LeakyReLU", masks=True, renames={"alpha": "negative_slope"})
def leaky_relu(b: LayerBuilder, x: Value, negative_slope: float = 0.2) -> Value:
    return b.LeakyRelu(x, alpha=negative_slope)


@layer("PReLU", masks=True)
def prelu(b: LayerBuilder, x: Value, *, shared_axes: Ints | None = None) -> Value:
    shape = [1 if a in listed(shared_axes) else size for a, size in enumerate(shape_of(x))]
    return b.PRelu(x, b.weight("alpha", shape[1:]))


@layer("ThresholdedReLU", masks=True)
def thresholded_relu(b: LayerBuilder, x: Value, *, theta: float = 1.0) -> Value:
    return b.ThresholdedRelu(x, alpha=theta)


@op("Elu")
@layer("ELU", masks=True)
def elu(b: LayerBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.Elu(x, alpha=alpha)


@op("Celu")
def celu(b: LayerBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.Celu(x, alpha=alpha)


@op("Gelu")
def gelu(b: LayerBuilder, x: Value, approximate: bool = False) -> Value:
    return b.Gelu(x, approximate="tanh" if approximate else None)


@op("Silu")
def silu(b: LayerBuilder, x: Value) -> Value:
    return b.Mul(x, b.Sigmoid(x))


def hard_sigmoid_slope(b: LayerBuilder) -> float:
    return 0.2 if b.release[0] == 2 else 1 / 6


@op("HardSigmoid")
def hard_sigmoid(b: LayerBuilder, x: Value) -> Value:
    return b.HardSigmoid(x, alpha=hard_sigmoid_slope(b), beta=0.5)


@op("LogSigmoid")
def log_sigmoid(b: LayerBuilder, x: Value) -> Value:
    return formulas.log_sigmoid(b, x)


@op("SparseSigmoid")
def sparse_sigmoid(b: LayerBuilder, x: Value) -> Value:
    return b.HardSigmoid(x, alpha=0.5, beta=0.5)


@op("HardTanh")
def hard_tanh(b: LayerBuilder, x: Value) -> Value:
    return b.Clip(x, -1, 1)


@op("TanhShrink")
def tanh_shrink(b: LayerBuilder, x: Value) -> Value:
    return b.Sub(x, b.Tanh(x))


@op("SoftShrink")
def soft_shrink(b: LayerBuilder, x: Value, *, threshold: float = 0.5) -> Value:
    return b.Shrink(x, lambd=threshold, bias=threshold)


@op("HardShrink")
def hard_shrink(b: LayerBuilder, x: Value, *, threshold: float = 0.5) -> Value:
    return b.Shrink(x, lambd=threshold)


@op("Glu")
def glu(b: LayerBuilder, x: Value, *, axis: int = -1) -> Value:
    value, gate = b.node("Split", x, outputs=2, num_outputs=2, axis=axis).outputs
    return b.Mul(value, b.Sigmoid(gate))


@op("Softmax")
def softmax(b: LayerBuilder, x: Value, axis: Ints | None = -1) -> Value:
    if len(axes := _axes(b, x, axis)) == 1:
        return b.Softmax(x, axis=axes[0])
    return b.Exp(log_softmax(b, x, axis=axes))


@op("LogSoftmax")
def log_softmax(b: LayerBuilder, x: Value, axis: Ints | None = -1) -> Value:
    if len(axes := _axes(b, x, axis)) == 1:
        return b.LogSoftmax(x, axis=axes[0])
    x = b.Sub(x, b.ReduceMax(x, axes))  # large scores would swallow the logarithm
    return b.Sub(x, b.ReduceLogSumExp(x, axes))


def _axes(b: LayerBuilder, x: Value, axis: Ints | None) -> list[int]:
    if axis is None:
        return [-1] if b.release[0] == 2 else list(range(rank_of(x)))
    return listed(axis)


@layer("Softmax", masks=True)
def softmax_layer(
    b: LayerBuilder,
    x: Value,
    mask: Any = None,
    *,
    axis: Ints | None = -1,
    robust_masking: bool = False,
) -> Value:
    mask = b.masks.get(x) if mask is None else b.tensor(mask)
    if mask is None:
        return _layer_softmax(b, x, axis)
    zeroes = zeroes_hidden_rows(b)
    return masked_softmax(b, x, mask, axis, zeroes=zeroes, replaces=robust_masking or zeroes)


def zeroes_hidden_rows(b: LayerBuilder) -> bool:
    """Whether the Softmax layer does."""
    return not b.is_older_than((3, 10), "the softmax of a row that is all masked")


def _layer_softmax(b: LayerBuilder, x: Value, axis: Ints | None) -> Value:
    """Over several axes, a layer and the function round differently. It shows in masked rows."""
    if len(axes := _axes(b, x, axis)) == 1:
        return b.Softmax(x, axis=axes[0])
    return b.Exp(b.Sub(x, b.ReduceLogSumExp(x, axes)))


def masked_softmax(
    b: LayerBuilder,
    x: Value,
    mask: Value,
    axis: Ints | None,
    *,
    zeroes: bool,
    replaces: bool,
) -> Value:
    """Where a mask hides a whole row, the result is zero if `zeroes`.

    Unless it `replaces` the hidden scores, it lowers them, and large ones still show in such a row.
    """
    x = b.floats(x)
    dtype = x.dtype or Type.FLOAT
    hidden = -3e4 if dtype == Type.FLOAT16 else -1e9
    if not replaces:
        penalty = b.Mul(b.Sub(1, b.tensor(mask, dtype)), hidden)
        return _layer_softmax(b, b.Add(x, penalty), axis)
    mask = b.Greater(mask, 0.5) if is_float(mask) else b.tensor(mask, Type.BOOL)
    y = _layer_softmax(b, b.Where(mask, x, hidden), axis)
    return b.Where(mask, y, 0) if zeroes else y
