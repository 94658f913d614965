"""Hold what a config gives a layer's function to that function's annotations."""

from __future__ import annotations

import functools
import types
import typing
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np

_MAX_INT = 2**31 - 1  # TensorFlow counts in 32 bits

Count = Annotated[int, lambda number: number > 0]
Counts = Count | Sequence[Count]
Margin = Annotated[int, lambda number: number >= 0]
Margins = Margin | Sequence[Margin | Sequence[Margin]]
Ints = int | Sequence[int]
DataFormat = Literal["channels_first", "channels_last"] | None
Activation = str | dict[str, Any] | None


def is_serialised(item: Any) -> bool:
    """Whether it is a layer within another's config."""
    parts = item if isinstance(item, dict) else {}
    return isinstance(parts.get("class_name"), str) and isinstance(parts.get("config"), dict)


Serialised = Annotated[dict[str, Any], is_serialised]


class ArgumentTypeError(Exception):
    """A value is not of its annotated type."""


def conform(value: Any, hint: Any) -> Any:
    """The value as the hint has it: Keras also takes arrays for lists, and 0 or None for False."""
    origin, parts = _parsed(hint)
    if hint is Any:
        return value
    if origin in (typing.Union, types.UnionType):
        return _conform_to_any(value, parts)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if origin is Annotated:
        value = conform(value, parts[0])
        fits = parts[1](value)
    elif origin is Literal:
        fits = isinstance(value, str) and value in parts
    elif origin in (Sequence, list):
        fits = isinstance(value, list | tuple)
        value = [conform(item, parts[0]) for item in value] if fits else value
    elif hint in (bool, int, float):
        return _number(value, hint)
    else:
        fits = isinstance(value, origin or hint)
    if not fits:
        raise ArgumentTypeError
    return value


@functools.cache
def _parsed(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    return typing.get_origin(hint), typing.get_args(hint)


def _conform_to_any(value: Any, hints: Sequence[Any]) -> Any:
    if value is None and types.NoneType in hints:
        return None
    for hint in hints:
        try:
            return conform(value, hint)
        except ArgumentTypeError:
            continue
    raise ArgumentTypeError


def _number(value: Any, kind: type) -> Any:
    if kind is bool and (value is None or isinstance(value, int)):
        return bool(value)
    if kind is float and isinstance(value, float):
        return value
    if kind is float and isinstance(value, int) and abs(value) < 2**63:
        return float(value)
    if kind is int and isinstance(value, int | float) and abs(value) <= _MAX_INT and not value % 1:
        return int(value)
    raise ArgumentTypeError
