"""The operators that PyTorch has a call for. Importing this fills the table."""

from . import (  # noqa: F401
    control,
    dense,
    elementwise,
    images,
    indexing,
    norms,
    quantisation,
    recurrent,
    reductions,
    shapes,
    training,
)
