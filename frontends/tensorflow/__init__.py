"""TensorFlow's graphs and TFLite's, by way of tf2onnx."""

from __future__ import annotations

from pathlib import Path

from irconv.errors import InputError
from irconv.options import Reading
from irconv.registry import Frontend, Imported, require_extra

from .forms import form_of


class TensorFlowFrontend(Frontend):
    name = "tensorflow"
    description = "a SavedModel, a frozen .pb, a checkpoint's .meta, or a .tflite file"
    suffixes = (".pb", ".pbtxt", ".meta", ".tflite")

    def recognises(self, source: object) -> bool:
        return isinstance(source, Path) and form_of(source) is not None

    def read(self, options: Reading) -> Imported:
        if not isinstance(options.source, Path):
            raise InputError(f"A {type(options.source).__name__} is no TensorFlow file.")
        require_extra("Reading TensorFlow", "tensorflow", "tensorflow", "tf2onnx")
        from .read import read

        return read(options.source, options)
