"""Decompress, but never to more than a file of that size can honestly hold."""

from __future__ import annotations

import bz2
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any

from irconv import limits

_INPUT_BYTES, _OUTPUT_BYTES = 16 << 10, 1 << 20
_FAULTS = (zlib.error, lzma.LZMAError, OSError, EOFError)
_CODECS: dict[bytes, Callable[[], Any]] = {
    rb"\x78[\x01\x5e\x9c\xda]": zlib.decompressobj,
    rb"\x1f\x8b\x08": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    rb"BZh[1-9]": bz2.BZ2Decompressor,
    rb"\xfd7zXZ|\x5d\0\0": lambda: lzma.LZMADecompressor(memlimit=limits.ALWAYS_ALLOWED_BYTES),
}
# Before 0.10, joblib put `ZF` and the plain length, in hex and padded with spaces, before zlib.
_ZFILE = re.compile(rb"ZF0x[0-9a-f]+L? +")


def peek(start: bytes, size: int) -> bytes:
    """The first plain bytes of a file that begins so, whether or not it is compressed."""
    decompressor, offset = _find_codec(start)
    try:
        return decompressor.decompress(start[offset:], size) if decompressor else start[:size]
    except _FAULTS:
        return b""


def decompressed(data: memoryview) -> memoryview:
    """The plain bytes of zlib, gzip, bzip2, xz or lzma data. Other data comes back as it is.

    Streams that follow each other, as appending or a parallel compressor leaves them, are joined.
    """
    plain, rest = bytearray(), data
    while (found := _find_codec(bytes(rest[:32])))[0]:
        decompressor, offset = found
        rest = _drain(decompressor, rest[offset:], plain, len(data))
    return data if rest is data else memoryview(plain).toreadonly()


def _find_codec(start: bytes) -> tuple[Any, int]:
    offset = found.end() if (found := _ZFILE.match(start)) else 0
    codecs = (codec() for magic, codec in _CODECS.items() if re.match(magic, start[offset:]))
    return next(codecs, None), offset


def _drain(decompressor: Any, data: memoryview, plain: bytearray, file_bytes: int) -> memoryview:
    """Add one stream to `plain`, and return what follows it."""
    end = 0
    try:
        while end < len(data) and not decompressor.eof:
            pending = data[end : end + _INPUT_BYTES]
            end += len(pending)
            while not decompressor.eof and (out := decompressor.decompress(pending, _OUTPUT_BYTES)):
                plain += out
                limits.check_expansion(len(plain), file_bytes)
                pending = getattr(decompressor, "unconsumed_tail", memoryview(b""))
    except _FAULTS as error:
        raise ValueError(f"it does not decompress: {error}") from None
    if not decompressor.eof:
        raise EOFError("its compressed data ends early")
    return data[end - len(decompressor.unused_data) :]
