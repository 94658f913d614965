"""TFLite's operators, a family a file. Importing them fills the table."""

from . import control, detection, elementwise, layers, mediapipe, recurrent, reductions, shapes

__all__ = [
    "control",
    "detection",
    "elementwise",
    "layers",
    "mediapipe",
    "recurrent",
    "reductions",
    "shapes",
]
