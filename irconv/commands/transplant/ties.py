"""Where the graphs leave a choice between layers, try each, and let the numbers decide."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from irconv.commands.transplant.matching.pairs import AmbiguousError, Choices, Tie

_MOST_TRIALS = 64

Trial = Callable[[Choices], tuple[Sequence[Tie], float]]
"""Fills the target, and gives the ties that it met and the share of its tensors that agree."""


def decide(trial: Trial, *, is_checked: bool) -> Choices:
    """If no choice agrees throughout, a later check can name the cause; else it is an error."""
    choices: dict[int, int] = {}
    (ties, best), left = trial(choices), _MOST_TRIALS
    done: set[object] = set()
    while best < 1 and (first := next((tie for tie in ties if tie.place not in done), None)):
        done.add(first.place)
        group = [tie for tie in ties if tie.place == first.place]
        options = itertools.product(*(range(len(tie.candidates)) for tie in group))
        for picks in itertools.islice(options, left):
            left -= 1
            tried = choices | {tie.index: pick for tie, pick in zip(group, picks, strict=True)}
            met, share = trial(tried)
            if share > best:
                choices, ties, best = tried, met, share
            if best == 1:
                break
    if best < 1 and not is_checked and (tie := next((x for x in ties if not x.is_named), None)):
        raise AmbiguousError(f"The source of {tie.target}", tie.candidates)
    return choices
