"""The statements of a function's body, before they are tidied and their variables named."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from irconv.codegen.expr import Expr, Name, Reference, walk
from irconv.codegen.lines import INDENT, wrap

_MAX_NESTING = 16


class Variable(Reference):
    """Settled last: to a name, or to its own definition if that is written in place."""

    def __init__(self, hint: str, *, is_tensor: bool = True, is_pinned: bool = False) -> None:
        """A pinned variable may be assigned more than once, and keeps a name of its own."""
        super().__init__()
        self._hint, self._is_tensor, self._is_pinned = hint, is_tensor, is_pinned
        self._pending: Statement | None = None

    def __str__(self) -> str:
        if self._target:
            return str(self._target)
        return (
            self._hint if self._is_pinned or not self._is_tensor else self._hint[:4]
        )  # for widths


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

    def expressions(self) -> Iterator[Expr]:
        """Every expression that is evaluated here, in the body too."""
        yield from walk(self.value)
        for inner in self.body or ():
            yield from inner.expressions()

    def reads(self) -> list[Variable]:
        return [e for e in self.expressions() if isinstance(e, Variable) and not e._target]

    def lines(self, depth: int) -> list[str]:
        names = [str(target) for target in self.targets]
        if self.is_unpacking and len(names) == 1:
            names = [f"({names[0]},)"]
        head = wrap(f"{', '.join(names)} = " if names else self.keyword, self.value, depth)
        if self.body is None:
            return head
        block = head + (render(self.body, depth + 1) or [f"{INDENT * (depth + 1)}pass"])
        return ["", *block, ""] if head[0].lstrip().startswith("def ") else block


def render(statements: Sequence[Statement], depth: int) -> list[str]:
    lines = [line for statement in statements for line in statement.lines(depth)]
    return [line for line, last in zip(lines, ["", *lines], strict=False) if line or last]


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
