"""What shape inference alone tells of a run: whether the sizes fit, and what it would cost."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import onnx_ir as ir

from irconv.checking.samples.axes import Shapes
from irconv.graph.costs import multiply_adds
from irconv.graph.dims import set_dims, total_size
from irconv.graph.inference import ShapeError, infer
from irconv.graph.metadata import perm
from irconv.graph.read import is_op
from irconv.graph.window import overhangs

_MOST_MULTIPLY_ADDS = 1 << 38
_MOST_ELEMENTS = 1 << 26
"""In one tensor. GPT-2 at its longest input is within both, once."""


@dataclass(frozen=True)
class Forecast:
    fits: bool
    cost: float
    """As a part of what irconv spends on sizes of its own choice."""
    is_complete: bool
    """Not if the data decide how much a layer computes, as durations do in speech synthesis."""
    overhangs: int
    """How many pools have a window that is larger than their input."""


class DryRun:
    def __init__(self, model: ir.Model) -> None:
        self._original = model
        self._known: dict[Shapes, Forecast] = {}

    def __call__(self, shapes: Shapes) -> Forecast:
        if shapes not in self._known:
            self._known[shapes] = self._forecast(shapes)
        return self._known[shapes]

    @functools.cached_property
    def _model(self) -> ir.Model:
        return self._original.clone()

    def _forecast(self, shapes: Shapes) -> Forecast:
        model, work, largest, fits = self._model, 0, 0, True
        for port, shape in zip(model.graph.inputs, shapes, strict=True):
            set_dims(port, [shape[axis] for axis in perm(port) or range(len(shape))])
        try:
            for node in model.graph:
                infer(node, model)
                work += multiply_adds(node, model) or 0
                largest = max(largest, total_size(node.outputs))
        except ShapeError:
            fits = False
        cost = max(work / _MOST_MULTIPLY_ADDS, largest / _MOST_ELEMENTS)
        layers = (x for x in model.graph if is_op(x, "Conv", "ConvTranspose", "Gemm", "MatMul"))
        is_complete = all(multiply_adds(node, model) is not None for node in layers)
        return Forecast(fits, cost, is_complete, sum(map(overhangs, model.graph)))
