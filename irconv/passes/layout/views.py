"""Where the sweep keeps each value: in which tensor, with its axes in which order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import onnx_ir as ir

from irconv.graph import Layout, functions, metadata
from irconv.graph.build import Builder
from irconv.graph.dims import Dims, dims, rank, set_dims
from irconv.graph.images import image_orders, is_spatial
from irconv.graph.read import all_values, attr, is_stored, required
from irconv.graph.reshape import constant_shape

Perm = tuple[int, ...]
Item = TypeVar("Item")


def identity(count: int) -> Perm:
    return tuple(range(count))


def permute(items: Sequence[Item], perm: Sequence[int]) -> tuple[Item, ...]:
    return tuple(items[axis] for axis in perm)


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(perm.index(axis) for axis in range(len(perm)))


class View(NamedTuple):
    """`tensor == value.transpose(perm)`"""

    tensor: ir.Value
    perm: Perm


class Views:
    def __init__(self, model: ir.Model, *, is_channels_last: bool) -> None:
        self.model = model
        self.made: dict[object, ir.Value] = {}
        """Rearranged tensors, so that each is made once and a shared weight stays shared."""
        self.spatial = {node for node in model.graph.all_nodes() if is_spatial(node)}
        self._is_channels_last = is_channels_last
        self._images = image_orders(model)
        self._earlier = {value: metadata.perm(value) for value in all_values(model.graph)}
        self._views: dict[ir.Value, View] = {}

    def of(self, value: ir.Value) -> View:
        return self._views.get(value) or View(value, identity(rank(value) or 0))

    def dims(self, value: ir.Value) -> Dims:
        """The sizes that a value had before the sweep."""
        tensor, perm = self.of(value)
        return permute(dims(tensor) or (), inverse(perm))

    def image_perm(self, value: ir.Value) -> Perm | None:
        """The order in which the target's convolutions want this value, if it is an image."""
        order = self._images.get(value)
        if order and self._is_channels_last:
            return permute(order, functions.to_last(len(order)))
        return order

    def port_perm(self, value: ir.Value, layout: Layout) -> Perm | None:
        """None for a port that is no image, or that has its channels neither first nor last."""
        order = self._images.get(value)
        if order is None or order not in (identity(len(order)), functions.to_first(len(order))):
            return None
        return permute(order, functions.to_last(len(order))) if layout == "nhwc" else order

    def total_perm(self, value: ir.Value, perm: Perm | None) -> Perm | None:
        """`perm` on top of what an earlier sweep did to the value."""
        earlier = self._earlier.get(value)
        return permute(earlier, perm) if earlier and perm else earlier or perm

    def hold(self, value: ir.Value, perm: Perm) -> None:
        """Record that a value's producer now gives it in this order."""
        if perm != identity(len(perm)):
            set_dims(value, permute(dims(value) or (), perm))
            metadata.set_perm(value, self.total_perm(value, perm))
            self._views[value] = View(value, perm)

    def absorb(self, transpose: ir.Node) -> bool:
        """A Transpose computes nothing: its output is another view of the same tensor."""
        if (count := rank(required(transpose))) is None:
            return False
        tensor, perm = self.of(required(transpose))
        moves = attr(transpose, "perm") or identity(count)[::-1]
        self._views[transpose.outputs[0]] = View(tensor, permute(inverse(moves), perm))
        return True

    def is_free(self, graph: ir.Graph | None, value: ir.Value, perm: Perm) -> bool:
        """Whether having the value in this order takes no new Transpose at run time."""
        tensor, moves = self._route(value, perm)
        return (
            is_stored(tensor) or (graph, tensor, moves) in self.made or _keeps_order(tensor, moves)
        )

    def arranged(self, b: Builder, value: ir.Value, perm: Perm | None = None) -> ir.Value:
        """The value with its axes in this order; by default, as before the sweep."""
        tensor, moves = self._route(value, perm)
        if moves == identity(len(moves)):
            return tensor
        key = (b.graph, tensor, moves)
        if key not in self.made:
            sizes = dims(tensor) or ()
            shape = constant_shape(sizes, permute(sizes, moves))
            if shape and _keeps_order(tensor, moves):
                self.made[key] = b.Reshape(tensor, shape)
            else:
                self.made[key] = b.Transpose(tensor, perm=moves)
        return self.made[key]

    def feed(self, node: ir.Node, perm: Perm | None = None, count: int = 1) -> None:
        """Give a node its first `count` inputs in this order, and the others as they were."""
        b = Builder(self.model, node)
        for index, value in enumerate(node.inputs):
            if value is not None:
                wanted = perm if index < count else None
                node.replace_input_with(index, self.arranged(b, value, wanted))

    def _route(self, value: ir.Value, perm: Perm | None) -> tuple[ir.Value, Perm]:
        tensor, held = self.of(value)
        return tensor, inverse(held) if perm is None else permute(inverse(held), perm)


def _keeps_order(tensor: ir.Value, moves: Perm) -> bool:
    """Whether only axes of size 1 move, so that the elements stay where they are."""
    sizes = dims(tensor) or ()
    long_axes = [axis for axis in moves if sizes[axis] != 1]
    return long_axes == sorted(long_axes)
