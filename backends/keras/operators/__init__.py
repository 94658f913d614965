"""One file for each family of operators. Importing them fills the table."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    control,
    convolution,
    indexing,
    linear,
    norms,
    padding,
    pooling,
    quantisation,
    random,
    recurrent,
    reductions,
    resize,
    shapes,
    training,
)
