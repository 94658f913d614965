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

    The work's steps are passed on while the caller waits, and has none of its own.
    If the block ends first, the work ends at its next `stop_if_abandoned`.
    """
    abandoned, warnings = threading.Event(), list[str]()
    lock, is_awaited, latest = threading.Lock(), False, ""
    caller = contextvars.copy_context()

    def begin(step: str) -> None:
        nonlocal latest
        with lock:
            latest = step
            if is_awaited:
                caller.run(events.step, step)

    def run() -> Result:
        _abandoned.set(abandoned)
        with events.on_warning(warnings.append), events.on_step(begin):
            return work()

    def wait() -> Result:
        nonlocal is_awaited
        with lock:
            is_awaited = True
            if latest and not outcome.done():
                events.step(latest)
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
