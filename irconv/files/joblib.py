"""Pickles of arrays, as `pickle.dump` or any version of `joblib.dump` wrote them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from irconv.files.compression import decompressed
from irconv.files.mapped import map_file
from irconv.files.npy import parse_npy
from irconv.files.pickled_arrays import (
    ARRAY_MAKERS,
    array_from_state,
    check_array_count,
    unpickling,
)
from irconv.files.pickles import Makers, Unbuilt, Unpickler, as_text
from irconv.files.stored import companion, view
from irconv.limits import check_expansion

_MODULES = [
    f"{package}.{module}"
    for package in ("joblib", "sklearn.externals.joblib")
    for module in ("numpy_pickle", "numpy_pickle_compat")
]


def read_pickle(path: Path) -> tuple[object, list[Path]]:
    """What was saved, and every file that it was read from."""
    with unpickling(path, "pickle"):
        reader = _Reader(path)
        return reader.load(), reader.files


class _Reader:
    """joblib pickles a wrapper in each array's place, which says where the elements are."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.files = [path]
        self._companions: dict[Path, object] = {}
        self._file_bytes = self._plain_bytes = 0
        wrappers: Makers = {
            "NumpyArrayWrapper": lambda: Unbuilt(self._inline),
            "NDArrayWrapper": lambda: Unbuilt(self._beside),
            "ZNDArrayWrapper": lambda: Unbuilt(self._beside),
        }
        makers = {f"{m}.{name}": maker for m in _MODULES for name, maker in wrappers.items()}
        check_array_count(data := self._unpack(path))
        self._stream = Unpickler(data, {**ARRAY_MAKERS, **makers})

    def load(self) -> object:
        saved = self._stream.load()
        # Some scripts call `dump` once for each array, on the one file.
        more = []
        while bytes(self._stream.rest[:1]) in (b"\x80", b"c", b"("):
            more.append(self._stream.load())
        return [saved, *more] if more else saved

    def _inline(self, state: Any) -> object:
        """From joblib 0.10 on, the elements follow their wrapper in the stream."""
        stream, dtype = self._stream, state["dtype"]
        if not isinstance(dtype, np.dtype):
            raise TypeError("an array has no type")
        if dtype.hasobject:
            return stream.load()
        if state.get("numpy_array_alignment_bytes") is not None:
            stream.take(stream.take(1)[0])
        array = view(stream.rest, dtype, state["shape"], as_text(state["order"]) == "F")
        stream.take(array.nbytes)
        return array

    def _beside(self, state: Any) -> object:
        """Before, they were in a .npy file, or compressed and with no header in a .npy.z file."""
        path = companion(self._path, as_text(state["filename"]))
        if (place := path.resolve()) not in self._companions:
            self.files.append(path)
            with unpickling(path, "joblib array"):
                data = self._unpack(path)
                if "state" in state:
                    self._companions[place] = array_from_state((*state["state"][-3:], data))
                else:
                    self._companions[place] = parse_npy(data)
        return self._companions[place]

    def _unpack(self, path: Path) -> memoryview:
        """The limit on unpacked size holds for all the files together."""
        data = map_file(path)
        plain = decompressed(data)
        self._file_bytes += len(data)
        self._plain_bytes += len(plain)
        check_expansion(self._plain_bytes, self._file_bytes)
        return plain
