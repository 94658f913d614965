"""Break long lines where ruff's formatter would."""

from __future__ import annotations

from typing import TypeGuard

from irconv.codegen.expr import Binding, Bracketed, Expr, settled

WIDTH = 88
INDENT = "    "


def wrap(prefix: str, expr: Expr, depth: int, suffix: str = "") -> list[str]:
    """The lines of the statement `prefix + expr + suffix`, indented `depth` levels.

    Only a whole value, after `x = ` or `return `, may lose or gain parentheses.
    """
    margin, expr = INDENT * depth, settled(expr)
    if prefix.endswith(" ") and not suffix:
        text = str(expr)[1:-1] if _is_tuple(expr) else expr
        if len(line := f"{margin}{prefix}{text}") <= WIDTH:
            return [line]
        if not _has_items(expr) and len(inner := f"{margin}{INDENT}{expr}") <= WIDTH:
            return [f"{margin}{prefix}(", inner, f"{margin})"]
    return _split(prefix, expr, depth, suffix)


def _is_tuple(expr: Expr) -> bool:
    return _has_items(expr) and not expr._head and expr._brackets == "()" and len(expr._items) > 1


def _has_items(expr: Expr) -> TypeGuard[Bracketed]:
    return isinstance(expr, Bracketed) and bool(expr._items)


def _split(prefix: str, expr: Expr, depth: int, suffix: str = "") -> list[str]:
    """Add nothing but line breaks within brackets, and a comma after the last of their items."""
    expr = settled(expr)
    line = f"{INDENT * depth}{prefix}{expr}{suffix}"
    if len(line) <= WIDTH or (not prefix and expr._binding == Binding.LAMBDA):
        return [line]
    if _has_items(expr):
        return _split_brackets(prefix, expr, depth, suffix)
    for index, part in reversed(list(enumerate(expr._parts))):
        if not isinstance(part, str) and isinstance(settled(part[0]), Bracketed):
            before, after = Expr(*expr._parts[:index]), Expr(*expr._parts[index + 1 :])
            return _split(f"{prefix}{before}", part[0], depth, f"{after}{suffix}")
    return [line]


def _split_brackets(prefix: str, expr: Bracketed, depth: int, suffix: str) -> list[str]:
    margin, opening, closing = INDENT * depth, expr._brackets[0], expr._brackets[1]
    head = Expr((expr._head, Binding.ATOM)) if expr._head else Expr()
    first = f"{margin}{prefix}{head}{opening}"
    if len(first) > WIDTH and expr._head and isinstance(settled(expr._head), Bracketed):
        tail = Bracketed(Expr(), expr._brackets, expr._items)
        return _split(prefix, expr._head, depth, f"{tail}{suffix}")
    together = f"{margin}{INDENT}{', '.join(map(str, expr._items))}"
    if expr._head and len(expr._items) == 1:
        body = _split("", expr._items[0], depth + 1)
    elif expr._head and len(together) <= WIDTH:
        body = [together]
    else:
        body = [line for item in expr._items for line in _split("", item, depth + 1, ",")]
    return [first, *body, f"{margin}{closing}{suffix}"]


def docstring(text: str) -> str:
    """A one-line docstring that stays a string, whatever the text holds."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return '"""' + printable.replace("\\", "/").replace('"', "'") + '"""'
