"""Build the subtraction of a mean, and the division by a deviation, into a model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from irconv.graph.build import Builder
from irconv.graph.dims import dims, rank
from irconv.graph.metadata import Role
from irconv.graph.read import Array, array, attr, is_op, is_stored, operand, required, scalar
from irconv.graph.tensors import derived
from irconv.graph.window import Window
from irconv.passes.channels.changes import CannotFoldError, Changes, insert_after
from irconv.passes.channels.flow import RESHAPES, along, carried, per_channel
from irconv.passes.channels.images import ImageAxes
from irconv.passes.channels.layer import MixingLayer
from irconv.passes.channels.statistics import find_normalised, fitted


@dataclass(frozen=True, eq=False)
class _Pending:
    """What a value's readers expect is `(value - mean) / std`, with vectors along `axis`."""

    axis: int
    mean: Array
    std: Array


def normalise_input(
    model: ir.Model, mean: ArrayLike = 0, std: ArrayLike = 1, images: ImageAxes | None = None
) -> None:
    """Make the model compute `model((x - mean) / std)`, folding as much as is exact.

    Before: x -> Conv(W, b)
    After:  x -> Conv(W / std, b - sum(W * mean / std))
    Or:     x -> Sub(mean) -> Conv(W / std, b)            if the Conv pads

    Each is a number, one for each channel, or an image. Padding adds zeros to the normalised
    image, which no bias can stand for, so there the mean stays a node of its own.
    """
    images = images or find_normalised(model, mean, std)
    ports = [port for port in model.graph.inputs if port.name in images]
    axes = {port: images[port.name or ""] for port in ports}
    means = {port: fitted(mean, "--mean", port, axes[port]) for port in ports}
    stds = {port: fitted(std, "--std", port, axes[port]) for port in ports}

    def fold(*, with_mean: bool) -> bool:
        starts = {}
        for port, axis in axes.items():
            offset = per_channel(means[port] if with_mean else np.zeros(()), port, axis)
            scale = per_channel(stds[port], port, axis)
            # In float16, folded weights would be rounded far more than the image is.
            if offset is None or scale is None or not port.dtype or port.dtype.bitwidth < 32:
                return False
            starts[port] = _Pending(axis, offset, scale)
        try:
            _follow(model, starts)
        except CannotFoldError:
            return False
        return True

    if fold(with_mean=True):
        return
    is_std_folded = fold(with_mean=False)
    for port in ports:
        _prepend(model, port, means[port], np.ones(()) if is_std_folded else stds[port])


def _prepend(model: ir.Model, port: ir.Value, mean: Array, std: Array) -> None:
    assert port.dtype is not None
    dtype = port.dtype.numpy()

    def build(b: Builder) -> ir.Value:
        x = port
        with b.layer("normalise"):
            if mean.any():
                x = b.Sub(x, b.stored(f"{port.name}.mean", mean.astype(dtype), Role.CONSTANT))
            if (std != 1).any():
                x = b.Div(x, b.stored(f"{port.name}.std", std.astype(dtype), Role.CONSTANT))
        return x

    insert_after(model, port, build)


def _follow(model: ir.Model, starts: dict[ir.Value, _Pending]) -> None:
    changes = Changes(model, "unnormalised")
    pending = {port: p for port, p in starts.items() if p.mean.any() or (p.std != 1).any()}
    for node in model.graph.all_nodes():
        given = [pending.get(value) if value else None for value in node.inputs]
        if not any(given) or is_op(node, "Shape", "Size"):
            continue
        if is_op(node, "Concat"):
            result: _Pending | None = _concat(node, given)
        elif is_op(node, "Add", "Sub", "Mul", "Div"):
            result = _arithmetic(changes, node, given)
        elif given[0] and not any(given[1:]):
            result = _through(changes, node, given[0])
        else:
            raise CannotFoldError(node)
        if result and (result.mean.any() or (result.std != 1).any()):
            if node.outputs[0].is_graph_output():
                raise CannotFoldError(node.outputs[0])
            pending[node.outputs[0]] = result
            changes.alters(node.outputs[0])
    changes.commit()


