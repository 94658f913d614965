"""What irconv raises. A message says where, what, and what to do next."""

from __future__ import annotations

import signal
from collections.abc import Iterable
from typing import Any

BUG = 3
"""The exit code for any other exception, and for a crash."""


class Error(Exception):
    """The base of every error that is not a bug in irconv."""

    exit_code = 2
    report: Any = None
    """The report of a transplant that had matched the layers before it failed."""


class InputError(Error):
    """A file or an option is wrong, or an extra is not installed."""


class NoShapesError(InputError):
    """A model does not record the shapes of its inputs, and none were given."""


class UnsupportedError(Error):
    """The model is sound, but irconv cannot convert it exactly."""

    @classmethod
    def listing(cls, headline: str, layers: Iterable[tuple[str, str]]) -> UnsupportedError:
        """One error for many (layer, reason) pairs, with a line for each reason."""
        by_reason: dict[str, dict[str, None]] = {}
        for layer, reason in layers:
            by_reason.setdefault(reason, {})[layer] = None
        lines = [f"{', '.join(names)}: {reason}" for reason, names in by_reason.items()]
        advice = "To convert the part before them, cut the network with --outputs."
        return cls("\n".join([headline, *lines, advice]))


class MismatchError(Error):
    """The converted model computes other numbers than its source."""

    exit_code = 1

    def __init__(self, message: str, layer: str | None = None, check: str | None = None) -> None:
        super().__init__(message)
        self.layer, self.check = layer, check


class ConversionWarning(UserWarning):
    """Something the user should know, raised where there is no report to hold it."""


def as_input_error(error: Exception) -> Exception:
    """What the system refuses, such as a folder that may not be read, is no bug in irconv."""
    if not (isinstance(error, OSError) and error.errno):
        return error
    place = f"{error.filename}: " if error.filename else ""
    return InputError(f"{place}{error.strerror}.")


def is_bug(error: Exception) -> bool:
    return not isinstance(as_input_error(error), Error)


def describe_exit(status: int) -> str:
    """Of a process that ended before its time. A negative status is a signal, as in subprocess."""
    if status >= 0:
        return f"ended with code {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"
