"""The operators that torch's exporters get wrong, most of them only at edge values.

A translation takes a builder and then the operator's arguments, in the order of its schema.
Tensors are values; numbers, lists and strings are themselves.
"""

from . import attention, elementwise, indexing, reductions, resizing, sizes
from .table import TRANSLATIONS, Translation

__all__ = [
    "TRANSLATIONS",
    "Translation",
    "attention",
    "elementwise",
    "indexing",
    "reductions",
    "resizing",
    "sizes",
]
