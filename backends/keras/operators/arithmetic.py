"""Elementwise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from irconv.codegen.expr import Expr, binary
from irconv.codegen.operands import Refusal, Tensor
from irconv.codegen.statements import combine, let
from irconv.graph.metadata import Role

from ..words import KerasLayer, cast, helpers, op, ops, type_name

if TYPE_CHECKING:
    from ..writer import KerasWriter


_UNARY = {name: name.lower() for name in ("Abs", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor")}
_UNARY |= {name: name.lower() for name in ("IsNaN", "Log", "Reciprocal", "Round", "Sin")}
_UNARY |= {name: name.lower() for name in ("Sinh", "Sqrt", "Tan")}
_UNARY |= {f"A{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")}
_UNARY |= {"Neg": "negative", "Not": "logical_not", "BitwiseNot": "bitwise_not"}
_COMPARISONS = {
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
}
_LOGIC = {name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor")}
_LOGIC |= {f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")}
_INFIX = {
    "Add": ("+", "add"),
    "Sub": ("-", "subtract"),
    "Mul": ("*", "multiply"),
    "Div": ("/", "divide"),
}


def as_number(x: Tensor, other: Tensor, *, any_float: bool = False) -> Any:
    """A one-element constant as a Python number, if the result keeps its rank and type.

    Outside `+ - * /`, Keras may take a number for a float32 or an int32.
    """
    if x.role != Role.CONSTANT or other.role == Role.CONSTANT or x.rank > other.least_rank:
        return x
    if (number := x.number()) is None:
        return x
    if x.is_float:
        return number if any_float or x.data_type == ir.DataType.FLOAT else x
    is_wide = x.data_type in (ir.DataType.INT32, ir.DataType.INT64)
    return number if is_wide and abs(int(number)) < 2**31 else x


@op(*_UNARY)
def unary(x: Tensor, *, node: ir.Node) -> Expr:
    result: Expr = getattr(ops, _UNARY[node.op_type])(x)
    return result


@op("Sign")
def sign(x: Tensor) -> Expr:
    return ops.sign(x) if x.data_type.is_signed() else ops.minimum(x, 1)


@op(*_COMPARISONS)
def compare(a: Tensor, b: Tensor, *, node: ir.Node) -> Expr:
    result: Expr = getattr(ops, _COMPARISONS[node.op_type])(a, as_number(b, a))
    return result


@op(*_LOGIC)
def logic(a: Tensor, b: Tensor, *, node: ir.Node) -> Expr:
    result: Expr = getattr(ops, _LOGIC[node.op_type])(a, b)
    return result


@op(*_INFIX)
def infix(a: Tensor, b: Tensor, *, node: ir.Node, writer: KerasWriter) -> Expr:
    symbol, function = _INFIX[node.op_type]
    if symbol == "/" and not a.is_float:
        return divide_integers(a, b, a.data_type)
    if symbol != "/" and _is_merge_layer([a, b], node, writer):
        return KerasLayer(function.title())([a, b])
    left, right = as_number(a, b, any_float=True), as_number(b, a, any_float=True)
    if left is a and a.role == Role.CONSTANT:  # a literal array takes no symbolic tensor
        result: Expr = getattr(ops, function)(a, right)
        return result
    return binary(left, symbol, right)


def divide_integers(a: Expr, b: Expr, dtype: ir.DataType) -> Expr:
    return helpers.divide_towards_zero(a, b) if dtype.is_signed() else ops.floor_divide(a, b)


def _is_merge_layer(inputs: Sequence[Tensor], node: ir.Node, writer: KerasWriter) -> bool:
    """A layer stands in for an operator where it keeps a name from the source."""
    first = inputs[0]
    is_alike = all(x.role is None and x.least_rank > 1 and x.dims == first.dims for x in inputs)
    return writer.is_functional and bool(writer.name_of(node)) and is_alike


@op("Sum", "Mean")
def total(*inputs: Tensor, node: ir.Node, writer: KerasWriter) -> Expr:
    if _is_merge_layer(inputs, node, writer):
        return KerasLayer("Add" if node.op_type == "Sum" else "Average")(list(inputs))
    result = combine(ops.add, inputs[0], inputs[1:])
    return result if node.op_type == "Sum" else result / len(inputs)


@op("Max", "Min")
def extreme(first: Tensor, *rest: Tensor, node: ir.Node, writer: KerasWriter) -> Expr:
    name = f"{node.op_type}imum"
    if first.is_float and _is_merge_layer([first, *rest], node, writer):
        return KerasLayer(name)([first, *rest])
    others = [as_number(x, first) for x in rest]
    return combine(getattr(ops, name.lower()), first, others)


@op("Pow")
def power(x: Tensor, exponent: Tensor) -> Expr:
    number = exponent.number() if exponent.role and exponent.rank <= x.least_rank else None
    if number == 2:
        return ops.square(x) if x.is_float else x * x
    if x.is_float:
        is_plain = number is not None and x.data_type == ir.DataType.FLOAT
        given = number if is_plain else cast(exponent, exponent.data_type, x.data_type)
        return ops.power(x, given)
    if exponent.role and not exponent.is_float and exponent.constant().min(initial=0) >= 0:
        return ops.power(x, cast(exponent, exponent.data_type, x.data_type))
    wide = ops.power(ops.cast(x, "float64"), ops.cast(exponent, "float64"))
    return ops.cast(wide, type_name(x.data_type))


@op("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Expr:
    return (ops.fmod if fmod and a.data_type.is_signed() else ops.mod)(a, b)


@op("BitShift")
def bit_shift(x: Tensor, bits: Tensor, *, direction: str) -> Expr:
    """A shift by the whole width or more, or by less than nothing, moves every bit out."""
    shift, width = ops.left_shift if direction == "LEFT" else ops.right_shift, x.data_type.bitwidth
    if bits.role and np.isin(bits.constant(), range(width)).all():
        return shift(x, bits)
    counted = ops.cast(bits, "int64")
    is_within = ops.logical_and(ops.greater_equal(counted, 0), ops.less(counted, width))
    keeps_sign = direction == "RIGHT" and x.data_type.is_signed()
    emptied = shift(x, ops.full_like(bits, width - 1)) if keeps_sign else ops.zeros_like(x)
    return ops.where(let(is_within, "is_within"), shift(x, bits), emptied)


@op("BitCast")
def bit_cast(x: Tensor, *, to: int, out: Tensor) -> Expr:
    if not x.rank or ir.DataType.BOOL in (x.data_type, out.data_type):
        raise Refusal("Keras reinterprets neither scalars nor bools")
    return ops.view(x, type_name(out.data_type))


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    if detect_negative and detect_positive:
        return ops.isinf(x)
    if detect_negative or detect_positive:
        return ops.isneginf(x) if detect_negative else ops.isposinf(x)
    return ops.zeros_like(x, "bool")


@op("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Expr:
    return ops.where(condition, as_number(a, b), as_number(b, a))


@op("Cast")
def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up", out: Tensor) -> Expr:
    """`saturate` and `round_mode` concern only 8-bit floats, which Keras is not given."""
    return cast(x, x.data_type, out.data_type)


@op("Identity")
def identity(x: Tensor) -> Expr:
    return x
