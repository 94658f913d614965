"""Standard streams that never fail: a closed pipe or a full disk must not change the outcome."""

from __future__ import annotations

import io
import os
import sys
from typing import Any, TextIO


class _Sink(io.FileIO):
    """Drops what cannot be written, and remembers why."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return os.write(self.fileno(), data)
        except OSError as error:
            self.error = error
            return len(data)


def text_stream(descriptor: int, encoding: str | None) -> TextIO:
    """A name may hold what the locale cannot spell. Closing the stream leaves the descriptor."""
    buffer = io.BufferedWriter(_Sink(descriptor, "w", closefd=False))
    return io.TextIOWrapper(buffer, encoding, errors="backslashreplace", line_buffering=True)


def replace_standard_streams() -> None:
    # A file must not take the number of a missing stream, and with it all that is printed.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = text_stream(1, getattr(sys.stdout, "encoding", None))
    sys.stderr = text_stream(2, getattr(sys.stderr, "encoding", None))


def lost_output(stream: TextIO) -> OSError | None:
    """Why what was printed did not arrive. A reader that has left, as `head` does, had enough."""
    stream.flush()
    error = getattr(getattr(stream.buffer, "raw", None), "error", None)
    return None if isinstance(error, BrokenPipeError) else error
