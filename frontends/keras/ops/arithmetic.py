"""Elementwise functions, and products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..builder import LayerBuilder, Type, Value, data_type, is_float, rank_of
from ..table import UnknownError, op

Unary = Callable[[LayerBuilder, Value], Value]
Binary = Callable[[LayerBuilder, Value, Value], Value]

_MAX_DECIMALS = 38


def _standard(op_type: str) -> Callable[..., Value]:
    return lambda b, *operands: b.node(op_type, *operands).outputs[0]


def _named(names: str, **renamed: str) -> dict[str, Callable[..., Value]]:
    same = {name: name for name in names.split()}
    return {name: _standard(op_type) for name, op_type in (same | renamed).items()}


def _truncated_remainder(b: LayerBuilder, x: Value, y: Value) -> Value:
    if is_float(x):
        return b.Mod(x, y, fmod=1)
    return b.Sub(x, b.Mul(b.Div(x, y), y))


def _remainder(b: LayerBuilder, x: Value, y: Value) -> Value:
    """With the sign of the divisor."""
    if not is_float(x):
        return b.Mod(x, y)
    rest = b.Mod(x, y, fmod=1)
    return b.Where(b.Less(b.Mul(b.Sign(rest), b.Sign(y)), 0), b.Add(rest, y), rest)


def _floor_divide(b: LayerBuilder, x: Value, y: Value) -> Value:
    return b.Floor(b.Div(x, y)) if is_float(x) else b.Div(b.Sub(x, b.Mod(x, y)), y)


def _bitwise(name: str) -> Callable[..., Value]:
    return lambda b, *xs: _standard(name if xs[0].dtype == Type.BOOL else f"Bitwise{name}")(b, *xs)


_OF_FLOATS: dict[str, Unary] = {
    **_named("Ceil Cos Cosh Erf Exp Floor Log Reciprocal Sin Sinh Sqrt Tan Tanh"),
    **_named("", Arccos="Acos", Arccosh="Acosh", Arcsin="Asin", Arcsinh="Asinh", Arctan="Atan"),
    **_named("", Arctanh="Atanh", Isnan="IsNaN", Isinf="IsInf"),
    "Erfc": lambda b, x: b.Sub(1, b.Erf(x)),
    "Exp2": lambda b, x: b.Exp(b.Mul(x, math.log(2))),
    "Expm1": lambda b, x: b.Sub(b.Exp(x), 1),
    "Isfinite": lambda b, x: b.Not(b.Or(b.IsNaN(x), b.IsInf(x))),
    "Isneginf": lambda b, x: b.IsInf(x, detect_positive=0),
    "Isposinf": lambda b, x: b.IsInf(x, detect_negative=0),
    "Log10": lambda b, x: b.Div(b.Log(x), math.log(10)),
    "Log1p": lambda b, x: b.Log(b.Add(x, 1)),
    "Log2": lambda b, x: b.Div(b.Log(x), math.log(2)),
    "Rsqrt": lambda b, x: b.Reciprocal(b.Sqrt(x)),
    "Trunc": lambda b, x: b.Mul(b.Sign(x), b.Floor(b.Abs(x))),
}
_UNARY: dict[str, Unary] = {
    **_named("Abs Sign", Absolute="Abs", Negative="Neg", Copy="Identity", StopGradient="Identity"),
    "BitwiseInvert": _bitwise("Not"),
    "BitwiseNot": _bitwise("Not"),
    "LogicalNot": lambda b, x: b.Not(b.cast(x, Type.BOOL)),
    "Square": lambda b, x: b.Mul(x, x),
}
_BINARY: dict[str, Binary] = {
    **_named("Add Equal Greater Less", Subtract="Sub", Multiply="Mul", Power="Pow"),
    **_named("", Maximum="Max", Minimum="Min", Matmul="MatMul"),
    **_named("", GreaterEqual="GreaterOrEqual", LessEqual="LessOrEqual"),
    **{f"Bitwise{name}": _bitwise(name) for name in ("And", "Or", "Xor")},
    "Divide": lambda b, x, y: b.Div(b.floats(x), b.floats(y)),
    "DivideNoNan": lambda b, x, y: b.Where(b.Equal(y, 0), 0, b.Div(x, y)),
    "FloorDivide": _floor_divide,
    "Fmod": _truncated_remainder,
    "LogicalAnd": lambda b, x, y: b.And(b.cast(x, Type.BOOL), b.cast(y, Type.BOOL)),
    "LogicalOr": lambda b, x, y: b.Or(b.cast(x, Type.BOOL), b.cast(y, Type.BOOL)),
    "LogicalXor": lambda b, x, y: b.Xor(b.cast(x, Type.BOOL), b.cast(y, Type.BOOL)),
    "Mod": _remainder,
    "NotEqual": lambda b, x, y: b.Not(b.Equal(x, y)),
    "TrueDivide": lambda b, x, y: b.Div(b.floats(x), b.floats(y)),
}


@op(" ".join(_OF_FLOATS))
def of_floats(b: LayerBuilder, x: Any, *, kind: str) -> Value:
    return _OF_FLOATS[kind](b, b.floats(x))


@op(" ".join(_UNARY))
def unary(b: LayerBuilder, x: Any, *, kind: str) -> Value:
    return _UNARY[kind](b, b.tensor(x))


@op(" ".join(_BINARY))
def binary(b: LayerBuilder, x1: Any, x2: Any, *, kind: str) -> Value:
    return _BINARY[kind](b, *b.promoted(x1, x2))


@op("Round")
def round_to(b: LayerBuilder, x: Value, *, decimals: int = 0) -> Value:
    if not is_float(x) or abs(decimals) > _MAX_DECIMALS:
        raise UnknownError("it rounds integers, or to more decimals than a float has")
    return b.Div(b.Round(b.Mul(x, 10.0**decimals)), 10.0**decimals)


@op("Clip")
def clip(b: LayerBuilder, x: Any, x_min: Any, x_max: Any) -> Value:
    x, low, high = b.promoted(x, x_min, x_max)
    return b.Min(b.Max(x, low), high) if rank_of(low) or rank_of(high) else b.Clip(x, low, high)


@op("Where")
def where(b: LayerBuilder, condition: Any, x1: Any = None, x2: Any = None) -> Value:
    if x1 is None or x2 is None:
        raise UnknownError("it looks for indices")
    flags, (x, y) = b.tensor(condition, Type.BOOL), b.promoted(x1, x2)
    if x.dtype == Type.BOOL:  # which onnxruntime's Where lacks
        return b.Or(b.And(flags, x), b.And(b.Not(flags), y))
    return b.Where(flags, x, y)


@op("Cast ConvertToTensor")
def cast(b: LayerBuilder, x: Any, dtype: str | None = None) -> Value:
    return b.tensor(x, data_type(dtype) if dtype else None)


@op("Einsum")
def einsum(b: LayerBuilder, *operands: Any, subscripts: str) -> Value:
    return b.Einsum(*b.promoted(*operands), equation=subscripts)


@op("Dot")
def dot(b: LayerBuilder, x1: Any, x2: Any) -> Value:
    x, y = b.promoted(x1, x2)
    if not rank_of(x) or not 0 < rank_of(y) < 3:
        raise UnknownError("its second operand is no vector or matrix")
    return b.MatMul(x, y)


@op("Det")
def determinant(b: LayerBuilder, x: Value) -> Value:
    return b.Det(x)
