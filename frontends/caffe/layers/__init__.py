"""The translations of Caffe's layers. Importing a module registers its layers."""

from . import (  # noqa: F401
    activations,
    convolution,
    detection,
    linear,
    normalisation,
    pooling,
    recurrent,
    reductions,
    resampling,
    shapes,
    sources,
)
