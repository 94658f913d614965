"""The fake quantisation of quantisation-aware training. tf2onnx does not nudge its ranges."""

from __future__ import annotations

import numpy as np

from irconv.errors import UnsupportedError
from irconv.graph.expr import FLOAT, Expr, Ops
from irconv.graph.read import Array, array

from .table import translates


@translates("FakeQuantWithMinMaxArgs")
def with_attributes(
    op: Ops, x: Expr, *, min: float = -6, max: float = 6, num_bits: int = 8, narrow_range: int = 0
) -> Expr:
    low, high = (np.array(bound, np.float32) for bound in (min, max))
    return _rounded(x, low, high, num_bits, narrow_range)


@translates("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def with_inputs(
    op: Ops, x: Expr, low: Expr, high: Expr, *, num_bits: int = 8, narrow_range: int = 0
) -> Expr:
    lows, highs = array(low.value), array(high.value)
    if lows is None or highs is None:
        raise UnsupportedError("the range of a fake quantisation is computed, as in training")
    return _rounded(x, lows, highs, num_bits, narrow_range)


def _rounded(x: Expr, low: Array, high: Array, bits: int, first: int) -> Expr:
    """The range is moved, so that zero is one of the levels from `first` on."""
    op, last, dtype = x.op, 2**bits - 1, np.dtype(np.uint8 if bits <= 8 else np.uint16)
    if not (low < high).all():
        raise UnsupportedError("the range of a fake quantisation is empty")
    scale = np.asarray((high - low) / np.float32(last - first))
    zero = np.floor((first - low / scale).clip(first, last) + np.float32(0.5))
    if first:
        x = op.Max(x, op.const((first - zero) * scale, FLOAT))
    if bits not in (8, 16):
        x = op.Min(x, op.const((last - zero) * scale, FLOAT))
    factors = [op.builder.constant(each) for each in (scale, np.asarray(zero).astype(dtype))]
    axis = x.rank - 1 if scale.ndim else None
    return op.DequantizeLinear(op.QuantizeLinear(x, *factors, axis=axis), *factors, axis=axis)
