"""Cut a model's statements into functions, one for each call of a module.

What a function reads from outside becomes its parameters, and what is read after it its results.
Sizes are not passed along: each function measures its own tensors, if they have them.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from irconv.codegen.expr import Bracketed, Expr, children, rebuilt, settled
from irconv.codegen.names import short_name
from irconv.codegen.statements import Statement, Variable, returning
from irconv.graph.modules import Scope, is_index, is_within


class Member(Expr):
    """A layer or a tensor that the model holds. Outside its own module it is a parameter."""

    def __init__(self, path: Scope, annotation: str) -> None:
        super().__init__(".".join(("self", *path)))
        self._path, self._annotation = path, annotation


@dataclass(eq=False)
class Function:
    path: Scope
    parameters: list[Variable]
    statements: list[Statement]
    """The last one returns."""
    results: list[Variable]
    callees: list[Function]
    members: list[Statement] = field(default_factory=list)
    """For a class: the body of its constructor."""

    def calls(self) -> list[tuple[Statement, Call]]:
        return [(each, each.value) for each in self.statements if isinstance(each.value, Call)]

    def callees_first(self) -> Iterator[Function]:
        for callee in self.callees:
            yield from callee.callees_first()
        yield self

    def by_height(self) -> list[list[Function]]:
        """It and all that it calls, each after its callees."""
        levels: list[list[Function]] = []
        for callee in self.callees:
            for index, level in enumerate(callee.by_height()):
                levels += [[]] * (index == len(levels))
                levels[index] += level
        return [*levels, [self]]


class Call(Expr):
    """The back end replaces it, once it knows what the callee is called."""

    def __init__(self, callee: Function, inputs: Sequence[Expr]) -> None:
        super().__init__()
        self._callee, self._inputs = callee, list(inputs)


def outline(
    statements: Sequence[Statement], inputs: Sequence[Variable], is_kept: Callable[[Scope], bool]
) -> Function:
    """The model's own function. The code of a module that is not kept stands in its caller."""
    anchored: set[Variable] = set()
    while True:
        plan = _Plan(statements, anchored, is_kept)
        frame = _Frame(plan, (), inputs)
        function = frame.write(range(len(plan.fixed)))
        if not (unmeasured := frame.outer[len(inputs) :]):
            return function
        anchored.update(each for each in unmeasured if isinstance(each, Variable))


class _Plan:
    def __init__(
        self,
        statements: Sequence[Statement],
        anchored: set[Variable],
        is_kept: Callable[[Scope], bool],
    ) -> None:
        """An anchored size is measured where the flat code has it, and passed on from there."""
        self.floating = {
            each.targets[0]: each
            for each in statements
            if each.is_floating and each.targets[0] not in anchored
        }
        self.fixed = [x for x in statements if not x.is_floating or x.targets[0] in anchored]
        self.last_read = {
            variable: index
            for index, statement in enumerate(self.fixed)
            for variable in self._behind(statement)
        }
        self._is_kept = is_kept

    def _behind(self, statement: Statement) -> set[Variable]:
        found, pending = set[Variable](), [statement]
        while pending:
            fresh = set(pending.pop().reads()) - found
            found |= fresh
            pending += (self.floating[x] for x in fresh if x in self.floating and not x._measure)
        return found

    def runs(self, path: Scope, span: range) -> Iterator[tuple[Scope, range]]:
        """The calls of a module's children, and between them its own statements, under `path`."""

        def callee(index: int) -> Scope:
            own = self.fixed[index].scope
            prefixes = (own[:end] for end in range(len(path) + 1, len(own) + 1))
            return next(filter(self._is_kept, prefixes), path)

        for child, group in itertools.groupby(span, callee):
            indices = list(group)
            yield child, range(indices[0], indices[-1] + 1)

    def free_tensors(self, span: range) -> list[Variable]:
        statements = [self.fixed[index] for index in span]
        defined = {variable for statement in statements for variable in statement.defines()}
        read = dict.fromkeys(variable for statement in statements for variable in statement.reads())
        free = (x for x in read if x not in defined and x._value is not None)
        return sorted(free, key=lambda each: each._is_telling)


