"""Use Keras with its default settings, quietly, and leave the caller's session as it was."""

from __future__ import annotations

import logging
import os
import random
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from types import ModuleType
from typing import Any, TypeVar

Result = TypeVar("Result")

_SETTINGS = {"floatx": "float32", "image_data_format": "channels_last", "x64_mode": "explicit_x64"}


def import_keras() -> ModuleType:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import keras

    module: ModuleType = keras
    return module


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
        logger = logging.getLogger("tensorflow")
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        threading.Thread(target=run, daemon=True).start()
        return outcome.result()


def _restore(registered: dict[str, Any], before: dict[str, Any]) -> None:
    registered.clear()
    registered.update(before)
