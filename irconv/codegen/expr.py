"""Python expressions, built by writing them: `F.relu(x + 1)` makes the code `F.relu(x + 1)`.

Data enters only through `literal`, so no name in a model can become code.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NoReturn

import numpy as np


class Binding(IntEnum):
    """How tightly an expression holds together; one that is too loose gets parentheses."""

    LAMBDA = 0
    CONDITIONAL = 1
    OR = 2
    AND = 3
    NOT = 4
    COMPARISON = 5
    BIT_OR = 6
    BIT_XOR = 7
    BIT_AND = 8
    SHIFT = 9
    SUM = 10
    PRODUCT = 11
    UNARY = 12
    POWER = 13
    ATOM = 14


_BINARY = {
    "or": Binding.OR,
    "and": Binding.AND,
    **dict.fromkeys(["==", "!=", "<", "<=", ">", ">="], Binding.COMPARISON),
    "|": Binding.BIT_OR,
    "^": Binding.BIT_XOR,
    "&": Binding.BIT_AND,
    **dict.fromkeys(["<<", ">>"], Binding.SHIFT),
    **dict.fromkeys(["+", "-"], Binding.SUM),
    **dict.fromkeys(["*", "/", "//", "%", "@"], Binding.PRODUCT),
}


def _operator(symbol: str, *, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    return lambda a, b: binary(b, symbol, a) if reflected else binary(a, symbol, b)


class Expr:
    """A sequence of text and of other expressions. Its own members start with `_`, so that any
    other attribute is free to mean that attribute in the generated code."""

    __array_ufunc__ = None  # so that `np.float32(2) * x` comes here

    def __init__(self, *parts: Part, binding: Binding = Binding.ATOM) -> None:
        self._parts = parts
        self._binding = binding

    def __getattr__(self, name: str) -> Expr:
        if name.startswith("_"):
            raise AttributeError(name)
        return Expr((self, Binding.ATOM), f".{name}")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Expr:
        """A keyword argument of None is left out."""
        named = [Keyword(k, literal(v)) for k, v in kwargs.items() if v is not None]
        return Bracketed(self, "()", [*map(literal, args), *named])

    def __getitem__(self, index: Any) -> Expr:
        items = index if isinstance(index, tuple) and index else (index,)
        return Bracketed(self, "[]", [_index(item) for item in items])

    def __iter__(self) -> NoReturn:
        raise TypeError("an expression has no items; use star() or unpack()")

    def __neg__(self) -> Expr:
        return Expr("-", (self, Binding.UNARY), binding=Binding.UNARY)

    def __invert__(self) -> Expr:
        return Expr("~", (self, Binding.UNARY), binding=Binding.UNARY)

    def __str__(self) -> str:
        return "".join(part if isinstance(part, str) else _text(*part) for part in self._parts)

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", reflected=True)
    __mod__, __matmul__ = _operator("%"), _operator("@")
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ["<", "<=", ">", ">="])


Part = str | tuple[Expr, Binding]


class Bracketed(Expr):
    """A call, subscript, tuple or list."""

    def __init__(self, head: Expr | None, brackets: str, items: Sequence[Expr]) -> None:
        self._head, self._brackets, self._items = head, brackets, items
        parts: list[Part] = [(head, Binding.ATOM), brackets[0]] if head else [brackets[0]]
        for index, item in enumerate(items):
            parts += [", " if index else "", (item, Binding.LAMBDA)]
        is_single = head is None and brackets == "()" and len(items) == 1
        super().__init__(*parts, "," * is_single + brackets[1])


class Keyword(Expr):
    def __init__(self, name: str, value: Expr) -> None:
        super().__init__(f"{name}=", (value, Binding.LAMBDA))
        self._name, self._value = name, value


class Literal(Expr):
    """A number, a truth value or a string."""

    def __init__(self, value: float | str, text: str) -> None:
        super().__init__(text, binding=Binding.UNARY if text.startswith("-") else Binding.ATOM)
        self._value = value


class FString(Expr):
    """A name that is made of words, and of expressions between them."""

    def __init__(self, pieces: Sequence[Expr]) -> None:
        super().__init__(*((piece, Binding.LAMBDA) for piece in pieces))

    def _inside(self) -> Iterator[str]:
        for piece in map(settled, children(self)):
            if isinstance(piece, FString):
                yield from piece._inside()
            elif isinstance(piece, Literal):
                assert re.fullmatch(r"\w*", str(piece._value)), "layers are named by identifiers"
                yield str(piece._value)
            else:
                yield f"{{{piece}}}"

    def __str__(self) -> str:
        return f'f"{"".join(self._inside())}"'


class Name(Expr):
    """A global name, with the import statement that provides it."""

    def __init__(self, name: str, imported_by: str = "") -> None:
        super().__init__(name)
        self._import = imported_by


class Reference(Expr):
    """Stands for an expression that is settled later."""

    def __init__(self) -> None:
        super().__init__()
        self._target: Expr | None = None

    def __str__(self) -> str:
        return str(self._target)


def settled(expr: Expr) -> Expr:
    while isinstance(expr, Reference) and expr._target is not None:
        expr = expr._target
    return expr


def walk(expr: Expr) -> Iterator[Expr]:
    """An expression and all within it. A reference that is settled meanwhile is followed."""
    yield expr
    if isinstance(expr, Reference) and expr._target is not None:
        yield from walk(expr._target)
    for part in expr._parts:
        if not isinstance(part, str):
            yield from walk(part[0])


def children(expr: Expr) -> list[Expr]:
    return [part[0] for part in expr._parts if not isinstance(part, str)]


def with_children(expr: Expr, new: Sequence[Expr]) -> Expr:
    if not new:
        return expr
    if isinstance(expr, Bracketed):
        head, items = (new[0], new[1:]) if expr._head else (None, new)
        return Bracketed(head, expr._brackets, items)
    if isinstance(expr, Keyword):
        return Keyword(expr._name, new[0])
    if isinstance(expr, FString):
        return FString(new)
    others = iter(new)
    parts = (x if isinstance(x, str) else (next(others), x[1]) for x in expr._parts)
    return Expr(*parts, binding=expr._binding)


def rebuilt(expr: Expr, replace: Callable[[Expr], Expr | None]) -> Expr:
    """A copy without settled references, and with what `replace` gives for any part of it."""
    expr = settled(expr)
    return replace(expr) or with_children(expr, [rebuilt(x, replace) for x in children(expr)])


def _text(expr: Expr, needed: Binding) -> str:
    return f"({expr})" if settled(expr)._binding < needed else str(expr)


def literal(value: Any) -> Expr:
    """The expression for a number, string, None, or a tuple or list of them and of expressions."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, tuple | list):
        return Bracketed(None, "()" if isinstance(value, tuple) else "[]", [*map(literal, value)])
    if isinstance(value, np.ndarray):
        return literal(list(value) if value.ndim else value[()])
    if isinstance(value, str):
        return Literal(
            value, '"' + value.encode("unicode_escape").decode().replace('"', '\\"') + '"'
        )
    if isinstance(value, np.generic):
        # The fewest digits that give the same float32 again, unless they round up past its range.
        is_shortened = isinstance(value, np.float32) and abs(value) < np.finfo(np.float32).max
        value = float(str(value)) if is_shortened else value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return Name("float")(str(value))
    if value is ... or value is None:
        return Expr("..." if value else "None")
    assert isinstance(value, int | float), f"{value!r} has no literal"
    return Literal(value, repr(value).replace("e+", "e"))


