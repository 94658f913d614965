"""Run a command in a child process, so that something is left to speak and clean up if it crashes.

A native library may abort, fault or call exit(), and no Python code runs after that.
"""

from __future__ import annotations

import mmap
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from irconv.cli.terminal import print_error, restore_cursor
from irconv.concurrency import stopping
from irconv.errors import BUG, Error, describe_exit
from irconv.files.scratch import Workspace

_UNDECIDED = 255
_MESSAGE_BYTES = 1 << 16
_FAULTS = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGSYS", "SIGTRAP")


def supervised(command: Callable[[], int]) -> int:
    """Returns the command's exit code in the child. The parent ends when the child has."""
    signals = stopping.stop_signals()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, no child can be waited for
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)  # until each side is ready for them
    try:
        workspace = Workspace.create()
    except OSError:  # some commands need no temp folder
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        return command()
    outcome = mmap.mmap(-1, 1)  # shared: the exit code, from the moment that it is certain
    outcome[0] = _UNDECIDED
    failure = mmap.mmap(
        -1, _MESSAGE_BYTES
    )  # likewise an error's code and text, until it is printed
    watched, held = os.pipe()
    if child := os.fork():
        _exit(_wait(child, workspace, outcome, failure))

    def decide(code: int = 0) -> None:
        outcome[0] = code

    def remember(error: Exception) -> None:
        code, text = BUG, "".join(traceback.format_exception(error)) + "This is a bug in irconv."
        if isinstance(error, Error):
            code, text = error.exit_code, str(error)
        record = bytes([code]) + text.encode(errors="replace")[1 - _MESSAGE_BYTES :]
        failure[: len(record)] = record

    def stop_with_parent() -> None:
        os.read(watched, 1)
        stopping.stop_self()

    parent = os.getppid()
    os.close(held)
    workspace.adopt()
    stopping.state.on_written, stopping.state.on_failed = decide, remember
    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        decide(command())
    finally:
        if os.getppid() != parent:
            workspace.remove()
    return outcome[0]


def _wait(child: int, workspace: Workspace, outcome: mmap.mmap, failure: mmap.mmap) -> int:
    """The exit code, or minus the signal to die of."""
    received: list[int] = []

    def send(number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, number)

    def forward(number: int, frame: object) -> None:
        if not received:  # within native code, the child does not get to its handler
            signal.alarm(stopping.GRACE_SECONDS)
        received.append(number)
        send(number)

    signals = stopping.stop_signals()
    for number in signals:
        signal.signal(number, forward)
    signal.signal(signal.SIGALRM, lambda *_: send(signal.SIGKILL))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.pthread_sigmask(signal.SIG_BLOCK, [*signals, signal.SIGALRM])
    said = workspace.last_words()
    workspace.remove()
    is_decided = outcome[0] != _UNDECIDED
    if not is_decided:
        restore_cursor()
    if failure[0] and outcome[0] > 128:  # the child did not get to print it
        text = failure[1:].rstrip(b"\0").decode(errors="replace")
        if received or is_decided:
            print_error(text)
        else:
            print_error(f"{text}\nLooking for a reproducer, irconv {describe_exit(status)}.")
            return failure[0]
    if is_decided:
        return outcome[0]
    if received:
        return 128 + received[0]
    if status < 0 and -status not in (getattr(signal, name) for name in _FAULTS):
        hint = " Is there enough memory?" * (-status == signal.SIGKILL)
        print_error(f"irconv {describe_exit(status)}, and wrote nothing.{hint}")
        return status
    headline = f"irconv {describe_exit(status)} within a library, and wrote nothing."
    print_error(f"{headline} Its last output:\n{said}" if said else headline)
    return BUG


def _exit(code: int) -> NoReturn:
    """Exit handlers are for the child to run."""
    sys.stderr.flush()
    if code < 0:
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code if code >= 0 else 128 - code)
