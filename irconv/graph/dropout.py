"""Recognise dropout written by hand, such as stochastic depth, by what it does to numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from irconv.graph.read import Array
from irconv.graph.training import Training

_PROBES, _ENOUGH_DROPS = 2000, 64


def probe_shape(rank: int) -> list[int]:
    """Many small rows, since stochastic depth drops few, and whole."""
    return [64, *[3] * (rank - 1)]


def as_dropout(step: Callable[[Array], Array], shape: Sequence[int]) -> Training | None:
    """What a step does, if that is to zero some values and to scale up the others to match."""
    # Powers of two are scaled without a rounding of their own.
    x = (2.0 ** np.random.default_rng(0).integers(4, size=shape)).astype(np.float32)
    factors, shared = set[float](), {axis for axis, size in enumerate(shape) if size > 1}
    shares: list[float] = []
    with suppress(Exception):  # the user's code may raise anything
        for _ in range(_PROBES):
            ratios = step(x.copy()) / x
            factors.update(np.unique(ratios).tolist())
            shared = {axis for axis in shared if (ratios == ratios.take([0], axis)).all()}
            shares.append(float((ratios == 0).mean()))
            if len(factors) > 2 or np.count_nonzero(shares) >= _ENOUGH_DROPS:
                break
        if len(factors) == 2 and min(factors) == 0 and max(factors) > 1:
            rate = round(1 - 1 / max(factors), 6)
            if abs(np.mean(shares) - rate) <= 6 * np.std(shares) / len(shares) ** 0.5:
                return Training(noise="dropout", rate=rate, shared_axes=tuple(sorted(shared)))
    return None
