"""Keras 2 and 3 models, translated layer by layer from their config and weights."""

from __future__ import annotations

import sys
from pathlib import Path

from irconv.files.diagnose import head, is_hdf5
from irconv.options import Reading
from irconv.registry import Frontend, Imported


class KerasFrontend(Frontend):
    name = "keras"
    description = "a .keras or .h5 file, a JSON config with its weights, or a live Keras model"
    suffixes = (".keras", ".h5", ".hdf5")

    def recognises(self, source: object) -> bool:
        if isinstance(source, Path):
            is_container = is_hdf5(source) or head(source).lstrip().startswith((b"PK", b"{"))
            if source.is_file() and not is_container:
                return False  # spares every other format the import of h5py
            from .files import is_keras

            return is_keras(source)
        loaded = filter(None, map(sys.modules.get, ("keras", "tf_keras")))
        return any(isinstance(source, package.Model) for package in loaded)

    def is_model(self, path: Path) -> bool:
        return not path.name.lower().endswith(".weights.h5")

    def read(self, options: Reading) -> Imported:
        from .read import read

        return read(options)
