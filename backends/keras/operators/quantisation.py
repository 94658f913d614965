"""Quantising. Rounding and scaling back is fake quantisation, which has a gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from irconv.codegen.expr import Expr, literal
from irconv.codegen.operands import Tensor
from irconv.codegen.quantisation import broadcasting, level_range, unrounded
from irconv.graph.expr import FLOAT

from ..words import cast, helpers, op, ops

if TYPE_CHECKING:
    from ..writer import KerasWriter


def _lined_up(factor: Tensor | None, x: Tensor, axis: int) -> Any:
    if factor is not None and factor.role and not factor.constant().any():
        return 0
    if factor is None or not isinstance(found := broadcasting(factor, x, axis), tuple):
        return broadcasting(factor, x, axis)
    real = cast(factor, factor.data_type, FLOAT)
    return real if len(found) == factor.rank else ops.reshape(real, found)


@op("QuantizeLinear")
def quantise(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    output_dtype: int = 0,
    out: Tensor,
) -> Expr:
    limits = level_range(out, scale)
    levels = ops.round(x / _lined_up(scale, x, axis)) + _lined_up(zero, x, axis)
    return cast(ops.clip(levels, *limits), FLOAT, out.data_type)


@op("DequantizeLinear")
def dequantise(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    node: ir.Node,
    writer: KerasWriter,
) -> Expr:
    limits, step, offset = (
        level_range(x, scale),
        _lined_up(scale, x, axis),
        _lined_up(zero, x, axis),
    )
    if (real := unrounded(node)) is None:
        return (cast(x, x.data_type, FLOAT) - literal(offset)) * literal(step)
    return helpers.fake_quantize(writer.operand(real), step, offset, *limits)
