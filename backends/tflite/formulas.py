"""Functions that TFLite lacks, in terms of those that it has, to the precision of float32."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from irconv.graph.expr import Expr, Ops
from irconv.graph.formulas import log1p, polynomial
from irconv.passes.lowering.pooling import combined_slices
from irconv.passes.lowering.rules import NodeOps, Rule
from irconv.passes.lowering.windows import window_of

_SMALL = 0.25
"""Below this, a formula would lose digits to cancellation, and a Taylor series takes over."""
_TERMS = 6
_SATURATED = 20
"""Past this a sigmoid is 1, and far past it TFLite's is NaN."""
_UNDERFLOWS = 104
"""The exponential of its negative is zero."""
_LAYERS = re.compile(r".*Conv.*|.*Normalization|Gemm|Linear|MatMul")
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
    return _odd(
        op, x, op.Log((1 + size) / (1 - size)) / 2, [1 / (2 * n + 1) for n in range(_TERMS)]
    )


def atan(op: Ops, x: Expr) -> Expr:
    size = op.Abs(x)
    t = op.Min(size, 1) / op.Max(size, 1)
    angle = t * polynomial(t * t, _ATAN)
    return op.Where(size > 1, math.pi / 2 - angle, angle) * op.Sign(x)


def mish(op: Ops, x: Expr) -> Expr:
    """Through a sigmoid, so that every step has a range that int8 can hold."""
    p = op.Sigmoid(op.Min(x, _SATURATED))
    q = p * (2 - p)
    return x * (q / (2 - q))


def softplus(op: Ops, x: Expr) -> Expr:
    return op.Relu(x) + log1p(op.builder, op.Exp(-op.Abs(x)))


def sigmoid(op: Ops, x: Expr) -> Expr | None:
    """TFLite's is NaN for a masked score, such as -inf. What a layer computes is never as large."""
    source = x.value.producer()
    if source and _LAYERS.fullmatch(source.op_type):
        return None
    return op.Sigmoid(op.Clip(x, -_UNDERFLOWS, _UNDERFLOWS))


def pool_3d(op: NodeOps, x: Expr, *, auto_pad: str, ceil_mode: int, **_: Any) -> Expr | None:
    is_padded = ceil_mode or auto_pad.startswith("SAME") or any(window_of(op).pads)
    return combined_slices(op, x) if x.rank == 5 and not is_padded else None


FORMULAS: dict[str, Rule] = {
    "Erf": erf,
    "Mish": mish,
    "Sigmoid": sigmoid,
    "Softplus": softplus,
    "Tan": lambda op, x: op.Sin(x) / op.Cos(x),
    "Atan": atan,
    "Asin": lambda op, x: atan(op, x / (1 + op.Sqrt((1 - x) * (1 + x)))) * 2,
    "Acos": lambda op, x: atan(op, op.Sqrt((1 - x) / (1 + x))) * 2,
    "Sinh": sinh,
    "Cosh": lambda op, x: (op.Exp(x) + op.Exp(-x)) / 2,
    "Asinh": asinh,
    "Acosh": lambda op, x: op.Log(x + op.Sqrt(x - 1) * op.Sqrt(x + 1)),
    "Atanh": atanh,
    "IsNaN": lambda op, x: op.Not(op.Equal(x, x)),
    "MaxPool": pool_3d,
    "AveragePool": pool_3d,
}
