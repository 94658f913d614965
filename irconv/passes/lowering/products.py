"""Einsum, and the matrix products that a runtime may have no kernel for."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from irconv.graph.expr import Expr, Ops, Size, larger, product
from irconv.passes.lowering.rules import rule

_MOST_AXES = 5


class _Term(NamedTuple):
    """An operand, with a label for each axis."""

    x: Expr
    labels: list[str]

    def arranged(self, labels: Sequence[str]) -> Expr:
        return self.x.transpose(*map(self.labels.index, labels))

    def sizes(self, labels: Sequence[str]) -> list[Size]:
        return [self.x.shape[self.labels.index(label)] for label in labels]

    def keeping(self, labels: set[str]) -> _Term:
        """Summed over the other axes."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in labels]
        kept = [label for label in self.labels if label in labels]
        return _Term(self.x.sum(*axes), kept) if axes else self


@rule("Einsum")
def einsum(op: Ops, *operands: Expr, equation: str) -> Expr:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [
        _Term(x, _labels(text, x.rank)) for x, text in zip(operands, left.split(","), strict=True)
    ]
    every = [label for term in terms for label in term.labels]
    if not arrow:
        right = "..." + "".join(sorted(x for x in every if x.isalpha() and every.count(x) == 1))
    unnamed = len({label for label in every if not label.isalpha()})
    wanted = _labels(right, len(right.replace("...", "")) + unnamed)
    result, *others = map(_without_repeats, terms)
    for index, term in enumerate(others):
        needed = {*wanted, *(label for later in others[index + 1 :] for label in later.labels)}
        sides = result.keeping({*needed, *term.labels}), term.keeping({*needed, *result.labels})
        result = _contracted(*sides, needed)
    return result.keeping(set(wanted)).arranged(wanted)


def _labels(text: str, count: int) -> list[str]:
    """The axes of an ellipsis are numbered from the right, as they broadcast."""
    before, dots, after = text.partition("...")
    unnamed = range(count - len(before + after) if dots else 0)
    return [*before, *map(str, reversed(unnamed)), *after]


def _without_repeats(term: _Term) -> _Term:
    """A label that stands twice takes the diagonal."""
    x, labels = term.x, list(term.labels)
    while label := next((each for each in labels if labels.count(each) > 1), None):
        first, second, *_ = (axis for axis, each in enumerate(labels) if each == label)
        steps = x.op.arange(x.shape[first])
        is_diagonal = x.op.Equal(steps.along(first, x.rank), steps.along(second, x.rank))
        x = x.op.Where(is_diagonal, x, 0).sum(second)
        del labels[second]
    return _Term(x, labels)


def _contracted(a: _Term, b: _Term, needed: set[str]) -> _Term:
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = ([x for x in shared if (x in needed) == is_kept] for is_kept in (True, False))
    rows, columns = ([x for x in term.labels if x not in shared] for term in (a, b))

    def matrices(term: _Term, first: list[str], second: list[str]) -> Expr:
        sizes = (product(term.sizes(labels)) for labels in (first, second))
        return term.arranged([*batch, *first, *second]).reshape(*term.sizes(batch), *sizes)

    y = matrices(a, rows, inner) @ matrices(b, inner, columns)
    return _Term(
        y.reshape(*y.shape[:-2], *a.sizes(rows), *b.sizes(columns)), batch + rows + columns
    )


@rule("MatMul")
def of_integers(op: Ops, a: Expr, b: Expr) -> Expr | None:
    if a.dtype.is_floating_point():
        return None
    if b.rank == 1:
        return (a * b).sum(-1)
    return (a.unsqueeze(-1) * (b if a.rank == 1 else b.unsqueeze(-3))).sum(-2)


@rule("MatMul")
def in_one_batch(op: Ops, a: Expr, b: Expr) -> Expr | None:
    """For runtimes that multiply only so many axes."""
    count = max(a.rank, b.rank)
    if count <= _MOST_AXES or min(a.rank, b.rank) < 2:
        return None
    leading = [[*[1] * (count - x.rank), *x.shape[:-2]] for x in (a, b)]
    batch = [functools.reduce(larger, pair) for pair in zip(*leading, strict=True)]
    left, right = (
        op.Expand(x, [*batch, 1, 1]).reshape(product(batch), *x.shape[-2:]) for x in (a, b)
    )
    return (left @ right).reshape(*batch, a.shape[-2], b.shape[-1])
