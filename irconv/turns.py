"""Calls from several threads take turns with a framework, whose settings are the process's."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

_turn = threading.RLock()
_call: ContextVar[ExitStack | None] = ContextVar("call", default=None)


@contextmanager
def one_call() -> Iterator[None]:
    """A call of the Python interface. If it takes its turn, it keeps that to its end."""
    with ExitStack() as held:
        held.callback(_call.reset, _call.set(held))
        yield


def take_turn() -> None:
    """Wait until no other thread's call uses a framework."""
    if held := _call.get():
        held.enter_context(_turn)
