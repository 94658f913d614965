"""Make a statement for each node read as a person would write it.

a = self.conv(data)
b = self.bn(a)           ->     x = F.relu(self.bn(self.conv(data)))
c = F.relu(b)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from irconv.codegen.lines import INDENT, WIDTH
from irconv.codegen.names import Namespace
from irconv.codegen.statements import Statement, Variable, set_name

_RUNNING = ("x", "y", "z")
_SHORT_LIFE = 16  # statements; longer than a residual block, shorter than a skip connection


def tidy(
    statements: list[Statement],
    parameters: Sequence[Variable],
    names: Namespace,
    *,
    depth: int,
    nesting: int,
) -> None:
    """Drop dead statements, join up to `nesting` nodes in a line, and name the variables."""
    reads = Counter(variable for statement in statements for variable in statement.reads())
    _drop_dead(statements, reads)
    _inline(statements, reads, depth, nesting)
    _name(statements, parameters, names)


def _drop_dead(statements: list[Statement], reads: Counter[Variable]) -> None:
    alive = []
    for statement in reversed(statements):
        if statement.body:
            _drop_dead(statement.body, reads)
        if statement.targets and not any(reads[target] for target in statement.targets):
            reads.subtract(statement.reads())
        else:
            alive.append(statement)
    statements[:] = reversed(alive)


def _inline(
    statements: list[Statement], reads: Counter[Variable], depth: int, nesting: int
) -> None:
    kept: dict[Statement, None] = {}
    numbers: dict[Variable, Statement] = {}
    for statement in statements:
        if statement.body is not None:
            _inline(statement.body, reads, depth + 1, nesting)
            numbers.clear()  # the block may change what they are computed from
        else:
            room = WIDTH - len(INDENT) * depth - len(statement.keyword or "x = ")
            for variable in statement.reads():
                if variable in numbers and _substitute(numbers[variable], statement, room):
                    del kept[numbers[variable]]
            while kept and _may_join(last := next(reversed(kept)), statement, reads, nesting):
                if not _substitute(last, statement, room):
                    break
                _absorb(statement, last)
                del kept[last]
            if any(target._is_pinned for target in statement.targets):
                numbers.clear()
        kept[statement] = None
        if _is_temporary(statement, reads) and not statement.targets[0]._is_tensor:
            numbers[statement.targets[0]] = statement
    statements[:] = kept


def _is_temporary(statement: Statement, reads: Counter[Variable]) -> bool:
    targets = statement.targets
    is_plain = len(targets) == 1 and not statement.is_unpacking
    return is_plain and not targets[0]._is_pinned and reads[targets[0]] == 1


def _may_join(first: Statement, then: Statement, reads: Counter[Variable], nesting: int) -> bool:
    if not _is_temporary(first, reads) or first.targets[0] not in then.reads():
        return False
    if (then.starts_line and not first.is_move) or (first.starts_line and then.is_move):
        return False  # a move goes with the layer that it prepares for
    return first.operators + then.operators <= nesting


def _substitute(definition: Statement, user: Statement, room: int) -> bool:
    variable = definition.targets[0]
    variable._target = definition.value
    if len(str(user.value)) > room:
        variable._target = None
    return variable._target is not None


def _absorb(statement: Statement, first: Statement) -> None:
    if first.starts_line and len(statement.targets) == 1 and not statement.targets[0]._is_pinned:
        statement.targets[0]._hint = first.targets[0]._hint
    statement.operators += first.operators
    statement.starts_line |= first.starts_line
    statement.is_move &= first.is_move


def _name(
    statements: Sequence[Statement], parameters: Sequence[Variable], names: Namespace
) -> None:
    """A tensor that the next line picks up is `x`; one that waits is called after its layer.

    A name is used again once its tensor is dead, which also lets Python free that tensor.
    """
    read_by = [statement.reads() for statement in statements]
    last_read = {variable: index for index, found in enumerate(read_by) for variable in found}
    holders = {names.claim(variable._hint, "input"): variable for variable in parameters}
    for name, variable in holders.items():
        set_name(variable, name)
    running = [name if name in holders else names.claim(name) for name in _RUNNING]
    families: dict[str, list[str]] = {}

    def choose(variable: Variable, statement: Statement, index: int) -> str:
        if variable not in last_read:
            return names.claim(variable._hint) if statement.body else "_"
        if variable._is_pinned or statement.body:
            return names.claim(variable._hint)
        is_next = variable in read_by[index + 1] and len(statement.targets) == 1
        is_brief = variable._is_tensor and last_read[variable] - index <= _SHORT_LIFE
        family = families.setdefault(variable._hint, [])
        for name in [*running, *family] if is_next and is_brief else family:
            if name not in holders or last_read.get(holders[name], -1) <= index:
                return name
        family.append(names.claim(variable._hint))
        return family[-1]

    for index, statement in enumerate(statements):
        for variable in _defined(statement):
            if not variable._target:
                set_name(variable, name := choose(variable, statement, index))
                holders[name] = variable


def _defined(statement: Statement) -> Iterator[Variable]:
    yield from statement.targets
    yield from statement.binds
    for inner in statement.body or ():
        yield from _defined(inner)
