"""Arguments as a person would give them. A keyword argument of None is left out of its call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir


def unless(value: Any, default: Any) -> Any:
    return None if value == default else value


def one_or_each(values: Sequence[Any], default: Any = None) -> Any:
    """One number if it holds for each axis, else a tuple."""
    if any(value != values[0] for value in values):
        return tuple(values)
    return unless(values[0], default)


def is_mixed_precision(computed: ir.DataType, stored: ir.DataType) -> bool:
    return computed in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16) and stored == ir.DataType.FLOAT


def extreme_of_nothing(dtype: ir.DataType, *, is_maximum: bool) -> Any:
    if dtype.is_floating_point():
        return -math.inf if is_maximum else math.inf
    if dtype == ir.DataType.BOOL:
        return not is_maximum
    return dtype.min if is_maximum else dtype.max
