"""Stand-ins for what Keras spells with operators that TFLite lacks, or runs badly."""

from __future__ import annotations

import math
from types import ModuleType, SimpleNamespace
from typing import Any

import tensorflow as tf
from keras import layers, ops

from irconv.options import Precision


def substitute(module: ModuleType, precision: Precision | None) -> None:
    """Make one generated module call the stand-ins. Keras itself stays as it is."""
    functions: dict[str, Any] = {f.__name__: f for f in (argmax, argmin, bitwise_not, nonzero)}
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
    """Keras unstacks the indices as int64."""
    return tf.unstack(tf.cast(tf.where(x), tf.int32), axis=1)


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
