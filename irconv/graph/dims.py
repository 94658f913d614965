"""Axis sizes. A size is a number, a name, or sums and products of them: `12*batch`, `past+length`.

Two sizes that compare equal are equal at run time. A size that nothing is known about gets an
anonymous name of its own, so that this holds for it too. A name may stand for 0.
"""

from __future__ import annotations

import bisect
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeGuard

import onnx_ir as ir

Dim = int | str
Dims = tuple[Dim, ...]

FAR = 2**31 - 1
"""Exporters write "to the end of the axis" as this or as a larger number."""

_serial = itertools.count()
_Terms = Counter[tuple[str, ...]]
"""A sum of products: the names of each, and its number."""
_MAX_TERMS = 16
_EXPRESSION = re.compile(r"[?#\w]+([*+][?#\w]+)*")
_CAPPED = re.compile(r"\?(\w+)\?\d+")
_COPY_NUMBER = re.compile(r"#\d+")


def anonymous() -> str:
    return f"?{next(_serial)}"


def is_anonymous(dim: Dim | ir.SymbolicDim) -> bool:
    return "?" in str(dim)


def capped(name: str, limit: int) -> str:
    """The smaller of a named size and a number, as when a table is cut to the length of a text."""
    return f"?{name}?{limit}"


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


def total(sizes: Iterable[Dim | None]) -> Dim | None:
    result: _Terms = Counter()
    for size in sizes:
        if (terms := _terms(size)) is None:
            return None
        result.update(terms)
    return _join(result)


def difference(minuend: Dim | None, subtrahend: Dim | None) -> Dim | None:
    """None if it is no number, and is not known to be at least 0."""
    if (result := _terms(minuend)) is None or (terms := _terms(subtrahend)) is None:
        return None
    result.subtract(terms)
    return _join(result)


def product(sizes: Iterable[Dim | None]) -> Dim | None:
    if len(factors := [size for size in sizes if size != 1]) == 1:
        return factors[0]  # it may have a name that no expression can hold
    result: _Terms = Counter({(): 1})
    for size in factors:
        if (terms := _terms(size)) is None or len(result) > _MAX_TERMS:
            return None
        result = _times(result, terms)
    return _join(result)


def quotient(dividend: Dim | None, divisor: Dim | None) -> Dim | None:
    """The exact quotient, or None if the division is not known to come out even."""
    rest, bottom, result = _terms(dividend), _terms(divisor), Counter[tuple[str, ...]]()
    if rest is None or not bottom:
        return None
    lead = max(bottom, key=_degree)
    while left := [names for names, number in rest.items() if number]:
        top = max(left, key=_degree)
        if rest[top] % bottom[lead] or Counter(lead) - Counter(top) or len(result) > _MAX_TERMS:
            return None
        names = tuple(sorted((Counter(top) - Counter(lead)).elements()))
        result[names] = rest[top] // bottom[lead]
        rest.subtract(_times(Counter({names: result[names]}), bottom))
    return _join(result)


def names_in(size: Dim | None) -> list[str]:
    """The names that a size is made of."""
    if (terms := _terms(size)) is None:
        return [size] if isinstance(size, str) else []
    return list(dict.fromkeys(name for names in terms for name in names))


def substitute(size: Dim | None, sizes: Mapping[str, Dim]) -> Dim | None:
    """With each name replaced. None if `sizes` lacks one."""
    if isinstance(size, str) and size in sizes:
        return sizes[size]
    if (terms := _terms(size)) is None:
        return None
    return total(product([number, *map(sizes.get, names)]) for names, number in terms.items())


def evaluate(size: Dim, sizes: Mapping[str, int]) -> int:
    number = substitute(size, sizes)
    assert isinstance(number, int), f"{size} has names beside {list(sizes)}"
    return number


def solve(size: Dim, target: int, names: Sequence[str], sizes: Mapping[str, int]) -> int:
    """The least value of `names` with which a size reaches `target`."""

    def reached(value: int) -> int:
        return evaluate(size, {**sizes, **dict.fromkeys(names, value)})

    return bisect.bisect_left(range(FAR), target, key=reached)


def measure(declared: Sequence[Sequence[Dim]], shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    """What the names stand for in these shapes."""
    sizes: dict[str, int] = {}
    pairs = [
        pair for both in zip(declared, shapes, strict=True) for pair in zip(*both, strict=False)
    ]
    for size, number in sorted(pairs, key=lambda pair: names_in(pair[0]) != [pair[0]]):
        if unknown := [name for name in names_in(size) if name not in sizes]:
            value = number if unknown == [size] else solve(size, number, unknown, sizes)
            sizes |= dict.fromkeys(unknown, value)
    return sizes


def _terms(size: Dim | None) -> _Terms | None:
    if isinstance(size, int):
        return Counter({(): size} if size else {})
    if size is None or not _EXPRESSION.fullmatch(size):
        return None
    terms: _Terms = Counter()
    for parts in (term.split("*") for term in size.split("+")):
        names = tuple(sorted(part for part in parts if not part.isdecimal()))
        terms[names] += math.prod(int(part) for part in parts if part.isdecimal())
    return +terms


def _times(left: _Terms, right: _Terms) -> _Terms:
    result: _Terms = Counter()
    for a, b in itertools.product(left, right):
        result[tuple(sorted(a + b))] += left[a] * right[b]
    return result


def _degree(names: tuple[str, ...]) -> tuple[int, tuple[str, ...]]:
    return len(names), names


def _join(terms: _Terms) -> Dim | None:
    """In one order, so that equal sizes are equal strings. It is the usual `past+length+1`."""
    used = [names for names, number in terms.items() if number]
    if not any(used):
        return terms[()]
    if min(terms.values()) < 0 or len(used) > _MAX_TERMS:
        return None  # a name stands for a size, which is never negative
    used.sort(key=lambda names: (-len(names), "past" not in "".join(names), names))
    return "+".join("*".join([str(terms[x])] * (terms[x] != 1 or not x) + list(x)) for x in used)


def broadcast(*shapes: Sequence[Dim | None]) -> list[Dim | None]:
    """The shape that the given shapes broadcast to."""
    result: list[Dim | None] = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        sizes = set(column) - {1}
        sizes -= {x for x in sizes if (cut := _CAPPED.fullmatch(str(x))) and cut[1] in sizes}
        static = [size for size in sizes if isinstance(size, int)]
        result.append(static[0] if static else None if len(sizes) > 1 else next(iter(sizes), 1))
    return result[::-1]
