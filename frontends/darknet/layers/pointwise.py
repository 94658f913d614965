"""Layers that treat each number by itself, or leave it as it is."""

from __future__ import annotations

import onnx_ir as ir

from ..activations import activate
from ..dialects import Dialect
from ..layer import DarknetLayer


def activation(layer: DarknetLayer) -> ir.Value:
    return activate(layer, layer.previous(), "linear")


def logistic(layer: DarknetLayer) -> ir.Value:
    return layer.b.Sigmoid(layer.previous())


def dropout(layer: DarknetLayer) -> ir.Value:
    x = layer.previous()
    rate = layer.options.real("probability", 0.2 if layer.dialect is Dialect.ALEXEYAB else 0.5)
    if layer.options.flag("dropblock") or not 0 < rate < 1:
        return x
    return layer.b.Dropout(x, layer.b.constant(rate))


def unchanged(layer: DarknetLayer) -> ir.Value:
    return layer.previous()
