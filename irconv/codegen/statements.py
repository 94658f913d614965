"""The statements of a function's body, before they are tidied and their variables named."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from irconv.codegen.expr import Bracketed, Expr, Name, Reference, children, literal, settled, walk
from irconv.codegen.formatting import INDENT
from irconv.graph.modules import Scope

_MAX_NESTING = 16


class Variable(Reference):
    """Settled last: to a name, or to its own definition if that is written in place."""

    def __init__(
        self, hint: str, *, is_tensor: bool = True, is_pinned: bool = False, annotation: str = ""
    ) -> None:
        """A pinned variable may be assigned more than once, and keeps a name of its own."""
        super().__init__()
        self._hint, self._is_tensor, self._is_pinned = hint, is_tensor, is_pinned
        self._annotation = annotation
        self._is_telling = False
        """Whether the hint is a better name than `x`."""
        self._pending: Statement | None = None
        self._value: ir.Value | None = None
        self._measure: Callable[[Expr, ir.Value], Expr | None] | None = None
        """For a size, a device or a type: how to read it off a tensor, if that has it."""
        self._overwrites: Variable | None = None
        """The variable whose name it must have, since a loop carries it."""

    def _copy(self) -> Variable:
        twin = Variable("")
        vars(twin).update(vars(self))
        return twin

    def __str__(self) -> str:
        """Before it has a name, a text about as long."""
        if self._target:
            return str(self._target)
        is_running = self._is_tensor and not self._is_pinned and not self._is_telling
        return self._hint[:4] if is_running else self._hint


@dataclass(eq=False)
class Statement:
    """`targets = value`; with no targets, `value` alone; with a body, a block that it heads."""

    targets: Sequence[Variable]
    value: Expr
    body: list[Statement] | None = None
    keyword: str = ""
    """Written before the value, such as `return `."""
    is_unpacking: bool = False
    starts_line: bool = False
    """A layer that deserves a line of its own, which only moves of its input may share."""
    is_move: bool = False
    operators: int = 1
    """How many nodes the statement holds by now."""
    binds: Sequence[Variable] = field(default=())
    """Pinned variables that a block's head introduces, such as a loop's counter."""
    scope: Scope = ()
    is_floating: bool = False
    """It gives a size or the like, and may be repeated in any function that needs that."""

    def expressions(self) -> Iterator[Expr]:
        """Every expression that is evaluated here, in the body too."""
        yield from walk(self.value)
        for inner in self.body or ():
            yield from inner.expressions()

    def reads(self) -> list[Variable]:
        return [e for e in self.expressions() if isinstance(e, Variable) and not e._target]

    def defines(self) -> Iterator[Variable]:
        yield from self.targets
        yield from self.binds
        for inner in self.body or ():
            yield from inner.defines()

    def lines(self, depth: int) -> list[str]:
        names, value = [str(target) for target in self.targets], str(self.value)
        if self.is_unpacking and len(names) == 1:
            names = [f"({names[0]},)"]
        if (names or self.keyword) and _is_tuple(settled(self.value)):
            value = value[1:-1]
        head = f"{INDENT * depth}{', '.join(names) + ' = ' if names else self.keyword}{value}"
        if self.body is None:
            return [head]
        return [head, *(render(self.body, depth + 1) or [f"{INDENT * (depth + 1)}pass"])]


def _is_tuple(expr: Expr) -> bool:
    is_bare = isinstance(expr, Bracketed) and expr._head is None and expr._brackets == "()"
    return is_bare and len(children(expr)) > 1


def render(statements: Sequence[Statement], depth: int) -> list[str]:
    return [line for statement in statements for line in statement.lines(depth)]


def returning(results: Sequence[Expr]) -> Statement:
    value = results[0] if len(results) == 1 else literal(tuple(results))
    return Statement([], value, keyword="return ", operators=0)


def transform(statements: Sequence[Statement], change: Callable[[Expr], Expr]) -> None:
    for statement in statements:
        statement.value = change(statement.value)
        transform(statement.body or (), change)


def count_reads(statements: Sequence[Statement]) -> Counter[Variable]:
    return Counter(variable for statement in statements for variable in statement.reads())


def let(value: Expr, hint: str, *, is_tensor: bool = True) -> Variable:
    """Name a value that an operator uses twice. The assignment is written before its first use."""
    variable = Variable(hint, is_tensor=is_tensor)
    variable._pending = Statement([variable], value)
    return variable


def combine(function: Callable[[Expr, Any], Expr], first: Expr, others: Sequence[Any]) -> Expr:
    """As `functools.reduce`, in several statements if need be: Python parses 200 nested calls."""
    for index, other in enumerate(others, 1):
        first = function(first if index % _MAX_NESTING else let(first, "partial"), other)
    return first


def unpack(value: Expr, *hints: str, is_tensor: bool = True) -> list[Variable]:
    """As `let`, for a call that returns a tuple."""
    variables = [Variable(hint, is_tensor=is_tensor) for hint in hints]
    statement = Statement(variables, value, is_unpacking=True)
    for variable in variables:
        variable._pending = statement
    return variables


def set_name(variable: Variable, name: str) -> None:
    variable._target = Name(name)
