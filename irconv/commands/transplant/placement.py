"""Map a layer's weights back to the framework's variables that they came from.

The passes only transpose, reshape and slice a weight, and record each such step. Applying the
same steps to an array of indices gives each element's position in its variable.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
import onnx_ir as ir

from irconv.graph.moves import recorded_move
from irconv.graph.read import Array
from irconv.graph.tensors import lazy

VARIABLE = "irconv.variable"
"""In a tensor's `meta`: the key of the variable whose elements it holds."""


def mark(tensor: ir.TensorProtocol, key: str) -> None:
    tensor.meta[VARIABLE] = key


def mark_initializers(model: ir.Model) -> dict[str, ir.TensorProtocol]:
    """Take each initializer for a variable of its name."""
    stored = model.graph.initializers.items()
    tensors = {key: value.const_value for key, value in stored if value.const_value is not None}
    for key, tensor in tensors.items():
        mark(tensor, key)
    return tensors


def variables_in(tensor: ir.TensorProtocol) -> dict[str, ir.TensorProtocol]:
    if key := tensor.meta.get(VARIABLE):
        return {key: tensor}
    move = recorded_move(tensor)
    return {k: v for part in (move.sources if move else ()) for k, v in variables_in(part).items()}


def element_indices(tensor: ir.TensorProtocol) -> Array:
    """Each element's place among those of `variables_in`, end to end; -1 if it is in none."""
    starts, total = {}, 0
    for key, variable in variables_in(tensor).items():
        starts[key], total = total, total + variable.size
    dtype = np.int32 if total < 2**31 else np.int64

    def numbers(leaf: ir.TensorProtocol) -> Array:
        if (start := starts.get(leaf.meta.get(VARIABLE, ""))) is None:
            return np.full(leaf.size, -1, dtype)
        return np.arange(start, start + leaf.size, dtype=dtype)

    return _replay(tensor, numbers)


def rebuilt(tensor: ir.TensorProtocol, variables: Mapping[str, Array]) -> ir.TensorProtocol:
    """What the tensor would be, had these variables held these values."""
    if variables.keys().isdisjoint(variables_in(tensor)):
        return tensor

    def elements(leaf: ir.TensorProtocol) -> Array:
        key = leaf.meta.get(VARIABLE, "")
        return variables[key] if key in variables else leaf.numpy()

    return lazy(lambda: _replay(tensor, elements), tensor.shape.numpy(), tensor.dtype)


def _replay(tensor: ir.TensorProtocol, leaf: Callable[[ir.TensorProtocol], Array]) -> Array:
    move = recorded_move(tensor)
    if move is None or VARIABLE in tensor.meta:
        return leaf(tensor).reshape(tensor.shape.numpy())
    return move.apply(*(_replay(source, leaf) for source in move.sources))


class Filling:
    """The new values of a target's variables, in the arrangement that its framework has."""

    def __init__(self, variables: Mapping[str, ir.TensorProtocol]) -> None:
        self._variables = variables
        self.values: dict[str, Array] = {}
        self._gaps: dict[str, Array] = {}

    def is_whole(self, key: str) -> bool:
        return key in self.values and key not in self._gaps

    def set(self, key: str, values: Array) -> None:
        self.values[key] = values
        self._gaps.pop(key, None)

    def put(self, operand: ir.TensorProtocol, values: Array) -> None:
        """Set the variables' elements so that the operand holds `values`."""
        numbers, values, start = element_indices(operand).ravel(), values.ravel(), 0
        for key, variable in variables_in(operand).items():
            is_here = (numbers >= start) & (numbers < start + variable.size)
            if is_here.all():
                self._scatter(key, numbers - start, values)
            else:
                self._scatter(key, numbers[is_here] - start, values[is_here])
            start += variable.size

    def _scatter(self, key: str, places: Array, values: Array) -> None:
        if key not in self.values:
            self.values[key] = np.array(self._variables[key].numpy(), order="C")
            self._gaps[key] = np.ones(self.values[key].size, bool)
        self.values[key].reshape(-1)[places] = values
        if key in self._gaps:
            self._gaps[key][places] = False
            if not self._gaps[key].any():
                del self._gaps[key]
