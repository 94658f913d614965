"""What the source-writing back ends need to know of QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from irconv.codegen.operands import Refusal, Tensor
from irconv.graph.expr import FLOAT
from irconv.graph.quantisation import INT8, UINT8, quantisation_of
from irconv.graph.read import attr, producer, required


def level_range(levels: Tensor, scale: Tensor) -> tuple[int, int]:
    if levels.data_type not in (INT8, UINT8) or scale.data_type != FLOAT:
        raise Refusal("only 8 bits with a scale in float32 are supported")
    if levels.role is not None:
        raise Refusal("a stored tensor must become a weight")
    return int(levels.data_type.min), int(levels.data_type.max)


def unrounded(dequantiser: ir.Node) -> ir.Value | None:
    """The floats that were quantised a moment ago, if that was with the same scales."""
    if (first := producer(required(dequantiser), "QuantizeLinear")) is None:
        return None
    is_same = first.inputs[1:] == dequantiser.inputs[1:]
    is_same &= attr(first, "axis", 1) == attr(dequantiser, "axis", 1)
    is_same |= quantisation_of(first) == (quantisation_of(dequantiser) or ())
    return required(first) if is_same and required(first).dtype == FLOAT else None


def is_single(factor: Tensor | None) -> bool:
    return factor is None or factor.dims in ((), (1,))


def broadcasting(factor: Tensor | None, x: Tensor, axis: int) -> Any:
    """A scale or a zero point as a number, or the shape in which it lines up with `x`."""
    if factor is None:
        return 0
    if (number := factor.number()) is not None:
        return number
    return () if is_single(factor) else (-1, *[1] * (x.rank - 1 - axis % x.rank))
