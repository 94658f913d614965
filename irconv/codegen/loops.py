"""Turn a run of calls, each on the results of the one before, into a loop."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from irconv.codegen.expr import Expr, literal, template
from irconv.codegen.statements import Statement, Variable, count_reads


@dataclass(frozen=True)
class Step:
    """A statement that is one call."""

    statement: Statement
    inputs: Sequence[Expr]


def roll(
    statements: Sequence[Statement],
    is_call: Callable[[Statement], bool],
    rolled: Callable[[list[Statement], Counter[Variable]], Iterable[Statement]],
) -> list[Statement]:
    """`rolled` takes a run of calls, and how often each variable is read from its start on."""
    reads, done = count_reads(statements), list[Statement]()
    for is_run, group in itertools.groupby(statements, is_call):
        own = list(group)
        done += rolled(own, reads) if is_run else own
        reads.subtract(count_reads(own))
    return done


def chain_length(steps: Sequence[Step], reads: Counter[Variable]) -> int:
    """How many of the first steps hand on their results, to the next one alone, in one way."""
    links = set()
    for count, (first, then) in enumerate(itertools.pairwise(steps), 1):
        links.add(link := _link(first, then))
        is_private = all(reads[target] == 1 for target in first.statement.targets)
        if link is None or len(links) > 1 or not is_private:
            return count
    return len(steps)


def _link(first: Step, then: Step) -> tuple[int | None, ...] | None:
    """For each input of the second: which result of the first it is, or None for the same input."""
    results = list(first.statement.targets)
    if (len(first.inputs), len(results)) != (len(then.inputs), len(then.statement.targets)):
        return None
    link = tuple(
        results.index(x) if isinstance(x, Variable) and x in results else None for x in then.inputs
    )
    rows = zip(link, first.inputs, then.inputs, strict=True)
    is_steady = all(index is not None or old is new for index, old, new in rows)
    is_whole = sorted(index for index in link if index is not None) == list(range(len(results)))
    return link if is_steady and is_whole else None


def loop(
    steps: Sequence[Step],
    reads: Counter[Variable],
    counter: Expr,
    iterable: Expr,
    call: Callable[[Sequence[Expr]], Expr],
) -> list[Statement]:
    """`call` makes the body's call of its inputs. A carried variable is assigned again."""
    opening, inputs, results = [], list(steps[0].inputs), steps[-1].statement.targets
    for place, index in enumerate(_link(steps[0], steps[1]) or ()):
        if index is None:
            continue
        if not isinstance(carried := inputs[place], Variable) or reads[carried] > 1:
            carried = results[index]._copy()
            opening.append(Statement([carried], literal(inputs[place])))
        carried._hint = carried._hint if carried._is_telling else "hidden"
        inputs[place] = results[index]._overwrites = carried
    head = template("for {} in {}:", counter, iterable)
    binds = [counter] if isinstance(counter, Variable) else []
    return [*opening, Statement([], head, [Statement(results, call(inputs))], binds=binds)]
