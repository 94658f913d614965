"""How irconv's own processes take Ctrl-C, SIGTERM and SIGHUP. The library installs no handler."""

from __future__ import annotations

import math
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

GRACE_SECONDS = 5
"""How long a process has to clean up, once it is told to stop."""


@dataclass
class _State:
    received: int | None = None
    received_at: float = -math.inf
    is_too_late: bool = False
    output: Path | None = None
    is_written: bool = False
    on_written: Callable[[], object] = lambda: None
    on_failed: Callable[[Exception], object] = lambda error: None
    """Told of an error that is certain, if more work is to be done before it is printed."""


state = _State()


def stop_signals() -> list[signal.Signals]:
    """Without those that the caller has had ignored, as `nohup` and a shell's `&` do."""
    optional = (getattr(signal, name) for name in ("SIGINT", "SIGHUP") if hasattr(signal, name))
    return [signal.SIGTERM, *(n for n in optional if signal.getsignal(n) is not signal.SIG_IGN)]


def stop_by_exception() -> None:
    """Have each signal raise KeyboardInterrupt, so that what is half written is removed."""
    for number in stop_signals():
        signal.signal(number, _interrupt)


def _interrupt(number: int, frame: object) -> None:
    is_cleaning_up = time.monotonic() < state.received_at + GRACE_SECONDS
    if not (state.is_too_late or is_cleaning_up):
        state.received, state.received_at = number, time.monotonic()
        raise KeyboardInterrupt


def stop_self() -> None:
    os.kill(os.getpid(), signal.SIGTERM)


def run_to_the_end() -> None:
    """The work is done, and a signal could only make the exit code deny it."""
    state.is_too_late = True


def finish_with(output: Path | None) -> None:
    """The command has succeeded as soon as this output is in place."""
    state.output = output


@contextmanager
def committing(paths: list[Path]) -> Iterator[None]:
    """Around the renames that put these paths in place."""
    if state.output not in paths:
        yield
        return
    if state.received:  # a library has swallowed the exception
        raise KeyboardInterrupt
    run_to_the_end()
    yield
    state.is_written = True
    state.on_written()
