"""A Keras model's own files. Keras writes them, so they need the model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from irconv.errors import InputError
from irconv.options import Reading
from irconv.weight_formats import Target, WeightFormat, Wrapper

from ..checkpoint import TENSORFLOW

if TYPE_CHECKING:
    from irconv.weight_formats import Tensors


class KerasWeights(WeightFormat):
    name = "keras"
    description = "a .keras, .h5 or .weights.h5 file of the model given to --into"
    suffixes = (".keras", ".h5", ".hdf5")
    convention = TENSORFLOW

    def open(self, options: Reading) -> Target | None:
        from .target import KerasModel

        return KerasModel(options)

    def write(
        self, tensors: Tensors, path: Path, like: Path | None, wrapper: Wrapper | None
    ) -> None:
        raise InputError(f"Only a model can be saved as {path.name}. Give yours with --into.")