class _Frame:
    """Copies statements into one function, with variables of its own."""

    def __init__(self, plan: _Plan, path: Scope, inputs: Sequence[Variable]) -> None:
        self._plan, self._path = plan, path
        self.outer: list[Variable | Member] = [*inputs]
        """What the caller must pass."""
        self.results: list[Variable] = []
        self._own: dict[object, Variable] = {each: each._copy() for each in inputs}
        self._parameters = list(self._own.values())
        self._tensors: list[Variable] = []
        self._opening: list[Statement] = []
        self._statements: list[Statement] = []

    def write(self, span: range) -> Function:
        callees = []
        for child, part in self._plan.runs(self._path, span):
            if child == self._path:
                for index in part:
                    self._add(self._copy(self._plan.fixed[index]))
                continue
            frame = _Frame(self._plan, child, self._plan.free_tensors(part))
            callees.append(callee := frame.write(part))
            call = Call(callee, [*map(self._expression, frame.outer)])
            targets = [*map(self._define, frame.results)]
            if len(targets) == 1 and not targets[0]._is_telling and not is_index(child[-1]):
                targets[0]._hint = short_name(child[-1], "hidden")
            self._add(Statement(targets, call, starts_line=True))
        if self._path:
            defined = (x for index in span for x in self._plan.fixed[index].defines())
            self.results = [
                x for x in dict.fromkeys(defined) if self._plan.last_read.get(x, 0) >= span.stop
            ]
            self._add(returning(results := [self._own[each] for each in self.results]))
        else:
            last = settled(self._statements[-1].value)
            is_tuple = isinstance(last, Bracketed) and last._head is None
            results = [Variable("result")] * (len(children(last)) if is_tuple else 1)
        statements = [*self._opening, *self._statements]
        return Function(self._path, self._parameters, statements, results, callees)

    def _add(self, statement: Statement) -> None:
        self._statements.append(statement)
        self._tensors += (each for each in statement.targets if each._value is not None)

    def _copy(self, statement: Statement) -> Statement:
        binds = [*map(self._define, statement.binds)]
        value = self._expression(statement.value)
        body = statement.body and [*map(self._copy, statement.body)]
        targets = [*map(self._define, statement.targets)]
        return dataclasses.replace(statement, targets=targets, value=value, body=body, binds=binds)

    def _define(self, variable: Variable) -> Variable:
        return self._own.setdefault(variable, variable._copy())

    def _expression(self, expr: Expr) -> Expr:
        return rebuilt(expr, self._leaf)

    def _leaf(self, expr: Expr) -> Expr | None:
        if isinstance(expr, Member):
            if is_within(expr._path, self._path):
                return expr
            shared = Variable(expr._path[-1], is_tensor=False, annotation=expr._annotation)
            return self._own.get(expr._path) or self._parameter(expr._path, expr, shared)
        if not isinstance(expr, Variable):
            return None
        return (
            self._own.get(expr) or self._derive(expr) or self._parameter(expr, expr, expr._copy())
        )

    def _parameter(self, key: object, outer: Variable | Member, own: Variable) -> Variable:
        self.outer.append(outer)
        self._parameters.append(own)
        return self._own.setdefault(key, own)

    def _derive(self, variable: Variable) -> Variable | None:
        if variable._measure is None:
            if variable not in self._plan.floating:
                return None
            self._statements.append(self._copy(self._plan.floating[variable]))
            return self._own[variable]
        for tensor in *self._parameters, *reversed(self._tensors):
            if tensor._value is not None and (found := variable._measure(tensor, tensor._value)):
                place = self._opening if tensor in self._parameters else self._statements
                place.append(Statement([self._define(variable)], found, operators=0))
                return self._own[variable]
        return None
