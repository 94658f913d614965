"""Note the files that the user's code reads: its weights, its configuration."""

from __future__ import annotations

import functools
import importlib.util
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from unittest import mock

from .imports import is_library

# These open their file in compiled code, of which Python's audit events say nothing.
_NATIVE_READERS = (
    "h5py.File.__init__",
    "safetensors.numpy.safe_open",
    "safetensors.torch.safe_open",
    "safetensors.safe_open",
    "torch.UntypedStorage.from_file",
    "torch._C.import_ir_module",
    "torch.from_file",
)
_SYSTEM = ("/dev/", "/proc/", "/sys/")

_listeners: ContextVar[tuple[Callable[[Path], object], ...]] = ContextVar("on_read", default=())


@contextmanager
def noting_reads(files: list[Path]) -> Iterator[None]:
    """Add to `files` each one that is read meanwhile."""
    _listen()
    with ExitStack() as undo:
        for name in _NATIVE_READERS:
            if importlib.util.find_spec(name.partition(".")[0]):
                undo.enter_context(mock.patch(name, _noting(pkgutil.resolve_name(name))))
        undo.enter_context(on_read(files.append))
        yield


@contextmanager
def on_read(listener: Callable[[Path], object]) -> Iterator[None]:
    """Call this too, for each file that `noting_reads` notes."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


@functools.cache
def _listen() -> None:
    """Once, since an audit hook cannot be removed."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_CREAT):
            _note(arguments[0])

    sys.addaudithook(hear)


def _noting(read: Callable[..., object]) -> Callable[..., object]:
    def noted(*args: object, **kwargs: object) -> object:
        for argument in *args[:2], kwargs.get("filename"):
            _note(argument)
        return read(*args, **kwargs)

    return noted


def _note(path: object) -> None:
    if not _listeners.get() or not isinstance(path, str | os.PathLike) or not _is_for_user():
        return
    file = Path(path).absolute()
    if file.suffix == ".pyc":  # of a module that the code loads by its path
        file = file.parent.with_name(f"{file.name.partition('.')[0]}.py")
    is_code = file.suffix == ".py" and is_library(str(file))
    if file.is_file() and not is_code and not str(file).startswith(_SYSTEM):
        for listener in _listeners.get():
            listener(file)


def _is_for_user() -> bool:
    """Whether the user's code asked for the file, and no library that starts up or reads source."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if module in ("linecache", "importlib.metadata") or code.co_name == "_find_and_load":
            return False
        if module.startswith("irconv.") and module != __name__:
            return False
        if not code.co_filename.startswith("<") and not is_library(code.co_filename):
            return True
    return False
