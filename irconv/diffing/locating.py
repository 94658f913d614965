"""Given the numbers that a graph's tensors should have, find the first layer that is at fault."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from irconv.diffing.causes import Suspect
from irconv.diffing.traces import Trace, excerpt, gap, kind, run
from irconv.diffing.verdict import Fault, Step
from irconv.graph.metadata import layer_name
from irconv.graph.moves import MOVES
from irconv.graph.runtime import CannotRunError
from irconv.verification.measure import exceeds
from irconv.verification.subject import Tensors

_HEALED = 0.01
"""A tensor with less than this part of the tolerance clears all that comes before it."""
_DOMINANT = 0.1


class Examination:
    """`model` is the other graph, if there is one, and `partners` has its name for each tensor."""

    def __init__(
        self,
        trace: Trace,
        expected: Tensors,
        tolerance: float,
        model: Trace | None = None,
        partners: Mapping[str, str] | None = None,
    ) -> None:
        self._trace, self._expected, self._tolerance = trace, expected, tolerance
        self._model, self._partners = model, partners or {}
        self._feeds = trace.inputs | {
            name: want.astype(got.dtype, copy=False)
            for name, want in expected.items()
            if isinstance(got := trace.tensors[name], np.ndarray) and got.shape == np.shape(want)
        }
        names = [name for name in trace.steps if name in expected]
        isolated = self._isolated(names)
        self.steps = {
            name: Step(
                self._layer(name),
                trace.layer(name),
                gap(trace.tensors[name], expected[name]).error,
                isolated.get(name),
            )
            for name in names
        }

    def differing(self, names: Collection[str]) -> list[str]:
        found = (name for name in names if name in self.steps)
        return [name for name in found if exceeds(self.steps[name].accumulated, self._tolerance)]

    def fault(self, ends: Collection[str], labels: tuple[str, str]) -> Fault | None:
        """What makes these tensors differ. `labels` call this graph and the other side."""
        if not (name := self._culprit(self.differing(ends))):
            return None
        nodes, _ = self._trace.region(name, self._feeds)
        others: list[ir.Node] = []
        if self._model and self._partners[name] in self._model.steps:
            bounds = {self._partners[fed] for fed in self._feeds if fed in self._partners}
            others, _ = self._model.region(self._partners[name], bounds)
        step, want = self.steps[name], self._expected[name]
        if step.isolated is None:
            alone = self._isolated([name]).get(name)
            step = self.steps[name] = dataclasses.replace(step, isolated=alone)
        piece = excerpt(self._trace.model, [name], self._feeds)
        causes = Suspect(piece, self._feeds, want, others, labels).causes(self._tolerance)

        remarks = []
        if reason := gap(self._trace.tensors[name], want).reason:
            remarks.append(f"Its result {reason}.")
        layers = [layer_name(node) for node in others or nodes if node.op_type not in MOVES]
        if len(before := list(dict.fromkeys(layers))[:-1]) > 0 and not causes:
            remarks.append(f"It could not be told apart from {', '.join(before[-5:])} before it.")
        mine, theirs = (" ".join(map(kind, region[-8:])) for region in (nodes, others))
        if others and mine != theirs and not causes:
            remarks.append(f"There {labels[0]} computes {mine}, and {labels[1]} {theirs}.")
        return Fault(step, causes, remarks)

    def _culprit(self, ends: Collection[str]) -> str | None:
        """The first layer before the ends that is wrong by itself, else the first large source."""
        reached, pending = set[str](), list(ends)
        while pending:
            name = pending.pop()
            is_suspect = name in self.steps and name not in reached
            if is_suspect and self.steps[name].accumulated > _HEALED * self._tolerance:
                reached.add(name)
                pending += self._trace.region(name, self._expected)[1]
        errors = {
            name: step.accumulated if step.isolated is None else step.isolated
            for name, step in self.steps.items()
            if name in reached
        }
        if not errors:
            return None
        limit = min(self._tolerance, _DOMINANT * max(errors.values()))
        return next((name for name, error in errors.items() if error > limit), next(iter(errors)))

    def _isolated(self, names: Collection[str]) -> dict[str, float]:
        """One run gives them all, since each layer reads the other side's tensors."""
        with suppress(CannotRunError):
            results = run(excerpt(self._trace.model, names, self._feeds), self._feeds)
            return {name: gap(results[name], self._expected[name]).error for name in names}
        return {}

    def _layer(self, name: str) -> str:
        if self._model and self._partners[name] in self._model.steps:
            return self._model.layer(self._partners[name])
        return self._trace.layer(name)
