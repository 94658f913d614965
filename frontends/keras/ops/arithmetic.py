"""Elementwise functions, and products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from irconv.graph import formulas
from irconv.graph.training import marked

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


def _divide(b: LayerBuilder, x: Value, y: Value) -> Value:
    if b.is_tensorflow and x.dtype in (Type.INT32, Type.INT64):
        x, y = b.tensor(x, Type.DOUBLE), b.tensor(y, Type.DOUBLE)
    return b.Div(b.floats(x), b.floats(y))


def _floor_divide(b: LayerBuilder, x: Value, y: Value) -> Value:
    if is_float(x) and b.is_tensorflow:
        return b.Floor(b.Div(x, y))
    return formulas.floor_divide(b, x, y)


def _divide_no_nan(b: LayerBuilder, x: Value, y: Value) -> Value:
    x, y = b.floats(x), b.floats(y)
    is_zero = b.Equal(y, 0)
    return b.Where(is_zero, 0, b.Div(x, b.Where(is_zero, 1, y)))  # so that gradients stay finite


def _bitwise(name: str) -> Callable[..., Value]:
    return lambda b, *xs: _standard(name if xs[0].dtype == Type.BOOL else f"Bitwise{name}")(b, *xs)


_OF_FLOATS: dict[str, Unary] = {
    **_named("Ceil Cos Cosh Erf Exp Floor Log Reciprocal Sin Sinh Sqrt Tan Tanh"),
    **_named("", Arccos="Acos", Arccosh="Acosh", Arcsin="Asin", Arcsinh="Asinh", Arctan="Atan"),
    **_named("", Arctanh="Atanh", Isnan="IsNaN", Isinf="IsInf"),
    "Erfc": formulas.erfc,
    "Exp2": lambda b, x: b.Pow(b.constant(2, x.dtype), x),
    "Expm1": formulas.expm1,
    "Isfinite": lambda b, x: b.Not(b.Or(b.IsNaN(x), b.IsInf(x))),
    "Isneginf": lambda b, x: b.IsInf(x, detect_positive=0),
    "Isposinf": lambda b, x: b.IsInf(x, detect_negative=0),
    "Log10": lambda b, x: b.Div(b.Log(x), math.log(10)),
    "Log1p": formulas.log1p,
    "Log2": lambda b, x: b.Div(b.Log(x), math.log(2)),
    "Rsqrt": lambda b, x: b.Reciprocal(b.Sqrt(x)),
}
_UNARY: dict[str, Unary] = {
    **_named("Abs Sign", Absolute="Abs", Negative="Neg", Copy="Identity"),
    "StopGradient": lambda b, x: marked(b.Identity(x), stops_gradient=True),
    "BitwiseInvert": _bitwise("Not"),
    "BitwiseNot": _bitwise("Not"),
    "LogicalNot": lambda b, x: b.Not(b.tensor(x, Type.BOOL)),
    "Square": lambda b, x: b.Mul(x, x),
    "Trunc": formulas.trunc,
}
_BINARY: dict[str, Binary] = {
    **_named("Add Equal Greater Less", Subtract="Sub", Multiply="Mul", Power="Pow"),
    **_named("", Maximum="Max", Minimum="Min", Matmul="MatMul"),
    **_named("", GreaterEqual="GreaterOrEqual", LessEqual="LessOrEqual"),
    **{f"Bitwise{name}": _bitwise(name) for name in ("And", "Or", "Xor")},
    "Arctan2": lambda b, y, x: formulas.atan2(b, b.floats(y), b.floats(x)),
    "Divide": _divide,
    "DivideNoNan": _divide_no_nan,
    "FloorDivide": _floor_divide,
    "Fmod": formulas.truncated_remainder,
    "Logaddexp": lambda b, x, y: formulas.logaddexp(b, b.floats(x), b.floats(y)),
    "LogicalAnd": lambda b, x, y: b.And(b.tensor(x, Type.BOOL), b.tensor(y, Type.BOOL)),
    "LogicalOr": lambda b, x, y: b.Or(b.tensor(x, Type.BOOL), b.tensor(y, Type.BOOL)),
    "LogicalXor": lambda b, x, y: b.Xor(b.tensor(x, Type.BOOL), b.tensor(y, Type.BOOL)),
    "Mod": formulas.remainder,
    "NotEqual": lambda b, x, y: b.Not(b.Equal(x, y)),
    "TrueDivide": _divide,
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
    if all(isinstance(bound, int | float) for bound in (x_min, x_max)) and x_min <= x_max:
        return b.Clip(x, low, high)
    return b.Max(b.Min(x, high), low)  # where the bounds cross, TensorFlow takes the lower one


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
