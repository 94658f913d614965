"""Read a text file however an editor saved it."""

from __future__ import annotations

import codecs
from pathlib import Path

from irconv.files.diagnose import head
from irconv.limits import LimitError

MAX_BYTES = 64 << 20

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    data = head(path, max_bytes + 1)
    if len(data) > max_bytes:
        raise LimitError.past("text", f"{path} is over {max_bytes >> 20} MB")
    return decode(data)


def decode(data: bytes) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, as text with no byte-order mark and only \\n."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if encoding := encoding or _unmarked_utf16(data[:64]):
        text = data.decode(encoding, errors="replace")
    else:
        try:
            text = data.decode("utf-8")
        except UnicodeDecodeError:
            text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    text = text.replace("\ufeff", "").replace("\xa0", " ").rstrip("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _unmarked_utf16(start: bytes) -> str | None:
    even, odd = start[::2], start[1::2]
    if odd and all(even) and not any(odd):
        return "utf-16-le"
    if odd and all(odd) and not any(even):
        return "utf-16-be"
    return None
