"""Whether a module and its graph agree at other sizes than the traced ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import onnx_ir as ir
import torch

from irconv.checking.decisions import is_choice
from irconv.checking.measures import default_tolerance, difference
from irconv.checking.noise import HEADROOM
from irconv.checking.samples import ranges
from irconv.graph.read import Array
from irconv.runtime.sessions import CannotRunError, Runner, open_session

from .inputs import drawn
from .network import Input, Network, to_array, to_tensor
from .reference import run

Results = dict[str, torch.Tensor]
Shapes = tuple[tuple[int, ...], ...]
Draw = Callable[[Shapes, int], list[torch.Tensor]]
_MOST_ROUNDING, _DRAWS = 1e-2, 3


class Trials:
    """Runs the module and its graph on the same drawn inputs."""

    def __init__(
        self,
        network: Network,
        inputs: Sequence[Input],
        traced: Sequence[torch.Tensor],
        model: ir.Model,
    ) -> None:
        self._network, self._inputs, self._traced, self._model = network, inputs, traced, model
        self._session = functools.cache(lambda: open_session(model))
        self._tolerance = functools.cache(lambda: default_tolerance(model))
        self._has_choices = any(map(is_choice, model.graph))
        self._rounding = functools.cache(self._traced_errors)

    def is_other_branch(self, shapes: Shapes) -> bool:
        """Tokens and masks are varied too: where all are alike, any attention gives the same."""
        return self._differs(shapes, self._plain) or (
            not all(x.is_floating_point() for x in self._traced)
            and self._differs(shapes, self._varied)
            and self._agrees_where_traced(self._varied)
        )

    def _differs(self, shapes: Shapes, draw: Draw) -> bool:
        """Another branch shows on every draw; rounding errors, and near ties, on only some."""
        for seed in range(_DRAWS):
            if (results := self._run(tensors := draw(shapes, seed))) is None:
                return False
            if (errors := _errors(self._model, self._session(), tensors, results)) is None:
                limits = (self._network.longest(port.name) for port in self._inputs)
                return all(max(x, default=0) <= n for x, n in zip(shapes, limits, strict=True))
            if all(self._is_rounding(name, error, draw) for name, error in errors.items()):
                return False
            if not (max(errors.values()) <= _MOST_ROUNDING or self._has_choices):
                break
        return True

    def _is_rounding(self, name: str, error: float, draw: Draw) -> bool:
        return error <= self._tolerance() or (
            error <= _MOST_ROUNDING and error <= HEADROOM * self._rounding(draw).get(name, 0)
        )

    def _agrees_where_traced(self, draw: Draw) -> bool:
        errors = self._rounding(draw).values()
        return bool(errors) and all(error <= _MOST_ROUNDING for error in errors)

    def _traced_errors(self, draw: Draw) -> dict[str, float]:
        """Each output's error where the trace holds. On noise, Whisper's encoder has 7e-4."""
        tensors = draw(tuple(tuple(x.shape) for x in self._traced), 0)
        results = self._run(tensors)
        return (results and _errors(self._model, self._session(), tensors, results)) or {}

    def _run(self, tensors: Sequence[torch.Tensor]) -> Results | None:
        try:
            return run(self._network, self._inputs, tensors)[0]
        except Exception:  # the user's code may raise anything
            return None

    def _plain(self, shapes: Shapes, seed: int) -> list[torch.Tensor]:
        return [drawn(shape, x.dtype, seed) for shape, x in zip(shapes, self._traced, strict=True)]

    def _varied(self, shapes: Shapes, seed: int) -> list[torch.Tensor]:
        tensors, bounds = self._plain(shapes, seed), next(ranges.ranges_to_try(self._model, turn=0))
        for index, port in enumerate(self._model.graph.inputs):
            if not tensors[index].is_floating_point():
                values = ranges.draw(port, shapes[index], bounds[index], (seed, index))
                tensors[index] = to_tensor(values)
        return tensors


def _wide(array: Array) -> Array:
    return array.astype("float32") if array.dtype.name == "bfloat16" else array


def _errors(
    model: ir.Model, session: Runner, tensors: Sequence[torch.Tensor], results: Results
) -> dict[str, float] | None:
    """None if the graph does not run."""
    try:
        arrays = session([to_array(tensor) for tensor in tensors])
    except CannotRunError:
        return None
    return {
        port.name or "": difference(_wide(array), _wide(to_array(results[port.name]))).error
        if port.name in results
        else math.inf
        for port, array in zip(model.graph.outputs, arrays, strict=True)
    }
