"""The operators that torch's exporters lack or get wrong, many of them only at edge values.

A translation takes a builder and then the operator's arguments, in the order of its schema.
Tensors are values; numbers, lists and strings are themselves.
"""

from . import (
    attention,
    elementwise,
    indexing,
    matrices,
    pooling,
    recurrence,
    reductions,
    resizing,
    sizes,
    training,
)
from .table import TRANSLATIONS, Translation

__all__ = [
    "TRANSLATIONS",
    "Translation",
    "attention",
    "elementwise",
    "indexing",
    "matrices",
    "pooling",
    "recurrence",
    "reductions",
    "resizing",
    "sizes",
    "training",
]
