"""Work that goes on in a thread while the caller does something else."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from irconv import events

Result = TypeVar("Result")

_abandoned = contextvars.ContextVar[threading.Event | None]("abandoned", default=None)


class _Abandoned(BaseException):
    """As KeyboardInterrupt, it passes the handlers of ordinary errors."""


@contextmanager
def in_background(work: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Yield a function that waits for the result, and only then passes on warnings and errors.

    If the block ends first, the work ends at its next `stop_if_abandoned`.
    """
    abandoned, warnings = threading.Event(), list[str]()

    def run() -> Result:
        _abandoned.set(abandoned)
        with events.on_warning(warnings.append), events.on_step(lambda step: None):
            return work()

    def wait() -> Result:
        try:
            return outcome.result()
        finally:
            for warning in warnings:
                events.warn(warning)

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(contextvars.copy_context().run, run)
        try:
            yield wait
        finally:
            abandoned.set()


def stop_if_abandoned() -> None:
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise _Abandoned
