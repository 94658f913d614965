"""Weights of a few bits, with a scale for each block of them. They are unpacked lazily."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.dims import total_size
from irconv.graph.expr import Expr, Ops
from irconv.graph.metadata import Role
from irconv.graph.read import Array, is_stored, upstream_of
from irconv.graph.tensors import derived

from .table import MICROSOFT, operator, plus

UINT4, UINT8 = ir.DataType.UINT4, ir.DataType.UINT8
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3], np.float32) / 12
_NF4 = """
    -1 -0.6961928009986877 -0.5250730514526367 -0.39491748809814453 -0.28444138169288635
    -0.18477343022823334 -0.09105003625154495 0 0.07958029955625534 0.16093020141124725
    0.24611230194568634 0.33791524171829224 0.44070982933044434 0.5626170039176941
    0.7229568362236023 1
"""
_CODES = np.concatenate([_FP4, -_FP4]), np.array(_NF4.split(), np.float32)
"""What bitsandbytes' 16 codes stand for, by `quant_type`."""


def _stored(x: Expr, count: int) -> ir.Value:
    """A tensor of so many elements. A tied embedding is the last layer's weight, reshaped."""
    value = upstream_of(x.value, "Reshape", "Identity")
    if not is_stored(value):
        raise UnsupportedError(f"{x.value.name} is computed, and must be stored")
    if total_size([value]) != count:
        raise UnsupportedError(f"{x.value.name} has the shape {list(x.dims)}, which does not fit")
    return value


def _rearranged(
    x: Expr, count: int, compute: Callable[[Array], Array], shape: Sequence[int], dtype: ir.DataType
) -> Expr:
    tensor = derived(compute, _stored(x, count), shape=shape, dtype=dtype)
    return x.op(x.op.builder.stored(f"{x.value.name}_unpacked", tensor, Role.CONSTANT))


def _unpack(packed: Array, bits: int) -> Array:
    """Along the last axis, with the low bits first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    levels: Array = (packed[..., None] >> shifts) & (2**bits - 1)
    return levels.reshape(*packed.shape[:-1], -1)


def _level_type(bits: int) -> ir.DataType:
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"bits={bits} is not supported")
    return UINT8 if bits == 8 else UINT4


def _middle(scales: Expr, bits: int) -> Expr:
    """The zero points where none are given."""
    shape = [scales.fixed_size(axis) for axis in range(scales.rank)]
    return scales.op.const(np.full(shape, 2 ** (bits - 1), np.uint8), _level_type(bits))


@operator(MICROSOFT, "MatMulNBits", accuracy_level=None, weight_prepacked=0)
def matmul_n_bits(
    op: Ops,
    a: Expr,
    b: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    groups: Expr | None = None,
    bias: Expr | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
) -> Expr:
    """`accuracy_level` allows a runtime to round `a`, and does not ask it to."""
    if groups is not None:
        raise UnsupportedError("g_idx is not supported")
    count, dtype = -(-K // block_size), _level_type(bits)

    def matrix(x: Expr, rows: int, stored_rows: int, bits: int, dtype: ir.DataType) -> Expr:
        def compute(stored: Array) -> Array:
            columns = stored.reshape(N, -1)
            return (_unpack(columns, bits) if bits < 8 else columns)[:, :rows].T

        return _rearranged(x, N * -(-stored_rows * bits // 8), compute, (rows, N), dtype)

    levels = matrix(b, K, count * block_size, bits, dtype)
    scales = matrix(scales, count, count, 8, scales.dtype)
    if zeros is None or zeros.dtype == UINT8:
        zeros = _middle(scales, bits) if zeros is None else matrix(zeros, count, count, bits, dtype)
        weight = op.DequantizeLinear(levels, scales, zeros, axis=0, block_size=block_size)
    else:  # zero points between the levels
        offsets = matrix(zeros, count, count, 8, zeros.dtype) * scales
        weight = op.DequantizeLinear(levels, scales, axis=0, block_size=block_size)
        weight -= offsets.take(op.arange(K) // block_size)
    return plus(a @ weight, bias)


@operator(MICROSOFT, "GatherBlockQuantized")
def gather_blocks(
    op: Ops,
    table: Expr,
    indices: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Expr:
    def unpacked(x: Expr, width: int) -> Expr:
        rows = [table.fixed_size(axis) for axis in range(table.rank - 1)]
        count = math.prod(rows) * -(-width * bits // 8)

        def compute(packed: Array) -> Array:
            return _unpack(packed.reshape(*rows, -1), bits)[..., :width]

        return _rearranged(x, count, compute, [*rows, width], _level_type(bits))

    if table.dtype == UINT8:
        zeros = _middle(scales, bits) if zeros is None else unpacked(zeros, scales.fixed_size(-1))
        table = unpacked(table, table.fixed_size(-1) * 8 // bits)
    real = op.DequantizeLinear(table, scales, zeros, axis=quantize_axis, block_size=block_size)
    return real.take(indices, gather_axis)


@operator(MICROSOFT, "MatMulBnb4", training_mode=None, transB=1)
def matmul_bnb4(
    op: Ops, a: Expr, b: Expr, peaks: Expr, *, K: int, N: int, block_size: int, quant_type: int
) -> Expr:
    """Its codes are not evenly spaced, so the weight is stored in floats."""
    codes = _CODES[quant_type]
    sources = _stored(b, -(-K * N // 2)), _stored(peaks, -(-K * N // block_size))

    def compute(packed: Array, scales: Array) -> Array:
        indices = _unpack(packed.reshape(-1, 1), 4)[:, ::-1].reshape(-1)[: K * N]
        weight: Array = codes[indices] * scales.reshape(-1)[np.arange(K * N) // block_size]
        return weight.reshape(N, K).T

    tensor = derived(compute, *sources, shape=(K, N), dtype=a.dtype)
    return a @ op.builder.stored(f"{b.value.name}_unpacked", tensor, Role.PARAMETER)
