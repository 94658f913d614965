"""Darknet networks: a .cfg file and its .weights. Darknet itself is not needed."""

from __future__ import annotations

from pathlib import Path

from irconv.errors import InputError
from irconv.options import Reading
from irconv.registry import Frontend, Imported

from .dialects import Dialect
from .files import find_pair, looks_like_cfg, looks_like_weights


class DarknetFrontend(Frontend):
    name = "darknet"
    description = "a .cfg file with its .weights: YOLO v1 to v4 and v7, and classifiers"
    suffixes = (".cfg", ".weights")
    dialects = tuple(dialect.value for dialect in Dialect)

    def recognises(self, source: object) -> bool:
        return isinstance(source, Path) and (looks_like_cfg(source) or looks_like_weights(source))

    def is_weights(self, path: Path) -> bool:
        return path.suffix.lower() == ".weights" or looks_like_weights(path)

    def read(self, options: Reading) -> Imported:
        from .network import translate

        if not isinstance(options.source, Path):
            raise InputError(f"A {type(options.source).__name__} is no Darknet file.")
        return translate(*find_pair(options.source, options.weights), options)
