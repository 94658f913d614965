"""The error of each layer, in each comparison. It costs further runs, and is measured on demand."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass

from irconv import events
from irconv.graph.runtime import CannotRunError
from irconv.report import Check
from irconv.verification.locate import in_batches
from irconv.verification.measure import behind, difference
from irconv.verification.steps import is_random
from irconv.verification.subject import Sample, Subject, is_float


@dataclass(frozen=True)
class Profile:
    name: str
    tolerance: float
    errors: dict[str, float]
    """By tensor, as accumulated."""
    layers: dict[str, str]
    """The layer that computes each of them."""
    check: Check | None
    """None for the comparison that failed."""


_profiles: ContextVar[list[Profile] | None] = ContextVar("profiles", default=None)


@contextmanager
def profiling() -> Iterator[list[Profile]]:
    """Collect a profile of each comparison that is made meanwhile."""
    token = _profiles.set(found := list[Profile]())
    try:
        yield found
    finally:
        _profiles.reset(token)


def note_profile(
    got: Subject, want: Subject, sample: Sample, tolerance: float, check: Check | None
) -> None:
    if (profiles := _profiles.get()) is None:
        return
    events.step("Measuring the error of each layer")
    graph, other = (want, got) if want.is_graph else (got, want)
    drawn = behind(graph.model, is_random)
    shared = [n for n in graph.shared_with(other) if n not in drawn and is_float(graph.values[n])]
    [mine], [theirs] = got.run([sample]), want.run([sample])
    known = [name for name in shared if name in mine and name in theirs]
    errors = {name: difference(mine[name], theirs[name]).error for name in known}
    last = {graph.layer_of(name): name for name in shared}
    with suppress(CannotRunError):  # not every framework shows its inner tensors
        for batch in in_batches(graph, [n for n in last.values() if n not in errors], [sample]):
            mine, theirs = got.open(batch)(sample), want.open(batch)(sample)
            errors |= {name: difference(mine[name], theirs[name]).error for name in batch}
    layers = {name: graph.layer_of(name) for name in shared if name in errors}
    ordered = {name: errors[name] for name in layers}
    profiles.append(Profile(f"{got.label} against {want.label}", tolerance, ordered, layers, check))
