"""Calibration: how large each tensor gets, and narrower ranges that give up its outliers.

onnxruntime's calibrators would hold every tensor of every sample at once.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.segments import in_batches
from irconv.checking.subject import Sample, Subject
from irconv.graph.dataflow import upstream
from irconv.graph.expr import FLOAT
from irconv.graph.read import Array
from irconv.passes.quantise import Range, is_bounded
from irconv.passes.quantise.groups import find_groups, weight_place

_BINS = 2048
_PERCENTILES = (99.999, 99.99, 99.9)
_SHARES = np.linspace(1, 0.05, 20)
"""Of each end of the whole range, for the search of the least squared error."""


class Ranges:
    def __init__(self, graph: Subject, samples: Sequence[Sample]) -> None:
        self._graph, self._samples = graph, samples
        groups = list(find_groups(graph.model))
        values = [x for group in groups for x in (*group.data.values(), *group.results)]
        names = {x.name for x in (*values, *graph.model.graph.outputs) if x.dtype == FLOAT}
        self._names = [name for name in graph.values if name in names]
        layers = [group for group in groups if weight_place(group.head)]
        before = upstream(x for group in layers for x in group.data.values()).nodes
        self._inner = {value.name for node in before for value in node.outputs}

    @functools.cached_property
    def whole(self) -> dict[str, Range]:
        """From the least to the largest value. NaN stays, so that such a tensor has no range."""
        found: dict[str, Range] = {}
        for name, x in self._tensors(self._names):
            low, high = found.get(name, (0, 0))
            found[name] = float(x.min(initial=low)), float(x.max(initial=high))
        return found

    def narrower(self) -> Iterator[tuple[str, dict[str, Range]]]:
        """Each method's name and ranges. The last layers keep theirs: an outlier is the answer."""
        whole = self.whole
        names = [x for x in whole if x in self._inner and is_bounded(*whole[x]) and any(whole[x])]
        counts = {name: np.zeros(_BINS) for name in names}
        for name, x in self._tensors(names):
            if name in counts:
                counts[name] += _histogram(x, *whole[name])
        yield "least squared error", whole | {x: _least_error(counts[x], *whole[x]) for x in names}
        for percent in _PERCENTILES:
            ranges = {name: _central(counts[name], *whole[name], percent) for name in names}
            yield f"percentile {percent}", whole | ranges

    def _tensors(self, names: Sequence[str]) -> Iterator[tuple[str, Array]]:
        ports: Sequence[ir.Value] = self._graph.model.graph.inputs
        for sample in self._samples:
            pairs = zip(ports, sample.inputs, strict=True)
            yield from ((port.name or "", x) for port, x in pairs if port.dtype == FLOAT)
        for batch in in_batches(self._graph, names, self._samples[:1]):
            for tensors in map(self._graph.open(batch), self._samples):
                yield from ((name, tensors[name]) for name in batch)


def _histogram(x: Array, low: float, high: float) -> Array:
    """Without the zeros, which every range holds exactly."""
    bins = (x[x != 0] - np.float32(low)) * np.float32(_BINS / (high - low))
    return np.bincount(bins.astype(np.intp).clip(0, _BINS - 1), minlength=_BINS)


def _central(counts: Array, low: float, high: float, percent: float) -> Range:
    edges, tail = np.linspace(low, high, _BINS + 1), counts.sum() * (100 - percent) / 100
    first, last = (
        np.searchsorted(np.cumsum(side), tail, "right") for side in (counts, counts[::-1])
    )
    return float(edges[min(first, _BINS)]), float(edges[max(_BINS - last, 0)])


def _least_error(counts: Array, low: float, high: float) -> Range:
    """What clipping costs the values outside, against what rounding costs those within."""
    centres = low + (np.arange(_BINS) + 0.5) * (high - low) / _BINS
    lows, highs = low * _SHARES[:, None], high * _SHARES[:, None]
    below, above = (np.maximum(gap, 0) ** 2 @ counts for gap in (lows - centres, centres - highs))
    errors = below[:, None] + above + counts.sum() * ((highs.T - lows) / 255) ** 2 / 12
    first, last = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[first, 0]), float(highs[last, 0])
