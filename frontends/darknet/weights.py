"""A .weights file: a header, then each layer's float32 numbers, with no names and no shapes."""

from __future__ import annotations

import math
import struct
from pathlib import Path

import numpy as np

from irconv.errors import InputError
from irconv.files.mapped import map_file
from irconv.graph.read import Array

from .dialects import Dialect

_FLOAT = np.dtype("<f4")
MAX_ELEMENTS = 2**31  # Darknet counts in C's int


class Weights:
    """Hands out the file's numbers in order, as views of its mapped bytes."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path = path
        self._data = map_file(path)
        self.size = len(self._data)
        if self.size < 16:
            raise InputError(
                f"{path} ends inside its header, after {self.size} bytes.\n"
                "Is the download complete?"
            )
        major, minor = struct.unpack_from("<2i", self._data)
        # The oldest files hold the learning rate and momentum where the version now stands.
        self.has_transposed_matrices = major > 1000 or minor > 1000
        has_long_count = 10 * major + minor >= 2 and not self.has_transposed_matrices
        self.offset = 20 if has_long_count and dialect is not Dialect.SINGLESHOTPOSE else 16

    def take(self, *shape: int) -> Array | None:
        """The next numbers; None if Darknet could not hold so many.

        Past the end of the file they are zeros that take no memory, so that the cfg can be read
        to its end, and the bytes that it needs be counted.
        """
        count = math.prod(shape)
        if count >= MAX_ELEMENTS:
            return None
        start, self.offset = self.offset, self.offset + count * _FLOAT.itemsize
        if self.offset > self.size:
            return np.broadcast_to(np.float32(0), shape)
        return np.frombuffer(self._data, _FLOAT, count, start).reshape(shape)
