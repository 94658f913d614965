"""Samples and means in .npy and .npz files: plain arrays, with no pickled objects among them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from irconv.errors import InputError
from irconv.files.diagnose import is_zip
from irconv.files.npy import is_npy, npz_names, read_npy, read_npz
from irconv.files.stored import Packed


def is_numpy_file(path: Path) -> bool:
    return is_npy(path) or is_zip(path)


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The arrays by name. That of a .npy file is `arr_0`, as the first unnamed one of a .npz is."""
    if not is_npy(path) and not npz_names(path):
        raise InputError(
            f"{path} is no .npy or .npz file, or it is damaged. Save it with numpy.savez."
        )
    saved = {"arr_0": read_npy(path)} if is_npy(path) else read_npz(path)
    arrays = {}
    for name, item in saved.items():
        if not isinstance(item, np.ndarray | Packed):
            raise InputError(f"{path} holds more than plain arrays: {name} is a pickled object.")
        # A copy is aligned and can be written to, as the frameworks want their inputs.
        arrays[name] = np.array(item.unpack() if isinstance(item, Packed) else item)
    return arrays
