"""TensorFlow's graphs, by way of tf2onnx."""

from __future__ import annotations

from pathlib import Path

from irconv.errors import InputError
from irconv.options import Reading
from irconv.registry import Frontend, Imported, require_extra

from ..tflite import TfliteFrontend
from .forms import form_of


class TensorFlowFrontend(Frontend):
    name = "tensorflow"
    description = "a SavedModel, a frozen .pb, or a checkpoint's .meta"
    suffixes = (".pb", ".pbtxt", ".meta", ".tflite")

    def recognises(self, source: object) -> bool:
        return isinstance(source, Path) and form_of(source) is not None

    def read(self, options: Reading) -> Imported:
        if not isinstance(options.source, Path):
            raise InputError(f"A {type(options.source).__name__} is no TensorFlow file.")
        lite = TfliteFrontend()  # `--from tensorflow` takes its files too
        if lite.recognises(options.source) or options.source.suffix.lower() in lite.suffixes:
            return lite.read(options)
        require_extra("Reading TensorFlow", "tensorflow", "tensorflow", "tf2onnx")
        from .read import read

        return read(options.source, options)
