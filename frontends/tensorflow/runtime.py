"""Import and call TensorFlow, Keras and tf2onnx without their noise, and word their errors."""

from __future__ import annotations

import importlib
import importlib.util
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from irconv import events
from irconv.concurrency.turns import take_turn
from irconv.errors import Error, InputError
from irconv.runtime.sessions import CannotRunError

_LOGGERS = ("tensorflow", "tf2onnx", "absl")
_STDERR = 2


def load(module: str) -> Any:
    take_turn()
    if module in sys.modules:
        return sys.modules[module]
    if not importlib.util.find_spec(package := module.partition(".")[0]):
        raise InputError(f'{package} is not installed; pip install ".[tensorflow]" adds it')
    if not os.environ.get("IRCONV_DEBUG"):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with quiet():
        return importlib.import_module(module)


@contextmanager
def quiet() -> Iterator[None]:
    """TensorFlow's native code writes some notices whatever the log level, so stderr is closed."""
    if os.environ.get("IRCONV_DEBUG"):
        yield
        return
    with ExitStack() as undo:
        own: list[str] = []  # irconv's own warnings wait until they can be seen again
        undo.callback(_warn, own)
        undo.enter_context(events.on_warning(own.append))
        undo.enter_context(warnings.catch_warnings(action="ignore"))
        for logger in map(logging.getLogger, _LOGGERS):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        sys.stderr.flush()
        saved, sink = os.dup(_STDERR), os.open(os.devnull, os.O_WRONLY)
        undo.callback(os.close, saved)
        undo.callback(os.dup2, saved, _STDERR)
        os.dup2(sink, _STDERR)
        os.close(sink)
        yield


def _warn(messages: list[str]) -> None:
    for message in messages:
        events.warn(message)


@contextmanager
def reporting(what: str, kind: type[Exception] = InputError) -> Iterator[None]:
    """Work quietly, and turn a framework's error, which may be of any class, into one line."""
    try:
        with quiet():
            yield
    except (Error, CannotRunError):
        raise
    except Exception as error:
        raise kind(f"{what}: {reason(error)}") from error


def reason(error: BaseException) -> str:
    text = re.sub(r"\x1b\[\d+m|\{\{.*?\}\}", "", str(getattr(error, "message", None) or error))
    text = text.rpartition("Exception encountered: ")[2].partition("Full object config")[0]
    text = " ".join(text.partition("Arguments received by")[0].split()) or type(error).__name__
    return text if len(text) < 300 else f"{text[:300]}..."
