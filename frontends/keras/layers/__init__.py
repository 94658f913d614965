"""Keras's built-in layers. Importing a family puts it in the table."""

from . import (  # noqa: F401
    activations,
    attention,
    categories,
    convolution,
    core,
    merging,
    normalisation,
    pooling,
    preprocessing,
    recurrent,
    reshaping,
)
