"""Functions that work along an axis."""

from __future__ import annotations

import numpy as np

from irconv.graph.formulas import sign_bit
from irconv.graph.read import producer

from ..arguments import Ints
from ..builder import LayerBuilder, Type, Value, axis_of, data_type, is_float, listed, rank_of
from ..table import op

_OPERATORS = {"Sum": "Sum", "Prod": "Prod", "Mean": "Mean", "Logsumexp": "LogSumExp"}
_OPERATORS |= {"Max": "Max", "Amax": "Max", "Min": "Min", "Amin": "Min", "Any": "Max", "All": "Min"}
_SHORT = (Type.BOOL, Type.INT8, Type.UINT8, Type.INT16, Type.UINT16)


def _reduce(b: LayerBuilder, name: str, x: Value, axis: Ints | None, keepdims: bool) -> Value:
    axes = None if axis is None else listed(axis)
    if axes == []:
        return x
    return b.node(f"Reduce{name}", x, axes, keepdims=int(keepdims)).outputs[0]


def _countable(b: LayerBuilder, x: Value) -> Value:
    """Keras adds up booleans and short integers in 32 bits."""
    return b.Cast(x, to=Type.INT32) if x.dtype in _SHORT else x


@op(" ".join(_OPERATORS))
def reduction(
    b: LayerBuilder,
    x: Value,
    axis: Ints | None = None,
    keepdims: bool = False,
    *,
    initial: float | None = None,
    dtype: str | None = None,
    kind: str,
) -> Value:
    name = _OPERATORS[kind]
    x = b.tensor(x, data_type(dtype)) if dtype else x
    if kind in ("Any", "All") or (x.dtype == Type.BOOL and name in ("Max", "Min")):
        flags = b.Cast(b.tensor(x, Type.BOOL), to=Type.INT32)
        return b.Cast(_reduce(b, name, flags, axis, keepdims), to=Type.BOOL)
    if b.is_tensorflow and x.dtype and x.dtype.is_integer():  # it keeps their type
        return b.tensor(_reduce(b, name, _countable(b, x), axis, keepdims), x.dtype)
    if name in ("Mean", "LogSumExp"):
        x = b.floats(x)
    y = _reduce(b, name, _countable(b, x) if name in ("Sum", "Prod") else x, axis, keepdims)
    return y if initial is None else b.node(name, y, initial).outputs[0]


@op("Var Std")
def variance(
    b: LayerBuilder, x: Value, axis: Ints | None = None, keepdims: bool = False, *, kind: str
) -> Value:
    y = moments(b, b.floats(x), axis, keepdims=keepdims)[1]
    return b.Sqrt(y) if kind == "Std" else y


@op("Moments", ignores="synchronized")
def moments(b: LayerBuilder, x: Value, axes: Ints | None, *, keepdims: bool = False) -> list[Value]:
    centred = b.Sub(x, _reduce(b, "Mean", x, axes, True))
    return [_reduce(b, "Mean", each, axes, keepdims) for each in (x, b.Mul(centred, centred))]


@op("Argmax Argmin")
def extreme_index(
    b: LayerBuilder,
    x: Value,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    output_type: str = "int32",
    kind: str,
) -> Value:
    op_type = "ArgMax" if kind == "Argmax" else "ArgMin"
    source = _countable(b, b.Reshape(x, [-1]) if axis is None else x)
    if is_float(x) and not b.is_tensorflow and not producer(x, "Softmax", "Sigmoid"):
        source = _with_ordered_zeros(b, source)
    y = b.node(op_type, source, axis=axis or 0, keepdims=int(keepdims)).outputs[0]
    y = b.Reshape(y, [1] * rank_of(x)) if axis is None and keepdims else y
    return b.tensor(y, data_type(output_type))


def _with_ordered_zeros(b: LayerBuilder, x: Value) -> Value:
    """Keras's argmax and argmin take -0.0 to be less than 0.0."""
    x = x if x.dtype == Type.DOUBLE else b.tensor(x, Type.FLOAT)
    tiny = np.finfo(np.float64 if x.dtype == Type.DOUBLE else np.float32).tiny
    return b.Where(b.And(b.Equal(x, 0), sign_bit(b, x)), -float(tiny), x)


@op("Cumsum")
def cumsum(b: LayerBuilder, x: Value, axis: int | None = None, dtype: str | None = None) -> Value:
    x = b.tensor(x, data_type(dtype)) if dtype else x
    x = b.Cast(x, to=Type.INT32) if x.dtype == Type.BOOL else x
    return b.CumSum(b.Reshape(x, [-1]) if axis is None else x, axis or 0)


@op("TopK", ignores="sorted is_stable")
def top_k(b: LayerBuilder, x: Value, k: Value | int = 1) -> list[Value]:
    values, indices = b.node("TopK", x, b.tensor([k], Type.INT64), outputs=2).outputs
    return [values, b.Cast(indices, to=Type.INT32)]


@op("Sort Argsort")
def sort(b: LayerBuilder, x: Value, *, axis: int | None = -1, kind: str) -> Value:
    x, axis = (b.Reshape(x, [-1]), 0) if axis is None else (x, axis)
    count = b.op.vector([b.op(x).shape[axis_of(x, axis)]])
    values, indices = b.node("TopK", x, count, outputs=2, axis=axis, largest=0).outputs
    return values if kind == "Sort" else b.Cast(indices, to=Type.INT32)
