"""Quantised operators, in floats that hold the same integers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.graph.expr import FLOAT, INT32, Expr, Ops, total
from irconv.graph.metadata import Role, role
from irconv.graph.moves import MOVES
from irconv.graph.quantisation import INT8, UINT8, quantisation_of
from irconv.graph.read import Array, required, scalar
from irconv.graph.tensors import derived
from irconv.passes.lowering.rules import CannotLowerError, NodeOps, Outputs, rule

_EXACT = 2**24  # float32 holds every integer up to this
_SPAN = 256  # an 8-bit integer less its zero point is smaller than this
_IS_LEVEL = "lowering.is_level"
_DEQUANTISED = "lowering.dequantised"
_LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "Gather", "Add", "PRelu"})


def _spread(factor: Expr, x: Expr, axis: int, block_size: int) -> Expr:
    """A scale or zero point, arranged to broadcast against `x`."""
    if block_size:
        return factor.take(x.op.arange(x.shape[axis]) // block_size, axis)
    if factor.dims == (1,):
        return factor.reshape()
    return factor.along(axis, x.rank) if factor.rank else factor


def _levels(x: Expr) -> Expr:
    """As floats. What was cast from floats a moment ago is not cast back."""
    cast = x.value.producer() if x.value.meta.get(_IS_LEVEL) else None
    return x.cast(FLOAT) if cast is None else x.op(required(cast))


def _saturated(real: Expr, zero: Expr | None, dtype: ir.DataType) -> Expr:
    rounded = real.op.Round(real).cast(FLOAT)
    if zero is not None and not _is_zero(zero):
        rounded = rounded + _levels(zero)
    y = real.op.Clip(rounded, dtype.min, dtype.max).cast(dtype)
    y.value.meta[_IS_LEVEL] = True
    return y


def _centred(x: Expr, zero: Expr | None) -> Expr:
    return _levels(x) if zero is None or _is_zero(zero) else _levels(x) - _levels(zero)


def _is_zero(x: Expr) -> bool:
    return x.known is not None and not x.known.astype(np.float32).any()


@rule("QuantizeLinear")
def quantise(
    op: Ops,
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
    saturate: int,
    precision: int = 0,
) -> Expr:
    dtype = ir.DataType(output_dtype or ir.DataType.UINT8) if zero is None else zero.dtype
    exactness = ir.DataType(precision or FLOAT)
    real = x.cast(exactness) / _spread(scale, x, axis, block_size).cast(exactness)
    zero = None if zero is None else _spread(_levels(zero), x, axis, block_size)
    if dtype.is_integer():
        return _saturated(real, zero, dtype)
    real = real if zero is None or _is_zero(zero) else real.cast(FLOAT) + zero
    return op(op.builder.Cast(real, to=dtype, saturate=saturate))


@rule("DequantizeLinear")
def dequantise_weight(
    op: NodeOps,
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int = 0,
) -> Expr | None:
    """A stored tensor comes out in floats: as a parameter, if a layer reads it.

    One of 8 bits is then rounded in every run, so that training keeps to its scales.
    """
    sources = [source for source in (x, scale, zero) if source is not None]
    if not all(source.is_constant for source in sources):
        return None
    dtype = ir.DataType(output_dtype or scale.dtype)

    def spread(factor: Array, shape: tuple[int, ...]) -> Array:
        if block_size:
            return factor.astype(np.float32).take(np.arange(shape[axis]) // block_size, axis)
        trailing = len(shape) - 1 - axis % len(shape) if factor.size > 1 else 0
        return factor.astype(np.float32).reshape((-1, *[1] * trailing) if factor.size > 1 else ())

    def compute(levels: Array, step: Array, offset: Array | None = None) -> Array:
        centre = 0 if offset is None else spread(offset, levels.shape)
        return np.asarray((levels.astype(np.float32) - centre) * spread(step, levels.shape))

    # Two nodes that dequantise one weight in the same way still share it afterwards.
    results = x.value.meta.setdefault(_DEQUANTISED, {})
    key = (*(source.value for source in sources), axis, block_size, dtype)
    if key not in results or not results[key].is_initializer():
        is_weight = x.rank > 0 and scalar(scale.value) != 1 and _feeds_layer(op.node.outputs[0])
        results[key] = op.builder.stored(
            _give_up_name(x),
            derived(compute, *(source.value for source in sources), dtype=dtype),
            Role.PARAMETER if is_weight else Role.CONSTANT,
        )
    real, is_8_bits = op(results[key]), x.dtype in (INT8, UINT8)
    if role(real.value) != Role.PARAMETER or not is_8_bits or not quantisation_of(op.node):
        return real
    zero = op.full(scale.shape, 0, x.dtype) if zero is None else zero
    return op.DequantizeLinear(
        op.QuantizeLinear(real, scale, zero, axis=axis), scale, zero, axis=axis
    )


def _give_up_name(levels: Expr) -> str:
    """Free the name that a weight had before it was quantised, and return it."""
    value = levels.value
    name = (value.name or "weight").removesuffix("_quantized")
    if value.name == name:
        value.const_value = derived(np.asarray, value)  # else the source's tensor is renamed too
        value.name = levels.op.builder.free_name(f"{name}_quantized")
    return name


def _feeds_layer(value: ir.Value) -> bool:
    return any(
        any(map(_feeds_layer, node.outputs))
        if node.op_type in MOVES
        else node.op_type in _LAYERS or node.op_type.endswith("Normalization") or bool(node.domain)
        for node in value.consumers()
    )


@rule("DequantizeLinear")
def dequantise(
    op: Ops,
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int = 0,
) -> Expr:
    zero = None if zero is None else _spread(_levels(zero), x, axis, block_size)
    y = _centred(x, zero) * _spread(scale, x, axis, block_size).cast(FLOAT)
    return y.cast(ir.DataType(output_dtype or scale.dtype))


@rule("DynamicQuantizeLinear")
def quantise_dynamically(op: Ops, x: Expr) -> Outputs:
    low = op.Min(op.ReduceMin(x, keepdims=0), 0)
    high = op.Max(op.ReduceMax(x, keepdims=0), 0)
    scale = op.Where(high > low, (high - low) / 255, 1)
    zero = _saturated(-low / scale, None, ir.DataType.UINT8)
    return [op.QuantizeLinear(x, scale, zero), scale, zero]


def _exact_sums(linear: Callable[[Expr], Expr], x: Expr, terms: int) -> Expr:
    """`linear(x)` as int32, where it adds up `terms` products of centred 8-bit integers.

    Frameworks have no integer convolution, and float32 drops the last bits of a long sum. So `x`
    is taken apart into digits that are small enough for every sum to be exact.
    """
    op = x.op
    base = 2 ** int(math.log2(max(_EXACT // (_SPAN * max(terms, 1)), 1)))
    if base < 2:
        raise CannotLowerError
    sums, weight = [], 1
    while weight * base < _SPAN:
        higher = op.Floor(x / base)
        sums.append(op.Round(linear(x - higher * base)).cast(INT32) * weight)
        x, weight = higher, weight * base
    return total([*sums, op.Round(linear(x)).cast(INT32) * weight])


def _centred_weight(w: Expr, zero: Expr | None) -> Expr:
    """A stored one stays in bytes, for a target that can hold it so."""
    if w.is_constant and (zero is None or (zero.is_constant and zero.dims in ((), (1,)))):
        return w.op.DequantizeLinear(
            w, w.op.const(1, FLOAT), None if zero is None else zero.reshape()
        )
    if zero is None or not (w.is_constant and zero.is_constant):
        return _centred(w, zero)
    tensor = derived(lambda a, b: a.astype(np.float32) - b, w.value, zero.value, dtype=FLOAT)
    return w.op(w.op.builder.stored(w.value.name or "weight", tensor, Role.CONSTANT))


@rule("ConvInteger")
def conv_integer(
    op: Ops, x: Expr, w: Expr, x_zero: Expr | None = None, w_zero: Expr | None = None, **window: Any
) -> Expr:
    kernel = _centred_weight(w, None if w_zero is None else _spread(w_zero, w, 0, 0))
    terms = math.prod(w.fixed_size(axis) for axis in range(1, w.rank))
    return _exact_sums(lambda part: op.Conv(part, kernel, **window), _centred(x, x_zero), terms)


def _per_row(factor: Expr) -> Expr:
    return factor.unsqueeze(1) if factor.rank == 1 and factor.dims != (1,) else factor


@rule("MatMulInteger")
def matmul_integer(
    op: Ops, a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None
) -> Expr:
    left = _centred(a, None if a_zero is None else _per_row(a_zero))
    right = _centred_weight(b, b_zero)
    terms = next((n for n in (b.dims[-min(b.rank, 2)], a.dims[-1]) if isinstance(n, int)), None)
    if terms is None or 2 * _SPAN * terms > _EXACT:
        return left.cast(INT32) @ right.cast(INT32)
    return _exact_sums(lambda part: part @ right, left, terms)


@rule("QLinearConv")
def qlinear_conv(
    op: Ops,
    x: Expr,
    x_scale: Expr,
    x_zero: Expr,
    w: Expr,
    w_scale: Expr,
    w_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
    bias: Expr | None = None,
    **window: Any,
) -> Expr:
    sums = conv_integer(op, x, w, x_zero, w_zero, **window)
    sums = sums if bias is None else sums + bias.along(1, x.rank)
    gain = x_scale * _spread(w_scale, x, 1, 0) / y_scale
    return _saturated(sums.cast(FLOAT) * gain, y_zero, y_zero.dtype)


@rule("QLinearMatMul")
def qlinear_matmul(
    op: Ops,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
) -> Expr | None:
    if not all(x.dtype.is_integer() for x in (a, b, y_zero)):
        return None
    gain = _per_row(a_scale).cast(FLOAT) * b_scale.cast(FLOAT) / _per_row(y_scale).cast(FLOAT)
    sums = matmul_integer(op, a, b, a_zero, b_zero)
    return _saturated(sums.cast(FLOAT) * gain, _per_row(y_zero), y_zero.dtype)
