"""A recipe's regular expressions, held to limits: one that is written badly may never end."""

from __future__ import annotations

import functools
import math
import re
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from irconv.errors import InputError

MAX_SECONDS = 1.0
"""Of CPU time, to try a list of patterns on one name."""
MAX_REPEATS = 10_000
MAX_NAME = 4096


@functools.lru_cache(maxsize=1 << 16)  # a saved recipe may have more than the 512 that `re` keeps
def compiled(pattern: str) -> re.Pattern[str]:
    """Raises `re.error`."""
    # A repeat that must be made costs memory even if it matches nothing, and nested ones multiply.
    counts = [max(float(count), 1) for count in re.findall(r"\{([0-9]+)", pattern)]
    if math.prod([*counts, *[2.0] * pattern.count(")+")]) > MAX_REPEATS:
        raise re.error(f"its counts of repeats multiply to over {MAX_REPEATS:,}")
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(pattern)
    except (ValueError, OverflowError, RecursionError) as error:
        raise re.error(str(error)) from None


def matches(patterns: Iterable[str], name: str) -> list[re.Match[str]]:
    """Those of the patterns that match the whole name, in their order."""
    if not (expressions := [compiled(pattern) for pattern in patterns]):
        return []
    found, tried = [], expressions[0]
    try:
        with _time_limit(MAX_SECONDS):
            for tried in expressions:
                found.append(tried.fullmatch(name))
    except TimeoutError:
        raise InputError(
            f"The recipe's pattern {tried.pattern!r:.80} takes too long on {name}.\n"
            "Write it without a repeat within a repeat, such as (.*)*."
        ) from None
    return [match for match in found if match]


def expanded(match: re.Match[str], template: str) -> str:
    """The name that a template, such as `features.\\1`, makes of a match."""
    if not is_name(name := match.expand(template)):
        raise InputError(f"The recipe makes {name!r:.60} of {match.string}, which is no name.")
    return name


def is_name(text: str) -> bool:
    """Whether every format keeps it. A zip file, for one, ends a name at a NUL."""
    return 0 < len(text) <= MAX_NAME and "\0" not in text


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Only a signal interrupts `re`: there is no limit on Windows, or off the main thread."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and hasattr(signal, "setitimer")) or signal.getsignal(signal.SIGVTALRM):
        yield
        return

    def expire(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, expire)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
