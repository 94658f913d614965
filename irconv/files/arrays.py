"""NumPy's .npy and .npz files, told by their content. Pickled objects in them are refused."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from irconv.errors import InputError
from irconv.files.diagnose import head, unreadable


def is_numpy_file(path: Path) -> bool:
    return head(path, 6).startswith((b"\x93NUMPY", b"PK"))


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The arrays by name. That of a .npy file is `arr_0`, as the first unnamed one of a .npz is."""
    if not is_numpy_file(path):
        raise InputError(f"{path} is no .npy or .npz file. Save it with numpy.savez.")
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise unreadable(path, error) from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or holds more than plain arrays: {error}") from None
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError(f"{path} is a zip file, but not one of arrays. Save it with numpy.savez.")
    return arrays
