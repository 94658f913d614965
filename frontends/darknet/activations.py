"""Darknet's activation functions."""

from __future__ import annotations

from collections.abc import Callable
from difflib import get_close_matches

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.build import Builder

from .cfg import without_comment
from .dialects import Dialect
from .layer import Layer

_Activation = Callable[[Builder, ir.Value], ir.Value]
_EPSILON = 1e-4


def activate(layer: Layer, x: ir.Value, default: str) -> ir.Value:
    if not check_activation(layer, default):
        return x
    written = layer.options.text("activation", default)
    name = without_comment(written)
    if name not in (written, "relu"):
        message = f"Darknet reads activation={written} as relu, for its comment, as does irconv."
        layer.options.warn("activation", message)
        name = "relu"
    return _available(layer)[name](layer.b, x)


def check_activation(layer: Layer, default: str = "linear") -> bool:
    """Whether the layer's activation is supported. If it is not, the layer fails."""
    name = without_comment(layer.options.text("activation", default))
    if name not in _available(layer):
        layer.error = layer.error or UnsupportedError(_why_not(layer, name))
    return name in _available(layer)


def _available(layer: Layer) -> dict[str, _Activation]:
    if layer.dialect is Dialect.SINGLESHOTPOSE:
        return {name: _ORIGINAL[name] for name in ("leaky", "linear", "relu")}
    if layer.dialect is Dialect.PJREDDIE:
        return _ORIGINAL
    by_section = {"convolutional": _GATED | _CONVOLUTION_ONLY, "shortcut": _GATED}
    return _ORIGINAL | _ADDED | by_section.get(layer.kind, {})


def _why_not(layer: Layer, name: str) -> str:
    if name in _ALL:
        return f"the {layer.dialect} dialect does not compute activation={name} in [{layer.kind}]"
    meant = "".join(
        f"{word} if that is meant, or " for word in get_close_matches(name.lower(), _ALL, 1)
    )
    return f"Darknet has no activation={name}; write {meant}relu if Darknet trained it as it stands"


def _plse(b: Builder, x: ir.Value) -> ir.Value:
    middle = b.Clip(x, -4.0, 4.0)
    return b.Add(b.Add(b.Mul(middle, 0.125), 0.5), b.Mul(b.Sub(x, middle), 0.01))


def _leaky_hard_tanh(b: Builder, x: ir.Value) -> ir.Value:
    middle = b.Clip(x, 0.0, 1.0)
    return b.Add(middle, b.Mul(b.Sub(x, middle), 0.001))


def _stair(b: Builder, x: ir.Value) -> ir.Value:
    """Level from each even number to the next odd one, then rising by 1."""
    step = b.Floor(b.Mul(x, 0.5))
    return b.Add(step, b.Relu(b.Sub(b.Sub(x, b.Mul(step, 2.0)), 1.0)))


def _share_of_channels(b: Builder, x: ir.Value) -> ir.Value:
    return b.Div(x, b.Add(b.ReduceSum(x, [1]), _EPSILON))


_ORIGINAL: dict[str, _Activation] = {
    "elu": lambda b, x: b.Elu(x),
    "hardtan": lambda b, x: b.Clip(x, -1.0, 1.0),
    "leaky": lambda b, x: b.LeakyRelu(x, alpha=0.1),
    "lhtan": _leaky_hard_tanh,
    "linear": lambda b, x: x,
    "loggy": lambda b, x: b.Tanh(b.Mul(x, 0.5)),
    "logistic": lambda b, x: b.Sigmoid(x),
    "plse": _plse,
    "ramp": lambda b, x: b.Add(b.Relu(x), b.Mul(x, 0.1)),
    "relie": lambda b, x: b.LeakyRelu(x, alpha=0.01),
    "relu": lambda b, x: b.Relu(x),
    "selu": lambda b, x: b.Selu(x, alpha=1.6732, gamma=1.0507),
    "stair": _stair,
    "tanh": lambda b, x: b.Tanh(x),
}
_ADDED: dict[str, _Activation] = {
    "gelu": lambda b, x: b.Gelu(x, approximate="tanh"),
    "relu6": lambda b, x: b.Clip(x, 0.0, 6.0),
    "revleaky": _ORIGINAL["leaky"],
}
_GATED: dict[str, _Activation] = {
    "mish": lambda b, x: b.Mish(x),
    "swish": lambda b, x: b.Mul(x, b.Sigmoid(x)),
}
_CONVOLUTION_ONLY: dict[str, _Activation] = {
    "hard_mish": lambda b, x: b.Mul(x, b.HardSigmoid(x, alpha=0.5, beta=1.0)),
    "normalize_channels": lambda b, x: _share_of_channels(b, b.Relu(x)),
    "normalize_channels_softmax": lambda b, x: _share_of_channels(b, b.Exp(x)),
    "normalize_channels_softmax_maxval": lambda b, x: _share_of_channels(
        b, b.Exp(b.Sub(x, b.ReduceMax(x, [1])))
    ),
}
_ALL = _ORIGINAL | _ADDED | _GATED | _CONVOLUTION_ONLY
