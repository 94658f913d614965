"""Python's arithmetic on dynamic sizes, such as `int(height * 0.7)`.

Python computes in float64, and the exporter in float32, which may end on the next integer. Tensors
go on reading the float32 result. Rounding reads a float64 twin, which is removed if nothing does.
"""

from __future__ import annotations

import math
import operator

import onnx_ir as ir
import torch

from irconv.errors import UnsupportedError
from irconv.graph.build import Builder

from .table import Operand, cast, is_float, translates

_TWIN = "irconv_float64"


def _has_float(*operands: object) -> bool:
    return any(is_float(x) if isinstance(x, ir.Value) else isinstance(x, float) for x in operands)


def _wide(b: Builder, x: Operand) -> ir.Value:
    return cast(b, x.meta.get(_TWIN, x) if isinstance(x, ir.Value) else x, ir.DataType.DOUBLE)


def _in_both_types(b: Builder, op_type: str, *operands: Operand) -> ir.Value:
    [result] = b.node(op_type, *(cast(b, x, ir.DataType.FLOAT) for x in operands)).outputs
    [result.meta[_TWIN]] = b.node(op_type, *(_wide(b, x) for x in operands)).outputs
    return result


@translates(operator.add, when=_has_float)
def add_numbers(b: Builder, x: Operand, y: Operand) -> ir.Value:
    return _in_both_types(b, "Add", x, y)


@translates(operator.sub, when=_has_float)
def subtract_numbers(b: Builder, x: Operand, y: Operand) -> ir.Value:
    return _in_both_types(b, "Sub", x, y)


@translates(operator.mul, when=_has_float)
def multiply_numbers(b: Builder, x: Operand, y: Operand) -> ir.Value:
    return _in_both_types(b, "Mul", x, y)


@translates(operator.truediv)
def divide_numbers(b: Builder, x: Operand, y: Operand) -> ir.Value:
    return _in_both_types(b, "Div", x, y)


@translates(operator.pow, when=_has_float)
def power_of_number(b: Builder, x: Operand, y: Operand) -> ir.Value:
    return _in_both_types(b, "Pow", x, y)


@translates(math.trunc, torch.sym_int)
def truncate_number(b: Builder, x: Operand) -> ir.Value:
    return b.Cast(_wide(b, x), to=ir.DataType.INT64)


@translates(math.floor)
def floor_number(b: Builder, x: Operand) -> ir.Value:
    return b.Cast(b.Floor(_wide(b, x)), to=ir.DataType.INT64)


@translates(math.ceil)
def ceil_number(b: Builder, x: Operand) -> ir.Value:
    return b.Cast(b.Ceil(_wide(b, x)), to=ir.DataType.INT64)


@translates(round)
def round_number(b: Builder, x: Operand, digits: int | None = None) -> ir.Value:
    if digits is not None:
        raise UnsupportedError("it rounds a size to a number of digits")
    return b.Cast(b.Round(_wide(b, x)), to=ir.DataType.INT64)
