"""Darknet's activation functions."""

from __future__ import annotations

from collections.abc import Callable
from difflib import get_close_matches

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.expr import Expr, Ops

from .cfg import without_comment
from .dialects import Dialect
from .layer import DarknetLayer

_Activation = Callable[[Ops, Expr], Expr]
_EPSILON = 1e-4


def activate(layer: DarknetLayer, x: ir.Value, default: str) -> ir.Value:
    if not check_activation(layer, default):
        return x
    written = layer.options.text("activation", default)
    name = without_comment(written)
    if name not in (written, "relu"):
        message = f"Darknet reads activation={written} as relu, for its comment, as does irconv."
        layer.options.warn("activation", message)
        name = "relu"
    return _available(layer)[name](layer.op, layer.op(x)).value


def check_activation(layer: DarknetLayer, default: str = "linear") -> bool:
    """Whether the layer's activation is supported. If it is not, the layer fails."""
    name = without_comment(layer.options.text("activation", default))
    if name not in _available(layer):
        layer.error = layer.error or UnsupportedError(_why_not(layer, name))
    return name in _available(layer)


def _available(layer: DarknetLayer) -> dict[str, _Activation]:
    if layer.dialect is Dialect.SINGLESHOTPOSE:
        return {name: _ORIGINAL[name] for name in ("leaky", "linear", "relu")}
    if layer.dialect is Dialect.PJREDDIE:
        return _ORIGINAL
    by_section = {"convolutional": _GATED | _CONVOLUTION_ONLY, "shortcut": _GATED}
    return _ORIGINAL | _ADDED | by_section.get(layer.kind, {})


def _why_not(layer: DarknetLayer, name: str) -> str:
    if name in _ALL:
        return f"the {layer.dialect} dialect does not compute activation={name} in [{layer.kind}]"
    meant = "".join(
        f"{word} if that is meant, or " for word in get_close_matches(name.lower(), _ALL, 1)
    )
    return f"Darknet has no activation={name}; write {meant}relu if Darknet trained it as it stands"


def _plse(op: Ops, x: Expr) -> Expr:
    middle = op.Clip(x, -4.0, 4.0)
    return middle * 0.125 + 0.5 + (x - middle) * 0.01


def _leaky_hard_tanh(op: Ops, x: Expr) -> Expr:
    middle = op.Clip(x, 0.0, 1.0)
    return middle + (x - middle) * 0.001


def _stair(op: Ops, x: Expr) -> Expr:
    """Level from each even number to the next odd one, then rising by 1."""
    step = op.Floor(x * 0.5)
    return step + op.Relu(x - step * 2 - 1)


def _share(x: Expr) -> Expr:
    return x / (x.sum(1, keepdims=True) + _EPSILON)


_ORIGINAL: dict[str, _Activation] = {
    "elu": lambda op, x: op.Elu(x),
    "hardtan": lambda op, x: op.Clip(x, -1.0, 1.0),
    "leaky": lambda op, x: op.LeakyRelu(x, alpha=0.1),
    "lhtan": _leaky_hard_tanh,
    "linear": lambda op, x: x,
    "loggy": lambda op, x: op.Tanh(x * 0.5),
    "logistic": lambda op, x: op.Sigmoid(x),
    "plse": _plse,
    "ramp": lambda op, x: op.Relu(x) + x * 0.1,
    "relie": lambda op, x: op.LeakyRelu(x, alpha=0.01),
    "relu": lambda op, x: op.Relu(x),
    "selu": lambda op, x: op.Selu(x, alpha=1.6732, gamma=1.0507),
    "stair": _stair,
    "tanh": lambda op, x: op.Tanh(x),
}
_ADDED: dict[str, _Activation] = {
    "gelu": lambda op, x: op.Gelu(x, approximate="tanh"),
    "relu6": lambda op, x: op.Clip(x, 0.0, 6.0),
    "revleaky": _ORIGINAL["leaky"],
}
_GATED: dict[str, _Activation] = {
    "mish": lambda op, x: op.Mish(x),
    "swish": lambda op, x: x * op.Sigmoid(x),
}
_CONVOLUTION_ONLY: dict[str, _Activation] = {
    "hard_mish": lambda op, x: x * op.HardSigmoid(x, alpha=0.5, beta=1.0),
    "normalize_channels": lambda op, x: _share(op.Relu(x)),
    "normalize_channels_softmax": lambda op, x: _share(op.Exp(x)),
    "normalize_channels_softmax_maxval": lambda op, x: _share(op.Exp(x - op.ReduceMax(x, [1]))),
}
_ALL = _ORIGINAL | _ADDED | _GATED | _CONVOLUTION_ONLY
