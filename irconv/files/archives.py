"""Zip files, as .npz, .pt and .keras files are. A member that is not compressed is mapped."""

from __future__ import annotations

import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from irconv.files.mapped import MappedFile, byte_pieces, map_file
from irconv.limits import check_expansion

_LOCAL_HEADER = struct.Struct("<26x2H")  # it ends with the sizes of the name and the extras


class Archive(zipfile.ZipFile):
    """Open it within `stored.reading`, which words its faults."""

    fp = None  # ZipFile's finaliser reads it, also where the file could not be mapped

    def __init__(self, path: Path) -> None:
        self._data = map_file(path)
        super().__init__(MappedFile(self._data))
        check_expansion(sum(member.file_size for member in self.infolist()), len(self._data))
        for member in self.infolist():
            # Python unpacks the other methods without a bound.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{member.filename} is compressed, but not with deflate")

    def verify_checksums(self) -> None:
        """Not for PyTorch's archives: torch never checks theirs, and can be told to write none."""
        for member in self.infolist():
            if member.compress_type != zipfile.ZIP_STORED:
                with self.open(member) as file:  # it compares them as it reaches the end
                    while file.read(1 << 20):
                        pass
                continue
            crc = 0
            for piece in byte_pieces(np.frombuffer(self.content(member), np.uint8)):
                crc = zlib.crc32(piece.data, crc)
            if crc != member.CRC:
                raise ValueError(f"Bad CRC-32 for file {member.filename!r}")

    def content(self, member: zipfile.ZipInfo) -> memoryview:
        """No more bytes than the archive's directory says that it has."""
        with self.open(member) as file:  # this checks the local header
            if member.compress_type != zipfile.ZIP_STORED:
                return memoryview(file.read(member.file_size))
        lengths = _LOCAL_HEADER.unpack_from(self._data, member.header_offset)
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        return self._data[start : start + member.file_size]
