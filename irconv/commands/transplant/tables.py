"""Position embeddings, which a model may look up, slice, or add whole."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from irconv.commands.transplant.placement import element_indices, variables_in
from irconv.graph.indices import RESHAPES
from irconv.graph.read import array, is_op, producer, required, upstream_of


@dataclass(frozen=True)
class Table:
    """A matrix that is read whatever the inputs' values."""

    tensor: ir.TensorProtocol
    """All of it, though the graph may hold only the first rows."""
    starts_at_zero: bool
    """Whether the model takes as many rows as it needs, from the first on."""

    @property
    def shape(self) -> list[int]:
        return long_axes(self.tensor.shape.numpy())

    def fills(self, other: Table) -> bool:
        """A model for shorter sequences takes the first rows."""
        (rows, width), (other_rows, other_width) = self.shape, other.shape
        is_longer = rows > other_rows and self.starts_at_zero
        return width == other_width and (rows == other_rows or is_longer)


def long_axes(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def table_of(node: ir.Node, weight: ir.Value, from_inputs: Container[str]) -> Table | None:
    tensor = weight.const_value
    if tensor is None or len(sizes := long_axes(tensor.shape.numpy())) != 2:
        return None
    is_fixed = is_op(node, "Gather", "Slice") and node.outputs[0].name not in from_inputs
    if not is_fixed and not is_op(node, "Add"):
        return None
    for variable in variables_in(tensor).values():
        is_longer = (
            variable.size > tensor.size and long_axes(variable.shape.numpy())[1:] == sizes[1:]
        )
        if is_longer and (element_indices(tensor).ravel() == np.arange(tensor.size)).all():
            return Table(variable, starts_at_zero=True)
    return Table(tensor, is_fixed and _starts_at_zero(required(node, 1)))


def _starts_at_zero(indices: ir.Value) -> bool:
    indices = upstream_of(indices, *RESHAPES, "Cast", "Expand", "Tile")
    if cut := producer(indices, "Slice"):
        return all(_starts_at_zero(required(cut, index)) for index in (0, 1))
    counting = producer(indices, "Range")
    elements = array(required(counting) if counting else indices)
    return elements is not None and elements.flat[:1].tolist() == [0]
