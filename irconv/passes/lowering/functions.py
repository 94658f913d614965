"""Transcendental functions in terms of Exp, Log, Sin and Cos, to the precision of float32."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from irconv.graph import formulas
from irconv.graph.expr import FLOAT, Expr, Ops
from irconv.graph.formulas import polynomial
from irconv.passes.lowering.rules import rule

_SMALL = 0.25
"""Below this, a formula would lose digits to cancellation, and a Taylor series takes over."""
_TERMS = 6
# Abramowitz and Stegun, Handbook of Mathematical Functions: 7.1.26 and 4.4.49.
_ERF_SCALE = 0.3275911
_ERF = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
_ATAN = [1, -0.3333314528, 0.1999355085, -0.1420889944, 0.1065626393, -0.07528964, 0.0429096138]
_ATAN += [-0.0161657367, 0.0028662257]


def _odd(op: Ops, x: Expr, of_size: Expr, series: Sequence[float]) -> Expr:
    """An odd function, from its value at |x| and the coefficients of x, x^3 and so on."""
    return op.Where(op.Abs(x) < _SMALL, x * polynomial(x * x, series), of_size * op.Sign(x))


def erf(op: Ops, x: Expr) -> Expr:
    t = 1 / (op.Abs(x) * _ERF_SCALE + 1)
    series = [(-1) ** n / math.factorial(n) / (n + 0.5) / math.sqrt(math.pi) for n in range(_TERMS)]
    return _odd(op, x, 1 - t * polynomial(t, _ERF) * op.Exp(-(x * x)), series)


def sinh(op: Ops, x: Expr) -> Expr:
    grown = op.Exp(op.Abs(x))
    series = [1 / math.factorial(2 * n + 1) for n in range(_TERMS)]
    return _odd(op, x, (grown - 1 / grown) / 2, series)


def asinh(op: Ops, x: Expr) -> Expr:
    size = op.Abs(x)
    unit = op.Max(size, 1)  # so that the square cannot overflow
    part, rest = op.Min(size, 1), 1 / unit
    series = [math.comb(2 * n, n) / (-4) ** n / (2 * n + 1) for n in range(_TERMS)]
    return _odd(op, x, op.Log(unit) + op.Log(part + op.Sqrt(part * part + rest * rest)), series)


def atanh(op: Ops, x: Expr) -> Expr:
    size = op.Abs(x)
    series = [1 / (2 * n + 1) for n in range(_TERMS)]
    return _odd(op, x, (op.Log(1 + size) - op.Log(1 - size)) / 2, series)


def atan(op: Ops, x: Expr) -> Expr:
    size = op.Abs(x)
    t = op.Min(size, 1) / op.Max(size, 1)
    angle = t * polynomial(t * t, _ATAN)
    return op.Where(size > 1, math.pi / 2 - angle, angle) * op.Sign(x)


def _in_float32(formula: Callable[[Ops, Expr], Expr], op: Ops, x: Expr) -> Expr | None:
    return formula(op, x.widened()).cast(x.dtype) if x.widened().dtype == FLOAT else None


_FORMULAS: dict[str, Callable[[Ops, Expr], Expr]] = {
    "Erf": erf,
    "Tan": lambda op, x: op.Sin(x) / op.Cos(x),
    "Atan": atan,
    "Asin": lambda op, x: atan(op, x / (1 + op.Sqrt((1 - x) * (1 + x)))) * 2,
    "Acos": lambda op, x: atan(op, op.Sqrt((1 - x) / (1 + x))) * 2,
    "Sinh": sinh,
    "Cosh": lambda op, x: (op.Exp(x) + op.Exp(-x)) / 2,
    "Asinh": asinh,
    "Acosh": lambda op, x: op.Log(x + op.Sqrt(x - 1) * op.Sqrt(x + 1)),
    "Atanh": atanh,
    "Log1p": lambda op, x: op(formulas.log1p(op.builder, x)),
    "Expm1": lambda op, x: op(formulas.expm1(op.builder, x)),
}
for _name, _formula in _FORMULAS.items():
    rule(_name)(functools.partial(_in_float32, _formula))
