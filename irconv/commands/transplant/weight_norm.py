"""A target's weight that is a direction and a length: `g * v / norm(v)`.

The graph gets it as a stored weight that comes from `v`. Once `v` is filled, `g` is its norm.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from irconv.commands.transplant.placement import Filling, rebuilt, variables_in
from irconv.graph.build import Builder
from irconv.graph.dataflow import from_inputs
from irconv.graph.edit import rewrite
from irconv.graph.metadata import Role, role
from irconv.graph.moves import Move, with_move
from irconv.graph.read import Array, is_op, is_stored
from irconv.runtime.sessions import CannotRunError, open_session

_TINY = 1e-18
"""Stands for a direction of zeros, which has no norm. Its square is still a float32."""


@dataclass(frozen=True)
class WeightNorm:
    direction: ir.TensorProtocol
    length: ir.TensorProtocol

    def norm(self, direction: Array) -> Array:
        sizes = (*[1] * (direction.ndim - len(self.length.shape)), *self.length.shape.numpy())
        axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
        return np.asarray(np.sqrt(np.square(direction, dtype=np.float64).sum(axes, keepdims=True)))

    def is_filled(self, filling: Filling) -> bool:
        return all(map(filling.is_whole, variables_in(self.direction)))

    def fill_length(self, filling: Filling) -> None:
        direction = rebuilt(self.direction, filling.values).numpy()
        filling.put(self.length, norm := self.norm(direction))
        filling.put(self.direction, np.where(norm, direction, _TINY))


def store_normed_weights(model: ir.Model) -> list[WeightNorm]:
    found, computed = [], from_inputs(model)

    def stored(b: Builder, node: ir.Node) -> ir.Value | None:
        output = node.outputs[0]
        if not is_op(node, "Mul", "Div") or output.name in computed:
            return None
        weights = [x.const_value for x in _leaves(output, computed) if role(x) == Role.PARAMETER]
        tensors = sorted(filter(None, weights), key=lambda tensor: -tensor.size)
        if len(tensors) != 2 or output.shape != tensors[0].shape:
            return None
        if (weight := _evaluated(model, output)) is None:
            return None
        if not _computes(parts := WeightNorm(*tensors), weight):
            return None
        found.append(parts)
        tensor = with_move(ir.Tensor(weight), Move(np.asarray, [parts.direction]))
        return b.stored(output.name or "", tensor, Role.PARAMETER)

    rewrite(model, stored)
    return found


def _leaves(value: ir.Value, computed: Container[str]) -> list[ir.Value]:
    """The initializers that a tensor is computed from; none if it needs an input's size."""
    reached = [value]
    for each in reached:
        if each.is_graph_input() or each.name in computed:
            return []
        node = each.producer()
        reached += (x for x in dict.fromkeys(node.inputs if node else ()) if x and x not in reached)
    return list(filter(is_stored, reached))


def _evaluated(model: ir.Model, value: ir.Value) -> Array | None:
    graph = ir.convenience.extract(model.graph, [], [value])
    try:
        return open_session(ir.Model(graph, ir_version=model.ir_version))([])[0]
    except CannotRunError:
        return None


def _computes(parts: WeightNorm, weight: Array) -> bool:
    direction, length = parts.direction.numpy(), parts.length.numpy()
    pairs = zip(length.shape[::-1], direction.shape[::-1], strict=False)
    if length.ndim > direction.ndim or any(own not in (1, other) for own, other in pairs):
        return False
    with np.errstate(all="ignore"):
        return np.allclose(weight, length * direction / parts.norm(direction), rtol=1e-4)
