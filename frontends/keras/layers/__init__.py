"""Keras's built-in layers. Importing a family puts it in the table."""

from . import (  # noqa: F401
    activations,
    attention,
    convolution,
    core,
    merging,
    normalisation,
    pooling,
    preprocessing,
    recurrent,
    reshaping,
)
