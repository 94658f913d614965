"""Warnings and progress, sent from anywhere to whoever is listening."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path

from irconv.errors import ConversionWarning

Listener = Callable[[str], object]

_on_warning: ContextVar[Listener | None] = ContextVar("on_warning", default=None)
_on_step: ContextVar[Listener | None] = ContextVar("on_step", default=None)
_on_search: ContextVar[Listener | None] = ContextVar("on_search", default=None)


def warn(message: str) -> None:
    """Tell the user: in the report during a conversion, else as a Python warning."""
    if listener := _on_warning.get():
        listener(message)
    else:
        warnings.warn(message, ConversionWarning, stacklevel=2)


def step(description: str) -> None:
    """Say which long step begins now."""
    if listener := _on_step.get():
        listener(description)


def search(folder: Path) -> None:
    """Say that the result depends on which files this folder holds."""
    if listener := _on_search.get():
        listener(str(folder.absolute()))


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """A list that grows by each new warning meanwhile."""
    found: list[str] = []
    seen: set[str] = set()

    def collect(message: str) -> None:
        if message not in seen:
            seen.add(message)
            found.append(message)

    with on_warning(collect):
        yield found


def on_warning(listener: Listener) -> AbstractContextManager[None]:
    return _listen(_on_warning, listener)


def on_step(listener: Listener) -> AbstractContextManager[None]:
    return _listen(_on_step, listener)


def on_search(listener: Listener) -> AbstractContextManager[None]:
    return _listen(_on_search, listener)


@contextmanager
def _listen(channel: ContextVar[Listener | None], listener: Listener) -> Iterator[None]:
    token = channel.set(listener)
    try:
        yield
    finally:
        channel.reset(token)
