"""Keep torch's chatter off the screen, and its pages of advice out of error messages."""

from __future__ import annotations

import io
import logging
import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from irconv.errors import Error, InputError

_LONGEST = 300


@contextmanager
def quietly() -> Iterator[None]:
    """Drop what this thread prints and logs. The caller's other threads are still heard."""
    if os.environ.get("IRCONV_DEBUG"):
        yield
        return
    thread, make_record = threading.get_ident(), logging.getLogRecordFactory()

    def muted_record(*args: object, **kwargs: object) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if threading.get_ident() == thread:
            record.levelno = logging.NOTSET - 1  # below the level of any handler
        return record

    stdout, stderr = _Muted(sys.stdout), _Muted(sys.stderr)
    logging.setLogRecordFactory(muted_record)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
        ):
            yield
    finally:
        logging.setLogRecordFactory(make_record)
        stdout.thread = stderr.thread = (
            None  # a log handler that was made meanwhile keeps its stream
        )


class _Muted:
    """A stream that ignores one thread."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()
        self.thread: int | None = threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self.thread else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def loading(failure: str) -> Iterator[None]:
    """Let torch read a file quietly, and take whatever it raises for that file's fault."""
    try:
        with quietly():
            yield
    except Error:
        raise
    except Exception as error:  # torch's errors have no common base
        raise InputError(f"{failure}: {reason(error)}") from None


def root_cause(error: BaseException) -> BaseException:
    while error.__cause__:
        error = error.__cause__
    return error


def reason(error: BaseException) -> str:
    """One line on what first went wrong."""
    cause = root_cause(error)
    lines = re.sub(r"\x1b\[\d+m", "", str(cause)).strip().splitlines() or [""]
    line = lines[-1] if "TorchScript interpreter" in lines[0] else lines[0]
    return f"{type(cause).__name__}: {line[:_LONGEST]}"
