"""An .npz file for `chainer.serializers.load_npz`. It needs no Chainer."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from irconv.weight_formats import Convention, WeightFormat, Wrapper

if TYPE_CHECKING:
    from irconv.weight_formats import Tensors


class ChainerWeights(WeightFormat):
    name = "chainer"
    description = "an .npz file for Chainer's load_npz"
    suffixes = (".npz",)
    convention = Convention(
        words={"weight": "W", "bias": "b", "scale": "gamma", "shift": "beta"}
        | {"mean": "avg_mean", "variance": "avg_var"},
        epsilon=2e-5,
    )

    def write(
        self, tensors: Tensors, path: Path, like: Path | None, wrapper: Wrapper | None
    ) -> None:
        from irconv.files.npy import write_npz

        write_npz(path, tensors)
