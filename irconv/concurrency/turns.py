"""Calls from several threads take turns with a framework, whose settings are the process's."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import TypeVar, cast

_Verb = TypeVar("_Verb", bound=Callable[..., object])

_turn = threading.RLock()
_call: ContextVar[ExitStack | None] = ContextVar("call", default=None)


def one_call(verb: _Verb) -> _Verb:
    """For a verb of the Python interface: if a call takes its turn, it keeps that to its end."""

    @functools.wraps(verb)
    def call(*args: object, **kwargs: object) -> object:
        with ExitStack() as held:
            held.callback(_call.reset, _call.set(held))
            return verb(*args, **kwargs)

    return cast(_Verb, call)


def take_turn() -> None:
    """Wait until no other thread's call uses a framework."""
    if held := _call.get():
        held.enter_context(_turn)
