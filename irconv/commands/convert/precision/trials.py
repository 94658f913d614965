"""Measure the error of one quantisation after another, on the artifact itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from irconv.checking import hidden
from irconv.checking.measures import QuantisedMeasure, pooled
from irconv.checking.subject import Sample, Subject
from irconv.passes.quantise import Plan
from irconv.runtime.sessions import Runner

from .data import spread

MOST_SAMPLES, _MOST_FOR_ROUGH = 32, 8


class Trials:
    def __init__(
        self, graph: Subject, samples: Sequence[Sample], load: Callable[[ir.Model, Plan], Runner]
    ) -> None:
        """`load` writes a model by a plan, and opens that with the kernels that users get."""
        self._graph, self._load, self._measure = graph, load, QuantisedMeasure(graph.model)
        self._samples, skipped = spread(samples, MOST_SAMPLES), self._measure.skipped
        silent = hidden.silent_outputs(graph, self._samples, skipped)
        among = graph.values.keys() - skipped - set(graph.outputs)
        earlier = hidden.earlier_tensors(graph, self._samples, silent, among)
        self._names = [*earlier, *(name for name in graph.outputs if name not in skipped)]

    def error(self, plan: Plan, *, is_rough: bool = False) -> float:
        """At the tensors that the check will compare."""
        graph, names = self._graph, self._names
        samples = spread(self._samples, _MOST_FOR_ROUGH) if is_rough else self._samples
        run = Subject("a trial", graph.model, lambda model: self._load(model, plan)).open(names)
        reduced, exact = (
            pooled(list(map(run, samples)), names),
            pooled(graph.run(samples, names), names),
        )
        errors = (self._measure.difference(name, reduced[name], exact[name]) for name in names)
        return max((each.error for each in errors), default=0)
