"""Write once the code of functions that differ only in numbers and names.

nn.Conv2d(64, 256, 1)                 def __init__(self, in_channels, stride=1):
nn.Conv2d(128, 512, 1, stride=2)  ->      nn.Conv2d(in_channels, 4 * in_channels, 1, stride=stride)
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from irconv.codegen.expr import (
    Bracketed,
    Expr,
    FString,
    Keyword,
    Literal,
    Name,
    Reference,
    children,
    literal,
    settled,
    walk,
    with_children,
)
from irconv.codegen.names import Namespace
from irconv.codegen.outline import Function
from irconv.codegen.statements import Statement, Variable
from irconv.graph.modules import common_scope

Column = tuple[Any, ...]
"""The values that one literal has in each of the functions."""

_LABELS = "name", "index"
_TOKEN = re.compile(r"\d+|[A-Za-z]+|.")


@dataclass(frozen=True)
class Signature:
    """What is known of a callee: the names of its first parameters, and what may be left out."""

    names: Sequence[str] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)


class Setting(Name):
    """A parameter for what differs between the instances."""

    def __init__(self, name: str, values: Column, default: Any = None) -> None:
        super().__init__(name)
        self._values, self._default = values, default

    def _declaration(self, *, is_typed: bool) -> str:
        default = "" if self._default is None else f" = {literal(self._default)}"
        return f"{self}{f': {type(self._values[0]).__name__}' * is_typed}{default}"


def settings_in(function: Function) -> set[str]:
    """The counters of its loops, which its own settings must not be named like."""
    code = (x for each in (*function.members, *function.statements) for x in each.expressions())
    return {str(expr) for expr in code if isinstance(expr, Setting)}


class Definition(Name):
    """The name of a merged class or function."""

    def __init__(self, name: str, code: Function, settings: Sequence[Setting]) -> None:
        super().__init__(name)
        self._code = code
        self._settings = sorted(settings, key=lambda each: each._default is not None)

    def _call(self, instance: int, *inputs: Expr) -> Expr:
        values = {each: each._values[instance] for each in self._settings}
        options = {str(k): v for k, v in values.items() if k._default not in (None, v)}
        return self(*inputs, *(v for k, v in values.items() if k._default is None), **options)

    def _signature(self, given: int) -> Signature:
        """For a call with so many positional arguments, of which the settings are the last."""
        names = [re.sub(r"_\d+$", "", str(x)) for x in self._settings if x._default is None]
        defaults = {str(x): x._default for x in self._settings if x._default is not None}
        return Signature([""] * (given - len(names)) + names, defaults)


class Merger:
    def __init__(self, signatures: Mapping[str, Signature]) -> None:
        """`signatures` go by a pattern of the callee."""
        self._signatures = signatures

    def form(self, function: Function) -> tuple[object, ...]:
        """Equal for functions that can be merged."""
        numbers = {each: index for index, each in enumerate(function.parameters)}

        def of(statements: Iterable[Statement]) -> Iterator[object]:
            for each in statements:
                yield each.keyword, each.is_unpacking, each.body and len(each.body)
                for expr in *each.binds, each.value, *each.targets:
                    yield from self._form(expr, "", numbers)
                yield from of(each.body or ())

        return len(numbers), len(function.members), *of([*function.members, *function.statements])

    def merge(
        self, functions: Sequence[Function], names: Namespace
    ) -> tuple[Function, list[Setting]]:
        """The first function, with settings in place of the literals that differ."""
        holes: list[_Hole] = []

        def zipped(bodies: Iterable[Sequence[Statement]]) -> list[Statement]:
            return [
                dataclasses.replace(
                    row[0],
                    value=self._zip([each.value for each in row], "", holes),
                    body=row[0].body and zipped(each.body or () for each in row),
                )
                for row in zip(*bodies, strict=True)
            ]

        for first, *others in zip(*(each.parameters for each in functions), strict=True):
            if any(other._hint != first._hint for other in others) and first._is_telling:
                first._hint, first._is_telling, first._is_pinned = "hidden", False, False
        members = zipped(each.members for each in functions)
        statements = zipped(each.statements for each in functions)
        merged = dataclasses.replace(functions[0], members=members, statements=statements)
        return merged, _fill(holes, names)

    def repeat(self, calls: Sequence[Expr], names: Namespace) -> tuple[Expr, Expr, Expr] | None:
        """A call, a counter and what that runs over, if one counter gives all these calls."""
        if len({(*self._form(call, "", {}),) for call in calls}) > 1:
            return None
        holes: list[_Hole] = []
        call = self._zip(calls, "", holes)
        if not (settings := _fill(holes, names)):
            return call, Name("_"), Name("range")(len(calls))
        return (call, settings[0], _iterable(settings[0]._values)) if len(settings) == 1 else None

    def _signature(self, expr: Expr) -> Signature:
        if not isinstance(expr, Bracketed) or expr._head is None or expr._brackets != "()":
            return Signature()
        if isinstance(head := settled(expr._head), Definition):
            return head._signature(sum(not isinstance(item, Keyword) for item in expr._items))
        if str(head) == "range":
            return Signature(["count"] if len(expr._items) == 1 else ["start", "stop", "step"])
        callee = str(head) if len(head._parts) < 3 else ""
        found = (x for pattern, x in self._signatures.items() if re.fullmatch(pattern, callee))
        return next(found, Signature())

    def _parts(self, expr: Expr, hint: str) -> Iterator[tuple[Expr, str]]:
        """Its children with their hints, but for the arguments that may be left out."""
        signature, hint = self._signature(expr), "name" if isinstance(expr, FString) else hint
        is_call = isinstance(expr, Bracketed) and expr._head is not None
        hints = iter(["", *signature.names] if is_call else ())
        for child in children(expr):
            if not isinstance(child, Keyword):
                yield child, next(hints, "" if is_call else hint)
            elif child._name not in signature.defaults or not _is_literal(child._value):
                yield child, child._name

    def _form(self, expr: Expr, hint: str, numbers: dict[Variable, int]) -> Iterator[object]:
        expr = settled(expr)
        if isinstance(expr, Variable):
            yield Variable, numbers.setdefault(expr, len(numbers))
        elif isinstance(expr, Literal):
            is_fixed = isinstance(expr._value, str) and hint not in _LABELS
            yield Literal, str(expr) if is_fixed else type(expr._value)
        else:
            parts = list(self._parts(expr, hint))
            words = [part for part in expr._parts if isinstance(part, str)]
            yield len(parts), expr._brackets if isinstance(expr, Bracketed) else tuple(words)
            for part, own in parts:
                yield from self._form(part, own, numbers)

    def _zip(self, row: Sequence[Expr], hint: str, holes: list[_Hole]) -> Expr:
        row = [settled(each) for each in row]
        if isinstance(row[0], Literal):
            return _varying(tuple(each._value for each in row), hint, holes)
        columns = zip(*(self._parts(each, hint) for each in row), strict=True)
        parts = [self._zip([x for x, _ in column], column[0][1], holes) for column in columns]
        if not (defaults := self._signature(row[0]).defaults):
            return with_children(row[0], parts)
        optional = []
        for name, default in defaults.items():
            values = tuple(_keyword(each, name, default) for each in row)
            if any(value != default for value in values):
                optional.append(Keyword(name, _varying(values, name, holes, default)))
        place = sum(not isinstance(part, Keyword) for part in parts)
        parts[place:place] = optional
        return with_children(row[0], parts)


def _is_literal(expr: Expr) -> bool:
    return isinstance(settled(expr), Literal)


def _keyword(call: Expr, name: str, default: Any) -> Any:
    given = (x._value for x in children(call) if isinstance(x, Keyword) and x._name == name)
    return next((settled(value)._value for value in given if _is_literal(value)), default)


class _Hole(Reference):
    def __init__(self, values: Column, hint: str, default: Any = None) -> None:
        super().__init__()
        self._values, self._hint, self._default = values, hint, default


def _varying(values: Column, hint: str, holes: list[_Hole], default: Any = None) -> Expr:
    """Of names, only the part that differs is a hole: `f"res{name}_conv"`."""
    if len(set(map(repr, values))) == 1:
        return literal(values[0])
    if not isinstance(values[0], str) or hint not in _LABELS:
        holes.append(_Hole(values, hint, default if default in values else None))
        return holes[-1]
    tokens = [tuple(_TOKEN.findall(value)) for value in values]
    start = len(common_scope(tokens))
    end = len(common_scope([each[start:][::-1] for each in tokens]))
    middles = tuple("".join(each[start : len(each) - end]) for each in tokens)
    is_index = all(re.fullmatch(r"0|[1-9]\d{0,8}", each) for each in middles)
    holes.append(_Hole(tuple(map(int, middles)), "index") if is_index else _Hole(middles, "name"))
    if not (start or end or is_index):
        return holes[-1]
    before, after = "".join(tokens[0][:start]), "".join(tokens[0][len(tokens[0]) - end :])
    return FString([literal(before), holes[-1], literal(after)])


def _fill(holes: Sequence[_Hole], names: Namespace) -> list[Setting]:
    """Make the fewest settings from which all holes follow."""
    bases: dict[_Hole, Reference] = {}
    for hole in sorted(holes, key=lambda x: x._values[0] if type(x._values[0]) is int else 0):
        related = (_in_terms_of(hole, base, stand_in) for base, stand_in in bases.items())
        hole._target = next(filter(None, related), None) or bases.setdefault(hole, Reference())
    settings = []
    for hole in filter(bases.__contains__, holes):
        users = (x for x in holes if x is not hole and any(y is bases[hole] for y in walk(x)))
        if any(each._hint != hole._hint for each in users):
            hole._hint = re.sub("^(in|out)_", "", hole._hint)
        hint = hole._hint or ("size" if type(hole._values[0]) is int else "value")
        settings.append(Setting(names.claim(hint), hole._values, hole._default))
        bases[hole]._target = settings[-1]
    return settings


def _in_terms_of(hole: _Hole, base: _Hole, stand_in: Expr) -> Expr | None:
    if repr(hole._values) == repr(base._values):
        return stand_in
    if {type(value) for value in hole._values + base._values} != {int}:
        return None
    pairs = list(zip(hole._values, base._values, strict=True))
    if hole._hint == base._hint == "index":
        return stand_in + gaps.pop() if len(gaps := {a - b for a, b in pairs}) == 1 else None
    # Between two instances, a ratio may well be chance.
    if len(set(base._values)) < 3 or min(base._values) < 1 or "index" in (hole._hint, base._hint):
        return None
    factor: int = pairs[0][0] // pairs[0][1]
    return factor * stand_in if all(a == factor * b for a, b in pairs) else None


def _iterable(values: Column) -> Expr:
    if type(values[0]) is int and (step := values[1] - values[0]):
        span = range(values[0], values[-1] + step, step)
        if tuple(span) == values and (len(values) > 2 or step == 1):
            bounds = [span.start, span.stop, step][: 2 + (step != 1)]
            return Name("range")(*bounds[bounds == [0, span.stop] :])
    return literal(values)


def longest_repeat(
    merger: Merger, calls: Sequence[Expr], names: Callable[[], Namespace]
) -> tuple[int, tuple[Expr, Expr, Expr] | None]:
    """How many of the first calls one loop can make, and if several, `Merger.repeat` of them."""
    if len(calls) > 1 and (whole := merger.repeat(calls, names())):
        return len(calls), whole
    count, best = 1, None
    while count < len(calls) and (found := merger.repeat(calls[: count + 1], names())):
        count, best = count + 1, found
    return count, best
