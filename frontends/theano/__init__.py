"""Arrays as Theano and Lasagne users saved them: with pickle, joblib or numpy. No graph."""

from __future__ import annotations

import re
from pathlib import Path

from irconv.files.diagnose import is_pickle, is_zip
from irconv.files.joblib import read_pickle
from irconv.files.npy import is_npy, npz_names, read_npy, read_npz
from irconv.graph.weights_alone import weights_model
from irconv.options import Reading
from irconv.registry import Frontend, Imported

_UNNAMED = re.compile(r"arr_\d{1,9}")


class TheanoFrontend(Frontend):
    name = "theano"
    description = "weights alone: lists or dicts of arrays in a pickle, joblib, .npz or .npy file"
    suffixes = (".pkl", ".pickle", ".jl", ".joblib", ".npy", ".npz")
    takes_weights_key = True

    def recognises(self, source: object) -> bool:
        return isinstance(source, Path) and (
            is_pickle(source) or is_npy(source) or bool(npz_names(source))
        )

    def is_model(self, path: Path) -> bool:
        return False

    def read(self, options: Reading) -> Imported:
        path = self.sole_file(options)
        files = [path]
        if is_npy(path):
            saved = read_npy(path)
        elif is_zip(path):
            saved = _in_order(read_npz(path))
        else:
            saved, files = read_pickle(path)
        return Imported(weights_model(saved, path, "Theano", files, options.weights_key), files)


def _in_order(arrays: dict[str, object]) -> object:
    """`savez(path, *values)` numbers them, and Python 2 then wrote them in no order."""
    unnamed = [f"arr_{index}" for index in range(sum(map(bool, map(_UNNAMED.fullmatch, arrays))))]
    if not unnamed or not arrays.keys() >= set(unnamed):
        return arrays
    values = [arrays.pop(name) for name in unnamed]
    # `savez(path, values)`, without the star, pickles the whole list as the one array.
    listed = values[0] if len(values) == 1 and isinstance(values[0], list | dict) else values
    return {**arrays, "param values": listed}
