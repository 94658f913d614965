"""Each ONNX operator in TFLite's. Importing a family enters it in the table."""

from . import (  # noqa: F401
    control,
    elementwise,
    indexing,
    layers,
    quantisation,
    reductions,
    resize,
    shapes,
    suppression,
)
