"""Keep torch's chatter off the screen, and its pages of advice out of error messages."""

from __future__ import annotations

import io
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from irconv.errors import Error, InputError

_LONGEST = 300


@contextmanager
def quietly() -> Iterator[None]:
    if os.environ.get("IRCONV_DEBUG"):
        yield
        return
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        sink = io.StringIO()
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(level)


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
