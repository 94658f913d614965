"""Axis sizes. A size is a number, a name, or a product of them such as `12*batch*length`.

Two sizes that compare equal are equal at run time. A size that nothing is known about gets an
anonymous name of its own, so that this holds for it too.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeGuard

import onnx_ir as ir

Dim = int | str
Dims = tuple[Dim, ...]

FAR = 2**31 - 1
"""Exporters write "to the end of the axis" as this or as a larger number."""

_serial = itertools.count()
_PRODUCT = re.compile(r"[?#\w]+(\*[?#\w]+)*")
_COPY_NUMBER = re.compile(r"#\d+")


def anonymous() -> str:
    return f"?{next(_serial)}"


def is_anonymous(dim: Dim | ir.SymbolicDim) -> bool:
    return "?" in str(dim)


def untied(name: str, number: int) -> str:
    """A size that is declared under the name of another, and may yet differ from it."""
    return f"{name}#{number}"


def is_untied(size: Dim) -> bool:
    return bool(_COPY_NUMBER.search(str(size)))


def declared(size: Dim) -> Dim | None:
    """A size as the user knows it: None if it has no name."""
    if isinstance(size, int):
        return size
    return None if is_anonymous(size) else _COPY_NUMBER.sub("", size)


def is_static(sizes: Sequence[Dim | None] | None) -> TypeGuard[Sequence[int]]:
    return sizes is not None and all(isinstance(size, int) for size in sizes)


def dims(value: ir.Value) -> Dims | None:
    """The sizes of a value's axes, or None if its rank is unknown."""
    if value.shape is None:
        return None
    return tuple(dim if isinstance(dim, int) else dim.value or anonymous() for dim in value.shape)


def static_dims(value: ir.Value) -> tuple[int, ...]:
    """The sizes of a value whose shape is known to be fixed, such as a stored tensor."""
    sizes = dims(value)
    assert is_static(sizes), f"{value.name} has the shape {value.shape}"
    return tuple(sizes)


def total_size(values: Iterable[ir.Value]) -> int:
    """How many elements the values of a fixed shape have together."""
    return sum(math.prod(sizes) for value in values if is_static(sizes := dims(value)))


def rank(value: ir.Value) -> int | None:
    return None if value.shape is None else len(value.shape)


def set_dims(value: ir.Value, sizes: Iterable[Dim | None] | None) -> None:
    if sizes is None:
        value.shape = None
    else:
        value.shape = ir.Shape([anonymous() if size is None else size for size in sizes])


def product(sizes: Iterable[Dim | None]) -> Dim | None:
    factors = [_factors(size) for size in sizes]
    known = [factor for factor in factors if factor]
    if len(known) < len(factors):
        return None
    names = sum((names for _, names in known), Counter[str]())
    return _join(math.prod(number for number, _ in known), names)


def quotient(dividend: Dim | None, divisor: Dim | None) -> Dim | None:
    """The exact quotient, or None if the division is not known to come out even."""
    top, bottom = _factors(dividend), _factors(divisor)
    if not top or not bottom or not bottom[0] or top[0] % bottom[0] or bottom[1] - top[1]:
        return None
    return _join(top[0] // bottom[0], top[1] - bottom[1])


def _factors(size: Dim | None) -> tuple[int, Counter[str]] | None:
    if isinstance(size, int):
        return size, Counter()
    if size is None or not _PRODUCT.fullmatch(size):
        return None
    parts = size.split("*")
    number = math.prod(int(part) for part in parts if part.isdecimal())
    return number, Counter(part for part in parts if not part.isdecimal())


def _join(number: int, names: Counter[str]) -> Dim | None:
    if not names or not number:
        return number
    if number < 0:
        return None  # a name stands for a size, which is never negative
    return "*".join([str(number)] * (number != 1) + sorted(names.elements()))


def broadcast(*shapes: Sequence[Dim | None]) -> list[Dim | None]:
    """The shape that the given shapes broadcast to."""
    result: list[Dim | None] = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        sizes = set(column) - {1}
        static = [size for size in sizes if isinstance(size, int)]
        result.append(static[0] if static else None if len(sizes) > 1 else next(iter(sizes), 1))
    return result[::-1]
