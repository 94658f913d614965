"""Make a statement for each node read as a person would write it.

a = self.conv(data)
b = self.bn(a)           ->     x = F.relu(self.bn(self.conv(data)))
c = F.relu(b)
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence

from irconv.codegen.formatting import INDENT, WIDTH
from irconv.codegen.names import Namespace
from irconv.codegen.statements import Statement, Variable, count_reads, set_name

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
    reads = drop_dead(statements)
    _hoist_moves(statements, reads)
    _inline(statements, reads, depth, nesting)
    _name(statements, parameters, names)


def name_parameters(parameters: Sequence[Variable]) -> None:
    """Those of a block. What its caller calls them says little, unless it tells what they hold."""
    plain = [each for each in parameters if each._is_tensor and not each._is_telling]
    for index, variable in enumerate(plain):
        readers = variable._value.consumers() if variable._value else ()
        is_added = any(reader.op_type == "Add" for reader in readers)
        variable._hint = "x" if not index else "residual" if is_added else variable._hint


def drop_dead(statements: list[Statement]) -> Counter[Variable]:
    """Return how often each variable is still read."""
    _drop_dead(statements, reads := count_reads(statements))
    return reads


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


def _hoist_moves(statements: list[Statement], reads: Counter[Variable]) -> None:
    """The layout sweep delays a transpose. It reads better on the line of its operand."""
    lines: list[list[Statement]] = []
    line_of: dict[Variable, list[Statement]] = {}
    for statement in statements:
        operands = statement.reads()
        if statement.is_move and len(operands) == 1 and operands[0] in line_of:
            (line := line_of[operands[0]]).append(statement)
        else:
            lines.append(line := [statement])
        if _is_temporary(statement, reads):
            line_of[statement.targets[0]] = line
    statements[:] = itertools.chain.from_iterable(lines)


def _preparing(statements: Sequence[Statement], reads: Counter[Variable]) -> set[Statement]:
    """The moves that go on the line of the layer after them."""
    found = set()
    for then, first in itertools.pairwise(reversed(statements)):
        is_feeding = _is_temporary(first, reads) and first.targets[0] in then.reads()
        is_plain_move = is_feeding and first.is_move and not first.targets[0]._is_telling
        if is_plain_move and (then.starts_line or then in found):
            found.add(first)
    return found


def _inline(
    statements: list[Statement], reads: Counter[Variable], depth: int, nesting: int
) -> None:
    kept: dict[Statement, None] = {}
    numbers: dict[Variable, Statement] = {}
    preparing = _preparing(statements, reads)
    for statement in statements:
        if statement.body is not None:
            _inline(statement.body, reads, depth + 1, nesting)
            numbers.clear()  # the block may change what they are computed from
        else:
            start = statement.keyword or f"{', '.join(map(str, statement.targets))} = "
            room = WIDTH - len(INDENT) * depth - len(start)
            for variable in statement.reads():
                if variable in numbers and _substitute(numbers[variable], statement, room):
                    del kept[numbers[variable]]
            while kept and _may_join(last := next(reversed(kept)), statement, reads, nesting):
                is_apart = last.starts_line and statement in preparing
                if is_apart or not _substitute(last, statement, room):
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
    if then.starts_line and (first.starts_line or first.operators > 1):
        return False
    name = first.targets[0]
    if name._is_telling and first.operators and name._hint not in (x._hint for x in then.targets):
        return False
    return first.operators + then.operators <= nesting


def _substitute(definition: Statement, user: Statement, room: int) -> bool:
    variable = definition.targets[0]
    variable._target = definition.value
    if len(str(user.value)) > room:
        variable._target = None
    return variable._target is not None


def _absorb(statement: Statement, first: Statement) -> None:
    if first.starts_line and len(statement.targets) == 1 and statement.operators < 2:
        target = statement.targets[0]
        if not (target._is_pinned or target._is_telling or target._hint == "shortcut"):
            target._hint = first.targets[0]._hint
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
    families = {variable._hint: [name] for name, variable in holders.items()}

    def choose(variable: Variable, statement: Statement, index: int) -> str:
        if variable._overwrites:
            return str(variable._overwrites)
        if variable not in last_read:
            return names.claim(variable._hint) if statement.body else "_"
        if variable._is_pinned or statement.body:
            return names.claim(variable._hint)
        is_next = variable in read_by[index + 1] and len(statement.targets) == 1
        is_brief = variable._is_tensor and last_read[variable] - index <= _SHORT_LIFE
        is_brief &= not variable._is_telling
        family = families.setdefault(variable._hint, [])
        for name in [*running, *family] if is_next and is_brief else family:
            if name not in holders or last_read.get(holders[name], -1) <= index:
                return name
        family.append(names.claim(variable._hint))
        return family[-1]

    for index, statement in enumerate(statements):
        for variable in statement.defines():
            if not variable._target:
                set_name(variable, name := choose(variable, statement, index))
                holders[name] = variable
