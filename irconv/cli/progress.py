"""While a command works: its current step, and none of the frameworks' log noise."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from irconv import events
from irconv.cli.streams import text_stream
from irconv.cli.terminal import one_line
from irconv.concurrency import stopping
from irconv.errors import InputError

_STDERR = 2
LOG_SECONDS = 30.0
"""Between the lines of a log. A shorter command leaves none."""


@contextmanager
def progress(output: Path | None = None) -> Iterator[None]:
    """Hide what libraries log, and show the current step.

    The command has succeeded as soon as `output` is in place.
    """
    stopping.finish_with(output)
    status = _Status()
    with ExitStack() as stack:
        screen = sys.stderr if os.environ.get("IRCONV_DEBUG") else stack.enter_context(_hushed())
        stack.enter_context(_animated(status, screen) or _logged(status, screen))
        stack.enter_context(events.on_step(status.begin))
        try:
            yield
        except SystemExit as error:  # its code would pass for ours
            raise InputError(f"The model's code called sys.exit({error.code!r}).") from error


class _Status:
    """Any thread may begin a step, and another one shows it."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self.begin("Starting")

    def begin(self, step: str) -> None:
        self._current = step, time.monotonic()

    def __str__(self) -> str:
        (step, since), now = self._current, time.monotonic()
        return f"{one_line(step)} ({_clock(now - since)}; {_clock(now - self._start)} in all)"


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(int(seconds), 60))


def _animated(status: _Status, screen: TextIO) -> AbstractContextManager[object] | None:
    """One line that is redrawn, and gone at the end. None unless the screen can do that."""
    if not screen.isatty():
        return None
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    console, spinner = Console(file=screen), Spinner("dots", style="status.spinner")

    def line() -> Spinner:
        spinner.update(text=Text(str(status)))  # a plain string would be read as markup
        return spinner

    live = Live(
        console=console,
        get_renderable=line,
        refresh_per_second=10,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        redirect_stderr=screen is sys.stderr,
    )
    return live if console.is_interactive else None


@contextmanager
def _logged(status: _Status, log: TextIO) -> Iterator[None]:
    is_over = threading.Event()

    def write_lines() -> None:
        while not is_over.wait(LOG_SECONDS):
            log.write(f"progress: {status}\n")

    (thread := threading.Thread(target=write_lines, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


@contextmanager
def _hushed() -> Iterator[TextIO]:
    """Divert stderr, which C++ libraries write to directly, and yield the real one."""
    from irconv.files.scratch import Workspace

    log = Workspace.current.log if Workspace.current else Path(os.devnull)
    sys.stderr.flush()
    screen = os.dup(_STDERR)
    try:
        with log.open("ab") as file:
            os.dup2(file.fileno(), _STDERR)
        with text_stream(screen, sys.stderr.encoding) as stream:
            yield stream
    finally:
        sys.stderr.flush()
        os.dup2(screen, _STDERR)
        os.close(screen)