def _through(changes: Changes, node: ir.Node, given: _Pending) -> _Pending | None:
    """Plan what a node needs, and return what is still to be done to its output."""
    mean, std = given.mean, given.std
    key = mean.tobytes(), std.tobytes()
    if (place := carried(node, given.axis)) and _commutes(node, given):
        return _Pending(place.axis, place.spread(mean), place.spread(std))
    layer = MixingLayer.of(node)
    if layer and layer.is_foldable and layer.input_axis == given.axis:
        if mean.any():
            if is_op(node, "ConvTranspose") or _pads(node):
                raise CannotFoldError(node)
            layer.shift(changes, 1, layer.response(-mean / std), key)
        layer.scale(changes, inputs=1 / std)
        return None
    is_norm = is_op(node, "BatchNormalization") and not attr(node, "training_mode")
    if is_norm and given.axis == 1 and is_stored(node.inputs[1]) and is_stored(node.inputs[3]):
        changes.weight(node, 1, derived(lambda gamma: gamma / std, required(node, 1)), key)
        changes.weight(node, 3, derived(lambda mu: mu * std + mean, required(node, 3)), (key, 3))
        return None
    raise CannotFoldError(node)


def _commutes(node: ir.Node, given: _Pending) -> bool:
    """Whether normalising after the node gives what normalising before it does."""
    if is_op(node, "Pad") and attr(node, "mode", "constant") == "constant":
        return not given.mean.any() and (operand(node, 2) is None or scalar(node.inputs[2]) == 0)
    if is_op(node, "AveragePool") and attr(node, "count_include_pad"):
        return not (given.mean.any() and (_pads(node) or attr(node, "ceil_mode")))
    if is_op(node, "MaxPool", "GlobalMaxPool"):
        return bool((given.std > 0).all())
    moves = ("Transpose", "Slice", "Pad", "SpaceToDepth", *RESHAPES)
    return is_op(node, *moves, "AveragePool", "GlobalAveragePool", "Resize")


def _pads(node: ir.Node) -> bool:
    window = Window.of_node(node) if is_op(node, "Conv", "AveragePool") else None
    if window and attr(node, "auto_pad", "").startswith("SAME"):
        window = window.same((dims(required(node)) or [None] * (2 + len(window.kernel)))[2:])
        return window is None or any(window.pads)
    return bool(window and any(window.pads))


def _arithmetic(changes: Changes, node: ir.Node, given: list[_Pending | None]) -> _Pending:
    """The model's own scaling carries the mean along, and its own shift takes the mean up."""
    position = 0 if given[0] else 1
    own, x, constant = given[position], required(node, position), array(node.inputs[1 - position])
    vector = None if own is None or constant is None else per_channel(constant, x, own.axis)
    if own is None or vector is None or (position and is_op(node, "Sub", "Div")):
        raise CannotFoldError(node)
    if is_op(node, "Mul", "Div"):
        mean = own.mean * vector if is_op(node, "Mul") else own.mean / vector
        return _Pending(own.axis, mean, own.std)
    term = vector * own.std + (own.mean if is_op(node, "Sub") else -own.mean)
    assert x.dtype is not None
    tensor = ir.Tensor(along(term, x, own.axis).astype(x.dtype.numpy()))
    changes.weight(node, 1 - position, tensor, (own.axis, rank(x), term.tobytes()))
    return _Pending(own.axis, np.zeros_like(term), own.std)


def _concat(node: ir.Node, given: list[_Pending | None]) -> _Pending:
    axis, parts = next(filter(None, given)).axis, []
    for index, part in enumerate(given):
        ones = per_channel(np.ones(()), required(node, index), axis)
        if ones is None or (part and part.axis != axis):
            raise CannotFoldError(node)
        parts.append(np.stack([part.mean, part.std] if part else [ones - 1, ones]))
    if attr(node, "axis") % (rank(node.outputs[0]) or 1) == axis:
        return _Pending(axis, *np.concatenate(parts, 1))
    if any((part != parts[0]).any() for part in parts):
        raise CannotFoldError(node)
    return _Pending(axis, *parts[0])