def binary(left: Any, symbol: str, right: Any) -> Expr:
    """Also for `==`, `!=`, `and` and `or`, which cannot be overloaded."""
    binding = _BINARY[symbol]
    tighter = Binding(binding + 1)
    first = (literal(left), tighter if binding == Binding.COMPARISON else binding)
    return Expr(first, f" {symbol} ", (literal(right), tighter), binding=binding)


def conditional(condition: Any, if_true: Any, if_false: Any) -> Expr:
    test, first, second = ((literal(x), Binding.OR) for x in (condition, if_true, if_false))
    return Expr(first, " if ", test, " else ", second, binding=Binding.CONDITIONAL)


def negation(value: Any) -> Expr:
    return Expr("not ", (literal(value), Binding.NOT), binding=Binding.NOT)


def star(value: Expr) -> Expr:
    return Expr("*", (value, Binding.ATOM))


def template(text: str, *values: Any) -> Expr:
    """Fixed text with a `{}` for each value, for what is no expression: `for {} in {}:`."""
    first, *rest = text.split("{}")
    parts: list[Part] = [first]
    for value, following in zip(values, rest, strict=True):
        parts += [(literal(value), Binding.LAMBDA), following]
    return Expr(*parts, binding=Binding.LAMBDA)


def _index(item: Any) -> Expr:
    if not isinstance(item, slice):
        return literal(item)
    given = [item.start, item.stop] + [item.step] * (item.step is not None)
    bounds = [None if bound is None else literal(bound) for bound in given]
    parts: list[Part] = []
    for index, bound in enumerate(bounds):
        parts += [":"] if index else []
        parts += [(bound, Binding.CONDITIONAL)] if bound else []
    return Expr(*parts)
