"""Make a model take RGB for BGR, or BGR for RGB."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.graph import functions
from irconv.graph.build import Builder
from irconv.graph.dims import dims, rank
from irconv.graph.families import ELEMENTWISE, REDUCTIONS
from irconv.graph.read import Array, array, attr, ints, is_op, is_stored, operand, required
from irconv.graph.tensors import derived
from irconv.passes.channels.changes import CannotFoldError, Changes, insert_after
from irconv.passes.channels.flow import Place, carried, named_axes
from irconv.passes.channels.images import COLOUR, ImageAxes, channel_count, find_images
from irconv.passes.channels.layer import MixingLayer


@dataclass(frozen=True, eq=False)
class _Swap:
    """A value is now `before.take(order, axis)`."""

    axis: int
    order: Array

    def moved(self, place: Place) -> _Swap:
        return _Swap(place.axis, place.spread_order(self.order))

    def matches(self, other: _Swap | None) -> bool:
        return bool(other and self.axis == other.axis and np.array_equal(self.order, other.order))


def swap_rb(model: ir.Model, images: ImageAxes | None = None) -> None:
    """Swap the first and third channel of each colour input, by reordering weights.

    Before: bgr -> Sub(mean)       -> Conv(W)
    After:  rgb -> Sub(mean[::-1]) -> Conv(W[:, ::-1])

    The swap follows the data until a layer mixes the channels. If on any path it meets an output,
    or an operator that it cannot pass, a Gather at the input does it, and no weight changes.
    """
    images = images or find_images(model, "--swap-rb", COLOUR)
    swaps = {
        port: _Swap(axis, _swapped_order(channel_count(port, axis)))
        for port in model.graph.inputs
        if (axis := images.get(port.name or "")) is not None
    }
    with suppress(CannotFoldError):
        _follow(model, swaps)  # together, so that weights which they share stay shared
        return
    for port, swap in swaps.items():
        try:
            _follow(model, {port: swap})
        except CannotFoldError as obstacle:
            _gather(model, port, swap)
            events.warn(
                f"--swap-rb cannot be folded into the weights, because of {obstacle}. "
                f"A Gather reverses the channels of {port.name}."
            )


def _swapped_order(channels: int | str) -> Array:
    """A fourth channel, alpha, stays where it is."""
    return np.array([2, 1, 0, 3] if channels == 4 else [2, 1, 0])


def _gather(model: ir.Model, port: ir.Value, swap: _Swap) -> None:
    def build(b: Builder) -> ir.Value:
        with b.layer("swap_rb"):
            return b.Gather(port, swap.order.astype(np.int64), axis=swap.axis)

    insert_after(model, port, build)


def _follow(model: ir.Model, starts: dict[ir.Value, _Swap]) -> None:
    changes, swaps = Changes(model, "swapped"), dict(starts)
    for node in model.graph.all_nodes():
        given = [swaps.get(value) if value else None for value in node.inputs]
        if not any(given) or is_op(node, "Shape", "Size"):
            continue
        swap = _through(changes, node, given)
        if swap and (swap.order != np.arange(len(swap.order))).any():
            for value in node.outputs:
                if value.is_graph_output():
                    raise CannotFoldError(value)
                swaps[value] = swap
                changes.alters(value)
    changes.commit()


def _through(changes: Changes, node: ir.Node, given: Sequence[_Swap | None]) -> _Swap | None:
    """Plan what a node needs, and return how its outputs are swapped, if they still are."""
    if is_op(node, *ELEMENTWISE) or (node.domain, node.op_type) == (functions.LAYERS, "SiLU"):
        return _broadcast(changes, node, given)
    if is_op(node, "Concat"):
        return _concat(node, given)
    swap = given[0]
    if swap is None or any(given[1:]):
        raise CannotFoldError(node)
    if place := carried(node, swap.axis):
        return swap.moved(place)
    if (layer := MixingLayer.of(node)) and layer.input_axis == swap.axis:
        return _layer(changes, layer, swap)
    if is_op(node, "BatchNormalization", "InstanceNormalization") and swap.axis == 1:
        for index in range(1, len(node.inputs)):
            _reorder(changes, node, index, 0, swap.order)
        return swap
    if is_op(node, "LRN") and swap.axis == 1 and attr(node, "size") % 2:
        return _require(node, swap, (np.diff(swap.order) == -1).all())  # its window is symmetric
    if is_op(node, "QuantizeLinear", "DequantizeLinear"):
        return _require(node, swap, dims(required(node, 1)) in ((), (1,)))
    if is_op(node, *REDUCTIONS):
        return _reduce(node, swap)
    if is_op(node, "Gather", "Slice", "Split"):
        return _pick(changes, node, swap)
    raise CannotFoldError(node)


def _require(node: ir.Node, swap: _Swap, condition: object) -> _Swap:
    if not condition:
        raise CannotFoldError(node)
    return swap


def _reorder(changes: Changes, node: ir.Node, index: int, axis: int, order: Array) -> None:
    """Reorder a weight along one axis; also one that is stored quantised, or in another type."""
    weight = required(node, index)
    maker = weight.producer()
    if is_stored(weight):
        tensor = derived(lambda elements: elements.take(order, axis), weight)
        changes.weight(node, index, tensor, (axis, order.tobytes()))
        return
    is_private = len(weight.uses()) == 1 and not weight.is_graph_output()
    if not maker or not is_private or not is_op(maker, "Cast", "DequantizeLinear"):
        raise CannotFoldError(node)
    if attr(maker, "block_size"):
        raise CannotFoldError(node)
    is_per_entry = attr(maker, "axis", 1) % (rank(weight) or 1) == axis
    _reorder(changes, maker, 0, axis, order)
    for position, value in enumerate(maker.inputs[1:], 1):
        if value is not None and is_per_entry and dims(value) not in ((), (1,)):
            _reorder(changes, maker, position, 0, order)
    changes.alters(weight)


def _broadcast(changes: Changes, node: ir.Node, given: Sequence[_Swap | None]) -> _Swap:
    """Each operand must be swapped alike, or be a weight, or be the same for all channels."""
    count = rank(node.outputs[0])
    shapes = [() if value is None else dims(value) for value in node.inputs]
    if count is None or None in shapes:
        raise CannotFoldError(node)
    gaps = [count - len(sizes or ()) for sizes in shapes]
    aligned = [s and _Swap(s.axis + gap, s.order) for s, gap in zip(given, gaps, strict=True)]
    swap = next(filter(None, aligned))
    for index, (own, sizes, gap) in enumerate(zip(aligned, shapes, gaps, strict=True)):
        if own:
            _require(node, swap, swap.matches(own))
        elif sizes and swap.axis >= gap and sizes[swap.axis - gap] != 1:
            _reorder(changes, node, index, swap.axis - gap, swap.order)
    return swap


def _concat(node: ir.Node, given: Sequence[_Swap | None]) -> _Swap:
    swap = next(filter(None, given))
    if attr(node, "axis") % (rank(node.outputs[0]) or 1) != swap.axis:
        return _require(node, swap, all(map(swap.matches, given)))
    orders: list[Array] = []
    for index, part in enumerate(given):
        sizes = dims(required(node, index))
        if not sizes or not isinstance(count := sizes[swap.axis], int):
            raise CannotFoldError(node)
        _require(node, swap, part is None or part.axis == swap.axis)
        orders.append(sum(map(len, orders)) + (part.order if part else np.arange(count)))
    return _Swap(swap.axis, np.concatenate(orders))


def _layer(changes: Changes, layer: MixingLayer, swap: _Swap) -> _Swap | None:
    """One group takes the swap up. Groups that move as wholes take their outputs along."""
    node = layer.node
    if layer.groups == 1:
        _reorder(changes, node, 1, 0 if layer.is_input_first else 1, swap.order)
        return None
    width = len(swap.order) // layer.groups
    groups = swap.order[::width] // width
    _require(node, swap, np.array_equal(Place(1, inner=width).spread_order(groups), swap.order))
    _require(node, swap, all(isinstance(size, int) for size in dims(layer.weight) or ["?"]))
    outputs = Place(1, inner=layer.outputs // layer.groups).spread_order(groups)
    _reorder(changes, node, 1, 0, swap.order if layer.is_input_first else outputs)
    if layer.bias is not None:
        _reorder(changes, node, 2, 0, outputs)
    return _Swap(1, outputs)


def _reduce(node: ir.Node, swap: _Swap) -> _Swap | None:
    count = rank(required(node)) or 0
    axes = [axis % count for axis in named_axes(node, 1, [count]) or ()]
    _require(node, swap, axes and not attr(node, "noop_with_empty_axes"))
    if swap.axis in axes:
        return None
    lost = 0 if attr(node, "keepdims", 1) else sum(axis < swap.axis for axis in axes)
    return _Swap(swap.axis - lost, swap.order)


def _pick(changes: Changes, node: ir.Node, swap: _Swap) -> _Swap | None:
    """Channels that are picked out are looked for where they now are."""
    count, places = rank(required(node)) or 0, np.argsort(swap.order)
    if is_op(node, "Slice"):
        return _slice(changes, node, swap, places)
    is_along = attr(node, "axis", 0) % count == swap.axis
    if is_op(node, "Gather"):
        if not is_along or (indices := array(operand(node, 1))) is None:
            raise CannotFoldError(node)
        _set_indices(changes, node, 1, places[indices])
        return None
    if not is_along:
        return swap
    parts = list(node.outputs)
    is_single = all((dims(part) or [0] * count)[swap.axis] == 1 for part in parts)
    _require(node, swap, is_single and not any(part.is_graph_output() for part in parts))

    def trade() -> None:
        roles = [(part.name, part.uses()) for part in parts]
        for place, (name, uses) in zip(places, roles, strict=True):
            parts[place].name = name
            for reader, index in uses:
                reader.replace_input_with(index, parts[place])

    changes.then(trade)
    return None


def _slice(changes: Changes, node: ir.Node, swap: _Swap, places: Array) -> _Swap:
    count = rank(required(node)) or 0
    starts, ends = ints(operand(node, 1)), ints(operand(node, 2))
    axes = named_axes(node, 3, [len(starts or ())])
    steps = ints(operand(node, 4)) if operand(node, 4) else [1] * len(starts or ())
    if not (starts and ends and axes and steps):
        raise CannotFoldError(node)
    at = [axis % count for axis in axes].index(swap.axis)
    wanted = places[max(starts[at], -len(places)) : ends[at] : steps[at]]
    _require(node, swap, wanted.size and np.ptp(wanted) + 1 == wanted.size)
    bounds = wanted.min(), wanted.max() + 1, 1
    for index, values, new in zip((1, 2, 4), (starts, ends, steps), bounds, strict=True):
        if operand(node, index):
            _set_indices(changes, node, index, np.array([*values[:at], new, *values[at + 1 :]]))
    return _Swap(swap.axis, np.argsort(wanted))


def _set_indices(changes: Changes, node: ir.Node, index: int, indices: Array) -> None:
    dtype = required(node, index).dtype
    assert dtype is not None
    tensor = ir.Tensor(np.asarray(indices, dtype.numpy()))
    changes.weight(node, index, tensor, tensor.tobytes())
