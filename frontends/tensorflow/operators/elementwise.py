"""Arithmetic, comparisons and choices."""

from __future__ import annotations

import math

import numpy as np

from irconv.graph import formulas
from irconv.graph.contents import contents
from irconv.graph.expr import BOOL, INT32, INT64, Expr, Ops, total
from irconv.graph.patterns import match
from irconv.graph.patterns import op as pattern
from irconv.passes.lowering.rules import NodeOps, Rule

from .table import TRANSLATIONS, translates


def _formula(formula: formulas.Formula) -> Rule:
    return lambda op, *operands: op(formula(op.builder, *operands))


log1p = _formula(formulas.log1p)

TRANSLATIONS.update(
    AddN=lambda op, *terms: op.Sum(*terms) if terms[0].dtype.is_floating_point() else total(terms),
    Atan2=_formula(formulas.atan2),
    Expm1=_formula(formulas.expm1),
    FloorMod=_formula(formulas.remainder),
    Inv=lambda op, x: op.Reciprocal(x),
    Log=lambda op, x: op.Log(x),  # tf2onnx rounds float64 to float32
    Log1p=log1p,
    Mod=_formula(formulas.truncated_remainder),
    MulNoNan=lambda op, x, y: op.Where(op.Equal(y, 0), 0, x * y),
    PreventGradient=lambda op, x: op.Identity(x),
    Snapshot=lambda op, x: op.Identity(x),
    Softplus=_formula(formulas.softplus),
    TruncateDiv=_formula(formulas.truncated_divide),
    TruncateMod=_formula(formulas.truncated_remainder),
    Xdivy=lambda op, x, y: op.Where(op.Equal(x, 0), 0, x / y),
    Xlog1py=lambda op, x, y: op.Where(op.Equal(x, 0), 0, x * log1p(op, y)),
    Xlogy=lambda op, x, y: op.Where(op.Equal(x, 0), 0, x * op.Log(y)),
)


@translates("Erfc")
def erfc(op: NodeOps, x: Expr) -> Expr:
    """In a GELU it takes the short form, which is how that is recognised later."""
    negated = pattern.Mul(pattern.Neg("x"), math.sqrt(0.5))
    source, readers = x.value.producer(), op.node.outputs[0].consumers()
    if source and (found := match(source, negated)) and len(readers) == 1:
        halved = match(readers[0], pattern.Mul(pattern.Mul(0.5, "x"), "erfc"))
        if halved and halved["x"] is found["x"]:
            return 1 - op.Erf(x)
    return op(formulas.erfc(op.builder, x))


@translates("Greater", "Less")
def compare(op: NodeOps, x: Expr, y: Expr) -> Expr:
    """tf2onnx compares integers as float32. It also widens a loop's counter, but not its limit."""
    if x.dtype != y.dtype:
        x, y = x.cast(INT64), y.cast(INT64)
    return x > y if op.node.op_type == "Greater" else x < y


@translates("FloorDiv")
def floor_divide(op: NodeOps, x: Expr, y: Expr) -> Expr:
    """TensorFlow rounds the quotient to its type before it takes the floor."""
    if x.dtype.is_floating_point():
        return op.Floor(x / y)
    if are_sizes(x) and are_sizes(y):  # shape inference can follow a plain Div
        return op.Div(x, y)
    return op(formulas.floor_divide(op.builder, x, y))


def are_sizes(x: Expr) -> bool:
    elements = contents(x.value) or [None]
    return all(n >= 0 if isinstance(n, int) else n is not None for n in elements)


@translates("LeftShift", "RightShift")
def shift(op: NodeOps, x: Expr, count: Expr) -> Expr:
    """ONNX shifts only unsigned integers, and TensorFlow clamps the count."""
    bits, is_left = x.dtype.bitwidth, op.node.op_type == "LeftShift"
    count = op.Clip(count.cast(INT64), 0, bits - 1)
    if not x.dtype.is_signed():
        return op.BitShift(x, count.cast(x.dtype), direction="LEFT" if is_left else "RIGHT")
    wide, powers = x.cast(INT64), op.const(np.int64(1) << np.arange(bits), INT64)
    if is_left:
        return (wide * powers.take(count)).cast(x.dtype)
    is_negative = wide < 0
    shifted = op.Where(is_negative, -1 - wide, wide) // powers.take(count)
    return op.Where(is_negative, -1 - shifted, shifted).cast(x.dtype)


@translates("SelectV2")
def select(op: Ops, condition: Expr, x: Expr, y: Expr) -> Expr:
    """tf2onnx's `c * x + !c * y` lets a NaN through that was not chosen."""
    if x.dtype == BOOL:
        return (condition & x) | (op.Not(condition) & y)
    if x.dtype.is_integer() and x.dtype not in (INT32, INT64):  # onnxruntime has no Where of some
        return op.Where(condition, x.cast(INT64), y.cast(INT64)).cast(x.dtype)
    return op.Where(condition, x, y)


@translates("Select")
def select_rows(op: Ops, condition: Expr, x: Expr, y: Expr) -> Expr:
    """In TF1's form, a vector of conditions chooses whole rows."""
    return select(op, condition.along(0, x.rank) if condition.rank == 1 else condition, x, y)
