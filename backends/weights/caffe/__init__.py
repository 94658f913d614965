"""A caffemodel, to be loaded with the prototxt that it was filled for. It needs no Caffe."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from irconv.options import Reading
from irconv.weight_formats import Convention, Target, WeightFormat, Wrapper

if TYPE_CHECKING:
    from irconv.weight_formats import Tensors


class CaffeWeights(WeightFormat):
    name = "caffe"
    description = "a .caffemodel"
    suffixes = (".caffemodel",)
    convention = Convention(
        words={"weight": "0", "bias": "1", "scale": "0", "shift": "1"},
        epsilon=1e-5,
        keeps_order=True,
    )

    def open(self, options: Reading) -> Target | None:
        from irconv.frontends.caffe.files import is_weights

        from .target import Prototxt

        source = options.source
        if not isinstance(source, Path) or is_weights(source):
            return None
        return Prototxt(source, options)

    def write(
        self, tensors: Tensors, path: Path, like: Path | None, wrapper: Wrapper | None
    ) -> None:
        from .caffemodel import write_caffemodel

        write_caffemodel(tensors, path)
