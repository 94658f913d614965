"""Use Keras with its default settings, quietly, and leave the caller's session as it was."""

from __future__ import annotations

import importlib
import logging
import os
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

Result = TypeVar("Result")

_SETTINGS = {"floatx": "float32", "image_data_format": "channels_last", "x64_mode": "explicit_x64"}


def import_keras() -> ModuleType:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    is_quiet = os.environ["TF_CPP_MIN_LOG_LEVEL"] != "0" and "keras" not in sys.modules
    with _without_stderr() if is_quiet else nullcontext():
        return importlib.import_module("keras")


@contextmanager
def _without_stderr() -> Iterator[None]:
    """TensorFlow's libraries print a banner as they load, before they read their log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def isolated(work: Callable[[], Result]) -> Result:
    """Run in a new thread, since Keras keeps its dtype policy and name counters for each."""
    keras, outcome = import_keras(), Future[Result]()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    with ExitStack() as undo:
        for name, value in _SETTINGS.items():
            if (before := getattr(keras.config, name)()) != value:
                change = getattr(keras.config, f"set_{name}")
                change(value)
                undo.callback(change, before)
        registered = keras.saving.get_custom_objects()
        undo.callback(_restore, registered, dict(registered))
        undo.callback(random.setstate, random.getstate())  # initializers draw their seeds from it
        undo.enter_context(warnings.catch_warnings(action="ignore"))
        logger = logging.getLogger("tensorflow")
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        threading.Thread(target=run, daemon=True).start()
        return outcome.result()


def _restore(registered: dict[str, Any], before: dict[str, Any]) -> None:
    registered.clear()
    registered.update(before)
