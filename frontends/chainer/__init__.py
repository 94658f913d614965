"""Weights as Chainer's `save_npz` and `save_hdf5` write them. Chainer stores no graph."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from irconv.errors import InputError
from irconv.files.diagnose import is_hdf5
from irconv.files.npy import npz_names, read_npz
from irconv.graph.weights_alone import weights_model
from irconv.limits import LimitError
from irconv.options import Reading
from irconv.registry import Frontend, Imported

_PARAMETERS = {"W", "b", "gamma", "beta", "avg_mean", "w0"}


class ChainerFrontend(Frontend):
    name = "chainer"
    description = "weights alone: an .npz or HDF5 file of Chainer's serializers"

    def recognises(self, source: object) -> bool:
        if not isinstance(source, Path):
            return False
        if not is_hdf5(source):
            return _has_links(npz_names(source))
        from irconv.files import hdf5

        try:
            with hdf5.opened(source) as file:
                # Keras describes its model in attributes, and Chainer writes none.
                return not file.attrs and _has_links(name for name, _ in hdf5.walk(file, source))
        except LimitError:
            return True  # reading it names the limit
        except InputError:
            return False

    def is_model(self, path: Path) -> bool:
        return False

    def read(self, options: Reading) -> Imported:
        from irconv.files import hdf5

        path = self.sole_file(options)
        arrays = hdf5.read_datasets(path) if is_hdf5(path) else read_npz(path)
        return Imported(weights_model(arrays, path, "Chainer"), [path])


def _has_links(names: Iterable[str]) -> bool:
    return any(name.rpartition("/")[2] in _PARAMETERS for name in names)
