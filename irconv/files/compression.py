"""Decompress, but never to more than a file of that size can honestly hold."""

from __future__ import annotations

import bz2
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any

ALWAYS_ALLOWED_BYTES = 256 << 20
MAX_RATIO = 50  # trained weights shrink by a tenth, and heavily pruned ones to a tenth

_PIECE_BYTES = 1 << 20
_FAULTS = (zlib.error, lzma.LZMAError, OSError, EOFError)
_CODECS: dict[bytes, Callable[[], Any]] = {
    rb"\x78[\x01\x5e\x9c\xda]": zlib.decompressobj,
    rb"\x1f\x8b\x08": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    rb"BZh[1-9]": bz2.BZ2Decompressor,
    rb"\xfd7zXZ|\x5d\0\0": lambda: lzma.LZMADecompressor(memlimit=ALWAYS_ALLOWED_BYTES),
}
# Before 0.10, joblib put `ZF` and the plain length, in hex and padded with spaces, before zlib.
_ZFILE = re.compile(rb"ZF0x[0-9a-f]+L? +")


def check_expansion(plain_bytes: int, file_bytes: int) -> None:
    if plain_bytes > (limit := max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * file_bytes)):
        raise ValueError(
            f"it would unpack to over {limit:,} bytes, too many for a file of {file_bytes:,}"
        )


def peek(start: bytes, size: int) -> bytes:
    """The first plain bytes of a file that begins so, whether or not it is compressed."""
    decompressor, offset = _find_codec(start)
    try:
        return decompressor.decompress(start[offset:], size) if decompressor else start[:size]
    except _FAULTS:
        return b""


def decompressed(data: memoryview) -> memoryview:
    """The plain bytes of zlib, gzip, bzip2, xz or lzma data. Other data comes back as it is."""
    decompressor, offset = _find_codec(bytes(data[:32]))
    return _drain(decompressor, data[offset:]) if decompressor else data


def _find_codec(start: bytes) -> tuple[Any, int]:
    offset = found.end() if (found := _ZFILE.match(start)) else 0
    codecs = (codec() for magic, codec in _CODECS.items() if re.match(magic, start[offset:]))
    return next(codecs, None), offset


def _drain(decompressor: Any, data: memoryview) -> memoryview:
    plain = bytearray()
    try:
        for start in range(0, len(data), _PIECE_BYTES):
            pending = data[start : start + _PIECE_BYTES]
            while not decompressor.eof and (out := decompressor.decompress(pending, _PIECE_BYTES)):
                plain += out
                check_expansion(len(plain), len(data))
                pending = getattr(decompressor, "unconsumed_tail", memoryview(b""))
    except _FAULTS as error:
        raise ValueError(f"it does not decompress: {error}") from None
    if not decompressor.eof:
        raise EOFError("its compressed data ends early")
    return memoryview(plain).toreadonly()
