"""Stand-ins for what Keras spells with operators that TFLite lacks, or runs badly."""

from __future__ import annotations

import math
from types import ModuleType, SimpleNamespace
from typing import Any

import tensorflow as tf
from keras import layers, ops

from irconv.options.values import Precision


def substitute(module: ModuleType, precision: Precision | None) -> None:
    """Make one generated module call the stand-ins. Keras itself stays as it is."""
    functions: dict[str, Any] = {
        f.__name__: f for f in (argmax, argmin, bitwise_not, nonzero, scatter_update)
    }
    if precision == "int8":
        functions["pad"] = pad
    vars(module).update(
        ops=SimpleNamespace(**vars(ops) | functions),
        layers=SimpleNamespace(**vars(layers) | {"UpSampling2D": UpSampling2D}),
    )


def argmax(x: Any, axis: int, keepdims: bool = False) -> Any:
    """Keras tests the sign bit of zeros first."""
    places = tf.argmax(x, axis, tf.int32)
    return tf.expand_dims(places, axis) if keepdims else places


def argmin(x: Any, axis: int, keepdims: bool = False) -> Any:
    places = tf.argmin(x, axis, tf.int32)
    return tf.expand_dims(places, axis) if keepdims else places


def bitwise_not(x: Any) -> Any:
    """TopK reverses the order of integers with it."""
    return (x.dtype.max if x.dtype.is_unsigned else -1) - x


def nonzero(x: Any) -> Any:
    """Keras unstacks the indices as int64, and TFLite cannot unstack an empty tensor."""
    places = tf.cast(tf.where(x), tf.int32)
    return [places[:, axis] for axis in range(places.shape[1])]


def scatter_update(x: Any, indices: Any, updates: Any, reduction: str | None = None) -> Any:
    """The converter has no maximum or minimum, and adds up updates that should replace each other.

    It also clears what is replaced by a product, which leaves NaN of an infinity.
    """
    if reduction not in (None, "max", "min"):
        return ops.scatter_update(x, indices, updates, reduction=reduction)
    sizes, depth = ops.shape(x), indices.shape[-1]
    rows = sum(indices[:, axis] * math.prod(sizes[axis + 1 : depth]) for axis in range(depth))
    count, width = math.prod(sizes[:depth]), math.prod(sizes[depth:])
    table, updates = tf.reshape(x, [count, width]), tf.reshape(updates, [-1, width])
    last = tf.math.unsorted_segment_max(tf.range(tf.shape(rows)[0]), rows, count)
    if reduction is None:  # the table's own row serves where there is no update
        own = tf.range(count)
        result = tf.gather(tf.concat([table, updates], 0), tf.where(last < 0, own, last + count))
    else:
        reduce = getattr(tf.math, f"unsorted_segment_{reduction}")
        combine = tf.maximum if reduction == "max" else tf.minimum
        result = tf.where(last[:, None] < 0, table, combine(table, reduce(updates, rows, count)))
    return tf.reshape(result, sizes)


def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Any:
    """Before a max pool, the least element serves as well as -inf, which has no int8 scale."""
    if isinstance(constant_values, float) and constant_values == -math.inf:
        constant_values = ops.min(x)
    return ops.pad(x, pad_width, mode, constant_values)


class UpSampling2D(layers.UpSampling2D):  # type: ignore[misc]
    """Keras repeats pixels by tiling in five dimensions, where TFLite has one operator."""

    def call(self, inputs: Any) -> Any:
        if self.interpolation != "nearest" or inputs.dtype != tf.float32:
            return super().call(inputs)
        sizes = ops.shape(inputs)[1:3]
        return tf.image.resize(
            inputs, [a * b for a, b in zip(sizes, self.size, strict=True)], "nearest"
        )
