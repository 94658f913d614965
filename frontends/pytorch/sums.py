"""Axes that have a word of their own, and may yet be the sum of two others, as a mask's is."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from irconv.graph.dims import Dim, measure, names_in, substitute, total

from .network import Input

_MOST_GUESSES = 6


def hinted_sizes(inputs: Sequence[Input]) -> dict[str, int]:
    """What the words stand for where the module is known to run. A nameless axis is `?AXIS`."""
    known = [port for port in inputs if len(port.hints) == len(port.shape)]
    return measure([named_axes(port) for port in known], [port.hints for port in known])


def named_axes(port: Input) -> list[Dim]:
    """Nameless axes are tied by their position."""
    return [f"?{axis}" if size is None else size for axis, size in enumerate(port.shape)]


def readings(inputs: Sequence[Input]) -> list[Sequence[Input]]:
    """The inputs as they are, and with one word taken for a sum; the likeliest first.

    A module may accept a mask of any length, and pad or crop it. The trace should not follow that.
    """
    hints, likely, others = hinted_sizes(inputs), list[list[Input]](), list[list[Input]]()
    for word, size, is_mask in itertools.islice(_guesses(inputs, hints), _MOST_GUESSES):
        related = [
            dataclasses.replace(x, shape=tuple(size if a == word else a for a in x.shape))
            for x in inputs
        ]
        (likely if is_mask or word in hints else others).append(related)
    return [*likely, inputs, *others]


def _guesses(inputs: Sequence[Input], hints: dict[str, int]) -> Iterator[tuple[str, Dim, bool]]:
    sizes = [size for port in inputs for size in port.shape[1:] if isinstance(size, str)]
    if any(names_in(size) != [size] for size in sizes):
        return  # the user has said what is related
    batches = {port.shape[0] for port in inputs if len(port.shape) > 1}
    words = [word for word in dict.fromkeys(sizes) if word not in batches]
    holders = {word: [port for port in inputs if word in port.shape] for word in words}
    masks = [word for word in words if all("mask" in x.name.lower() for x in holders[word])]
    for word in [*masks, *(word for word in words if word not in masks)]:
        rest = [x for x in words if x != word and not any(x in p.shape[-1:] for p in holders[word])]
        for pair in itertools.combinations(rest, 2):
            size = total(pair)
            if size and (word not in hints or substitute(size, hints) == hints[word]):
                yield word, size, word in masks
