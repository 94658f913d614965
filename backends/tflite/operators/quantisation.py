"""QuantizeLinear and DequantizeLinear with stored scales. TFLite keeps those with the tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir

from irconv.codegen.operands import Refusal
from irconv.graph.expr import FLOAT, INT32
from irconv.graph.quantisation import INT8, UINT8, Quantisation, quantisation_of
from irconv.graph.tensors import lazy

from ..graph import Tensor
from ..words import op

if TYPE_CHECKING:
    from ..writer import Writer


def fits(quantisation: Quantisation | None) -> bool:
    """Whether a computed tensor can have it."""
    if quantisation is None or quantisation.axis is not None:
        return False
    is_symmetric = quantisation.dtype == ir.DataType.INT16 and quantisation.zero == 0
    return quantisation.dtype in (INT8, UINT8) or bool(is_symmetric)


def labelled(like: Tensor, quantisation: Quantisation) -> Tensor:
    """A new tensor, for the levels of `like`."""
    levels = like.b.tensor(quantisation.dtype, like.shape)
    levels.quantisation, levels.name = quantisation, like.name
    return levels


def requantised(x: Tensor, quantisation: Quantisation) -> Tensor:
    if x.quantisation == quantisation:
        return x
    x.b.add("QUANTIZE", [x], [levels := labelled(x, quantisation)])
    return levels


def standing_for(levels: Tensor, dtype: ir.DataType) -> Tensor:
    tensor = levels.b.tensor(dtype, levels.shape)
    tensor.levels = levels
    return tensor


@op("QuantizeLinear")
def quantise(
    x: Tensor,
    *operands: Tensor | None,
    axis: int = 1,
    output_dtype: int = 0,
    saturate: int = 1,
    node: ir.Node,
    writer: Writer,
) -> Tensor:
    quantisation = quantisation_of(node)
    if quantisation is None or not fits(quantisation) or x.dtype != FLOAT:
        raise Refusal("TFLite quantises float32, to 8 or 16 bits, with one stored scale")
    levels = requantised(x, writer.preferred(quantisation))
    levels.name = node.outputs[0].name or ""
    return standing_for(levels, quantisation.dtype)


@op("DequantizeLinear")
def dequantise(
    x: Tensor, *operands: Tensor | None, axis: int = 1, node: ir.Node, writer: Writer
) -> Tensor:
    if (quantisation := quantisation_of(node)) is None:
        raise Refusal("TFLite needs stored scales in float32")
    if x.stored is not None:
        return _weight(x, quantisation, writer.preferred(quantisation))
    if not fits(quantisation):
        raise Refusal("a computed tensor has one scale in TFLite, and 8 or 16 bits")
    wanted = writer.preferred(quantisation)
    if x.levels is not None and x.levels.quantisation in (quantisation, wanted):
        return standing_for(requantised(x.levels, wanted), FLOAT)
    x.b.add("CAST", [x], [levels := labelled(x, quantisation)])
    return standing_for(requantised(levels, wanted), FLOAT)


def _weight(x: Tensor, own: Quantisation, wanted: Quantisation) -> Tensor:
    """Stored as levels, and known as floats too. A bias's levels are made again for its layer."""
    assert x.stored is not None
    b, shape = x.b, x.stored.shape.numpy()
    if (key := (x, own)) not in b.made:
        real = b.made[key] = b.store(lazy(lambda: own.real(x.constant()), shape, FLOAT), x.name)
        real.value = x.value
        if own.dtype in (INT8, UINT8) or (own.dtype != INT32 and fits(own)):
            shifted = lazy(lambda: x.constant().astype(np.int16) - 128, shape, INT8)
            real.levels = b.store(x.stored if wanted == own else shifted, x.name)
            real.levels.quantisation = wanted
    return b.made[key]
