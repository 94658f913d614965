"""Whether a module and its graph agree at other sizes than the traced ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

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
        self._has_choices = any(map(is_choice, model.graph))
        self._rounding_errors: dict[bool, dict[str, float]] = {}

    def is_other_branch(self, shapes: Shapes) -> bool:
        """Tokens and masks are varied too: where all are alike, any attention gives the same."""
        if self._differs(shapes, varied=False):
            return True
        if all(x.is_floating_point() for x in self._traced):
            return False
        return self._differs(shapes, varied=True) and self._agrees_where_traced()

    @functools.cached_property
    def _session(self) -> Runner:
        return open_session(self._model)

    @functools.cached_property
    def _tolerance(self) -> float:
        return default_tolerance(self._model)

    def _differs(self, shapes: Shapes, *, varied: bool) -> bool:
        """Another branch shows on every draw; rounding errors, and near ties, on only some."""
        for seed in range(_DRAWS):
            if (results := self._run(tensors := self._draw(shapes, seed, varied))) is None:
                return False
            if (errors := _errors(self._model, self._session, tensors, results)) is None:
                limits = (self._network.longest(port.name) for port in self._inputs)
                return all(max(x, default=0) <= n for x, n in zip(shapes, limits, strict=True))
            if all(self._is_rounding(name, error, varied) for name, error in errors.items()):
                return False
            if not (max(errors.values()) <= _MOST_ROUNDING or self._has_choices):
                break
        return True

    def _is_rounding(self, name: str, error: float, varied: bool) -> bool:
        return error <= self._tolerance or (
            error <= _MOST_ROUNDING and error <= HEADROOM * self._rounding(varied).get(name, 0)
        )

    def _agrees_where_traced(self) -> bool:
        errors = self._rounding(varied=True).values()
        return bool(errors) and all(error <= _MOST_ROUNDING for error in errors)

    def _rounding(self, varied: bool) -> dict[str, float]:
        """Each output's error where the trace holds. On noise, Whisper's encoder has 7e-4."""
        if varied not in self._rounding_errors:
            tensors = self._draw(tuple(tuple(x.shape) for x in self._traced), 0, varied)
            results = self._run(tensors)
            errors = _errors(self._model, self._session, tensors, results) if results else None
            self._rounding_errors[varied] = errors or {}
        return self._rounding_errors[varied]

    def _run(self, tensors: Sequence[torch.Tensor]) -> Results | None:
        try:
            return run(self._network, self._inputs, tensors)[0]
        except Exception:  # the user's code may raise anything
            return None

    def _draw(self, shapes: Shapes, seed: int, varied: bool) -> list[torch.Tensor]:
        tensors = [drawn(size, x.dtype, seed) for size, x in zip(shapes, self._traced, strict=True)]
        if varied:
            bounds = next(ranges.ranges_to_try(self._model, turn=0))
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
