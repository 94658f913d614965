"""TFLite's flatbuffers, with LiteRT's interpreter as the reference."""

from __future__ import annotations

from pathlib import Path

from irconv.files.diagnose import head
from irconv.options import Reading
from irconv.registry import Frontend, Imported, require_extra

IDENTIFIER = b"TFL3"


class TfliteFrontend(Frontend):
    name = "tflite"
    description = "a TensorFlow Lite (LiteRT) file, in floats or quantised"
    suffixes = (".tflite",)

    def recognises(self, source: object) -> bool:
        return isinstance(source, Path) and head(source, 8)[4:] == IDENTIFIER

    def read(self, options: Reading) -> Imported:
        path = self.sole_file(options)
        require_extra("Reading TFLite", "tflite", "ai_edge_litert")
        from .read import read

        return read(path, options)
