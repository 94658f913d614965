"""Read a text file however an editor saved it."""

from __future__ import annotations

import math
from pathlib import Path

from charset_normalizer import from_bytes

from irconv.files.diagnose import head
from irconv.limits import LimitError

MAX_BYTES = 64 << 20

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    data = head(path, max_bytes + 1)
    if len(data) > max_bytes:
        raise LimitError.past("text", f"{path} is over {max_bytes >> 20} MB")
    return decode(data)


def decode(data: bytes) -> str:
    """As text with no byte-order mark and only \\n. A comment may be in any other code page."""
    found = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # The library ranks readings as prose. These files are code, whose blanks a wrong one dilutes.
    text = max(map(str, found), key=lambda x: sum(map(x.count, " \n")) / (len(x) or 1), default="")
    text = text.replace("\ufeff", "").replace("\xa0", " ").rstrip("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
