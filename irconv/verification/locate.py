"""Find the first tensor at which two sides part."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from irconv.graph.dims import Dim, dims
from irconv.graph.read import Array
from irconv.verification.measure import Difference
from irconv.verification.subject import Sample, Subject

_BATCH_ELEMENTS = 1 << 26
_GROWTH = 32
"""A guess at how much larger than the input a tensor of unknown size is."""

Judge = Callable[[str, Array, Array], Difference | None]
"""Given a tensor's name and both sides' elements, what is wrong with it, if anything."""


def first_difference(
    graph: Subject, other: Subject, sample: Sample, names: Sequence[str], judge: Judge
) -> tuple[str, Difference] | None:
    """The first of these tensors that the judge objects to."""
    for batch in in_batches(graph, names, [sample]):
        mine = graph.open(batch)(sample)
        theirs = other.open(batch)(sample)
        for name in batch:
            if fault := judge(name, mine[name], theirs[name]):
                return name, fault
    return None


def in_batches(
    graph: Subject, names: Sequence[str], samples: Sequence[Sample], first: int | None = None
) -> Iterator[list[str]]:
    """As many tensors at a time as fit in memory together; in the first batch, `first` at most."""
    inputs = max((sample.inputs for sample in samples), key=lambda x: sum(a.size for a in x))
    bound: dict[Dim, int] = {}
    for port, array in zip(graph.model.graph.inputs, inputs, strict=False):
        bound.update(zip(dims(port) or (), array.shape, strict=False))
    guess = _GROWTH * sum(array.size for array in inputs)

    batch: list[str] = []
    total = 0
    for name in names:
        axes = dims(graph.values[name]) or ()
        sizes = [axis if isinstance(axis, int) else bound.get(axis) for axis in axes]
        known = math.prod(size for size in sizes if size is not None)
        count = len(samples) * (max(known, guess) if None in sizes or not axes else known)
        if batch and (total + count > _BATCH_ELEMENTS or len(batch) == first):
            yield batch
            batch, total, first = [], 0, None
        batch.append(name)
        total += count
    if batch:
        yield batch
