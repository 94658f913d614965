"""Compositions of `keras.ops` that also take the symbolic tensors of a Functional model."""

import math
from collections.abc import Sequence
from typing import Any

from keras import KerasTensor, layers, ops


def weight(inputs: KerasTensor, shape: Sequence[int], **options: Any) -> KerasTensor:
    """A weight by itself. Only layers hold weights here, so it is a table's one row."""
    table = layers.Embedding(1, math.prod(shape), **options)
    return ops.reshape(table(zeros_along(inputs)), shape)


def symbolic(inputs: KerasTensor, constant: Any) -> KerasTensor:
    """Tie a constant to the graph."""
    return ops.take(ops.expand_dims(constant, 0), zeros_along(inputs), axis=0)


def zeros_along(x: KerasTensor, axis: int | None = None) -> KerasTensor:
    """A 0, or one for each place along an axis. It reads no size and no element."""
    if axis is None:
        return ops.sum(ops.cast(ops.ravel(x)[:0, ...], "int32"))
    nothing = ops.expand_dims(ops.swapaxes(x, 0, axis), 1)[:, :0]
    return ops.sum(ops.cast(nothing, "int32"), axis=tuple(range(1, x.ndim + 1)))


def positions_along(x: KerasTensor, axis: int) -> KerasTensor:
    return ops.cumsum(zeros_along(x, axis) + 1, axis=0) - 1


def attend(layer: Any, mask: Any, query: Any, value: Any = None, key: Any = None) -> Any:
    """A sequence of nothing but padding gives the mean of its values, not 0."""
    value, key = (query, query) if value is None else (value, key)
    has_keys = ops.any(mask, axis=-1, keepdims=True)
    key = ops.where(has_keys[:, 0], key, 0)
    return layer(query, value, key, attention_mask=mask | ~has_keys)


def without_padding_gradient(rows: KerasTensor, ids: Any, padding: int) -> KerasTensor:
    is_padding = ops.expand_dims(ops.equal(ids, padding), -1)
    return ops.where(is_padding, ops.stop_gradient(rows), rows)


def divide_towards_zero(a: KerasTensor, b: KerasTensor) -> KerasTensor:
    return ops.floor_divide(ops.subtract(a, ops.fmod(a, b)), b)


def fake_quantize(x: KerasTensor, scale: Any, zero: Any, lowest: int, highest: int) -> KerasTensor:
    """Round to the nearest level. Within their range, the gradient passes as if it did not."""
    levels = ops.minimum(ops.maximum(x / scale, lowest - zero), highest - zero)
    return (levels + ops.stop_gradient(ops.round(levels) - levels)) * scale


def unsigned_zeros(x: KerasTensor) -> KerasTensor:
    """Keras's argmax and argmin, and JAX's top_k, take -0.0 to be less than 0.0."""
    return ops.where(ops.equal(x, 0), ops.zeros_like(x), x)


def local_response_norm(
    x: KerasTensor, size: int, alpha: float, beta: float, bias: float
) -> KerasTensor:
    """Normalise each channel by the energy of the `size` channels around it."""
    margins = [(0, 0)] * (x.ndim - 1) + [((size - 1) // 2, size // 2)]
    squares, channels = ops.pad(ops.square(x), margins), x.shape[-1]
    energy = squares[..., :channels]
    for start in range(1, size):
        energy = energy + squares[..., start : start + channels]
    return x * ops.power(energy * (alpha / size) + bias, -beta)


def pad_from_within(x: KerasTensor, margins: Sequence[Any], mode: str) -> KerasTensor:
    """Pad any axis with its "edge" or, for "reflect", with its mirror image."""
    for axis, (before, after) in enumerate(margins):
        lead = (slice(None),) * axis
        if mode == "edge":
            first = [x[(*lead, slice(1))]] * before
            last = [x[(*lead, slice(-1, None))]] * after
        else:
            first = [ops.flip(x[(*lead, slice(1, before + 1))], axis)] if before else []
            last = [ops.flip(x[(*lead, slice(-after - 1, -1))], axis)] if after else []
        x = ops.concatenate([*first, x, *last], axis) if before or after else x
    return x


def pixel_shuffle(x: KerasTensor, size: int) -> KerasTensor:
    """As `ops.depth_to_space`, but adjacent channels become adjacent pixels."""
    order = ops.transpose(ops.reshape(ops.arange(x.shape[-1]), (-1, size * size)))
    return ops.depth_to_space(ops.take(x, ops.ravel(order), axis=-1), size)


def grouped_conv(x: KerasTensor, kernel: KerasTensor, groups: int, **options: Any) -> KerasTensor:
    """As `ops.conv`, which takes no groups in a Functional model."""
    pairs = zip(ops.split(x, groups, -1), ops.split(kernel, groups, -1), strict=True)
    return ops.concatenate([ops.conv(*pair, **options) for pair in pairs], -1)


def dilate(kernel: KerasTensor, rates: Sequence[int]) -> KerasTensor:
    """Put zeros between the taps of a kernel."""
    for axis, rate in enumerate(rates):
        taps = kernel.shape[axis]
        margins = [(0, int(other == axis)) for other in range(kernel.ndim)]
        places = range((taps - 1) * rate + 1)
        sources = [taps if place % rate else place // rate for place in places]
        kernel = ops.take(ops.pad(kernel, margins), ops.array(sources), axis)
    return kernel


def gather_nd(x: KerasTensor, indices: KerasTensor, batch_dims: int = 0) -> KerasTensor:
    """Pick the parts of `x` whose coordinates are the last axis of `indices`."""
    sizes, depth = ops.shape(x), indices.shape[-1]
    batch, rest = sizes[:batch_dims], sizes[batch_dims + depth :]
    ones = [1] * (indices.ndim - 1 - batch_dims)
    flat = ops.reshape(ops.arange(math.prod(batch)), [*batch, *ones])
    for axis, size in enumerate(sizes[batch_dims : batch_dims + depth]):
        index = ops.mod(ops.cast(indices[..., axis], "int32"), size)
        flat = ops.add(ops.multiply(flat, size), index)
    rows = ops.reshape(x, [math.prod(sizes[: batch_dims + depth]), *rest])
    return ops.take(rows, flat, axis=0)


def scatter_nd(
    x: KerasTensor,
    indices: KerasTensor,
    updates: KerasTensor,
    reduction: str | None = None,
) -> KerasTensor:
    """Update the parts of `x` whose coordinates are the last axis of `indices`."""
    sizes, depth = ops.shape(x), indices.shape[-1]
    rows = ops.reshape(ops.cast(indices, "int32"), (-1, depth))
    rows = ops.mod(rows, ops.convert_to_tensor(sizes[:depth], "int32"))
    updates = ops.reshape(updates, (-1, *sizes[depth:]))
    return ops.scatter_update(x, rows, updates, reduction=reduction)


def coordinates(indices: KerasTensor, axis: int) -> KerasTensor:
    """Complete indices along one axis with each element's place along the others."""
    ones = ops.ones_like(indices, "int32")
    places = [ops.cumsum(ones, axis=other) - 1 for other in range(indices.ndim)]
    places[axis] = ops.cast(indices, "int32")
    return ops.stack(places, axis=-1)
