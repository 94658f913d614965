"""Quantising. Rounding and scaling back is PyTorch's fake quantisation, which has a gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from irconv.codegen.expr import Expr, literal
from irconv.codegen.operands import Tensor, without_filler
from irconv.codegen.quantisation import broadcasting, is_single, level_range, unrounded
from irconv.graph.metadata import Role

from ..words import fixed_dtype, op, torch

if TYPE_CHECKING:
    from ..writer import TorchWriter


def _lined_up(factor: Tensor | None, x: Tensor, axis: int) -> Any:
    found = broadcasting(factor, x, axis)
    return factor.reshape(found) if factor and isinstance(found, tuple) else found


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
    levels: Expr = (x / _lined_up(scale, x, axis)).round() + _lined_up(zero, x, axis)
    return levels.clamp(*limits).to(fixed_dtype(out.data_type))


@op("DequantizeLinear")
def dequantise(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    node: ir.Node,
    writer: TorchWriter,
) -> Expr:
    limits, step, offset = (
        level_range(x, scale),
        _lined_up(scale, x, axis),
        _lined_up(zero, x, axis),
    )
    if (real := unrounded(node)) is None:
        centred: Expr = x.to(torch.float32) - offset
        return centred * literal(step)
    if not isinstance(step, Expr) and not isinstance(offset, Expr):
        return torch.fake_quantize_per_tensor_affine(writer.operand(real), step, offset, *limits)
    given = without_filler(zero, 0)
    offsets = torch.zeros_like(scale, dtype=torch.int32) if given is None else given.to(torch.int32)
    operands = (
        writer.operand(real),
        scale if scale.role == Role.CONSTANT else scale.detach(),
        offsets,
    )
    if is_single(scale):
        return torch.fake_quantize_per_tensor_affine(*operands, *limits)
    return torch.fake_quantize_per_channel_affine(*operands, axis % x.rank, *limits)
