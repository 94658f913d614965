"""Layers with no bottom that are no input either."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import onnx_ir as ir

from irconv.graph.allowance import reserve
from irconv.graph.expr import FLOAT, Expr

from ..builder import LayerBuilder
from ..message import Message
from ..registry import register_layer
from .sizes import require, require_blob

T = TypeVar("T")


@register_layer("Parameter", "parameter_param")
def parameter(b: LayerBuilder) -> ir.Value:
    return b.weight(0, "weight", b.param.shape.dim)


@register_layer("DummyData", "dummy_data_param")
def dummy_data(b: LayerBuilder) -> list[Expr]:
    count = len(b.source.tops)
    numbers = _for_each([filler.value for filler in b.param.data_filler] or [0.0], count)
    tops = []
    for shape, number in zip(dummy_shapes(b.param, count), numbers, strict=True):
        require_blob(shape)
        reserve(b.model, *shape)
        tops.append(b.op.full(shape, number, FLOAT))
    return tops


def is_constant(param: Message) -> bool:
    return all(filler.type == "constant" for filler in param.data_filler)


def dummy_shapes(param: Message, count: int) -> Sequence[Sequence[int]]:
    if param.shape:
        return _for_each([shape.dim for shape in param.shape], count)
    axes = (param.num, param.channels, param.height, param.width)
    return list(zip(*(_for_each(sizes, count) for sizes in axes), strict=True))


def _for_each(values: list[T], count: int) -> list[T]:
    require(len(values) in (1, count), "DummyData takes one shape and filler, or one for each top.")
    return values * count if len(values) == 1 else values
