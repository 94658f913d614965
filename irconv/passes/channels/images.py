"""Tell which inputs are the images that `--swap-rb`, `--mean` and `--std` mean."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import onnx_ir as ir

from irconv.errors import InputError
from irconv.graph.dims import Dim, dims, is_static
from irconv.graph.images import image_orders
from irconv.graph.read import attr, is_op, required

ImageAxes = Mapping[str, int]
"""The channel axis of each input, by name."""

COLOUR = (3, 4)
_USUAL = (3, 4, 1)


def find_images(model: ir.Model, flag: str, channels: Iterable[int] | None = None) -> ImageAxes:
    """The image inputs with the first of these numbers of channels that any has.

    By default, colour images come before grey ones, and those before any other image.
    """
    counts = _USUAL if channels is None else tuple(channels)
    orders = image_orders(model)
    axes = {port: orders[port][1] for port in model.graph.inputs if port in orders}
    for port in model.graph.inputs:
        if port not in axes and (axis := _guess_axis(port, counts)) is not None:
            axes[port] = axis
    if not axes and len(model.graph.inputs) == 1 and len(dims(model.graph.inputs[0]) or ()) == 2:
        axes = {model.graph.inputs[0]: 1}  # rows of features

    sizes = {port: channel_count(port, axis) for port, axis in axes.items()}
    choices = [[port for port in axes if sizes[port] == count] for count in counts]
    choices.append([port for port in axes if channels is None or isinstance(sizes[port], str)])
    if not (ports := next(filter(None, choices), None)):
        wanted = "" if channels is None else f" of {counts[0]} channels"
        found = ", ".join(f"{port.name} {port.shape}" for port in model.graph.inputs) or "none"
        raise InputError(f"{flag} needs an image input{wanted}, and the inputs are: {found}.")
    if passed_on := [port.name for port in ports if port.is_graph_output()]:
        raise InputError(f"{flag} cannot change {passed_on[0]}, which is an output too.")
    return {port.name or "": axes[port] for port in ports}


def channel_count(port: ir.Value, axis: int) -> Dim:
    """Exporters may leave the axis dynamic, though a convolution that reads it fixes its size."""
    size = (dims(port) or ())[axis]
    for node, index in port.uses() if isinstance(size, str) and axis == 1 else ():
        if is_op(node, "Conv") and index == 0 and is_static(kernel := dims(required(node, 1))):
            return int(kernel[1] * attr(node, "group", 1))
    return size


def _guess_axis(port: ir.Value, counts: Iterable[int]) -> int | None:
    """Where no convolution tells: the one usual place that has such a size."""
    sizes = dims(port) or ()
    if len(sizes) not in (3, 4):
        return None
    for count in counts:
        if places := [axis for axis in (len(sizes) - 3, len(sizes) - 1) if sizes[axis] == count]:
            is_batch = len(sizes) == 3 and count == 1
            return places[0] if len(places) == 1 and not is_batch else None
    return None
