"""Fit a mean or a deviation, as the user gives it, to an input."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from irconv import events
from irconv.errors import InputError
from irconv.graph.dims import dims, is_static
from irconv.graph.read import Array
from irconv.passes.channels.flow import along
from irconv.passes.channels.images import ImageAxes, find_images


def find_normalised(model: ir.Model, mean: ArrayLike, std: ArrayLike) -> ImageAxes:
    """The inputs that these statistics are for."""
    for flag, statistic in ("--mean", np.asarray(mean)), ("--std", np.asarray(std)):
        if statistic.ndim == 1 and statistic.size > 1:
            return find_images(model, flag, [statistic.size])
    return find_images(model, "--mean or --std")


def fitted(statistic: ArrayLike, flag: str, port: ir.Value, axis: int) -> Array:
    """A mean or deviation in the shape that broadcasts against an input."""
    values, sizes = np.asarray(statistic, np.float64), dims(port) or ()
    if port.dtype is None or not port.dtype.is_floating_point():
        raise InputError(
            f"{flag} needs an input of floats, and {port.name} is {port.dtype}.\n"
            "Start after its Cast with --inputs."
        )
    if not values.size or not np.isfinite(values).all() or (flag == "--std" and not values.all()):
        raise InputError(f"{flag} must be finite numbers{', none zero' * (flag == '--std')}.")
    if values.size == 1:
        return values.reshape(())
    if values.size == max(values.shape) and (
        isinstance(sizes[axis], str) or sizes[axis] == values.size
    ):
        return along(values, port, axis)
    image = _as_image(values, flag, port, axis)
    rows = image.reshape(len(image), -1)
    if (rows == rows[:, :1]).all():
        return along(rows[:, 0], port, axis)
    first = len(sizes) - image.ndim
    extent = [size for index, size in enumerate(sizes) if index >= first and index != axis]
    if not is_static(extent) or any(np.greater(extent, image.shape[1:])):
        numbers = ",".join(f"{number:.6g}" for number in rows.mean(1))
        raise InputError(
            f"{flag} is an image of the size {list(image.shape[1:])}, and {port.name} is "
            f"{port.shape}.\nFix its size with --input-shape, or give {flag} {numbers}."
        )
    if tuple(extent) != image.shape[1:]:
        events.warn(
            f"{flag} is cropped about its centre, from {list(image.shape[1:])} to {extent}."
        )
    margins = [(have - need) // 2 for have, need in zip(image.shape[1:], extent, strict=True)]
    window = [slice(start, start + need) for start, need in zip(margins, extent, strict=True)]
    return np.moveaxis(image[:, *window], 0, axis - first)


def _as_image(values: Array, flag: str, port: ir.Value, axis: int) -> Array:
    """Channels-first, without a batch axis. It may come in the input's layout, or the other."""
    sizes = dims(port) or ()
    has_batch = len(sizes) != 3 or axis == 1
    count = len(sizes) - has_batch
    if values.ndim == count + 1 and len(values) == 1:
        values = values[0]
    if values.ndim == count - 1 > 1 or (values.ndim == 1 and count == 2):
        return values[np.newaxis]
    places = [axis - len(sizes), 0, -1] if values.ndim == count > 1 else []
    for channels in sizes[axis], 1:
        for place in places:
            if values.shape[place] == channels:
                return np.moveaxis(values, place, 0)
    raise InputError(
        f"{flag} has the shape {list(values.shape)}, which does not fit {port.name} {port.shape}.\n"
        "Give one number, one for each channel, or an image."
    )
