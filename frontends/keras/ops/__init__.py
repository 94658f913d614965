"""The nodes that `keras.ops`, and in Keras 2 TensorFlow's functions, leave in a model."""

from . import arithmetic, indexing, reductions, shapes, tensorflow  # noqa: F401
