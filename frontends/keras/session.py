"""The model in Keras itself: loaded only for a check, or for a layer that the table lacks."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from irconv.errors import Error, InputError

from ..tensorflow import runtime
from .config import objects
from .custom import CustomObjects, registry_restored
from .files import Saved
from .live import Describer, find_layer
from .network import Description, LayerSpec, release_of
from .table import TABLE

_CODE = frozenset(
    {"Lambda", "__lambda__", "TensorFlowOpLayer", "TFSMLayer", "TorchModuleWrapper"}
    | {"JaxLayer", "FlaxLayer", "InstanceMethod", "ClassMethod"}
)
_PURE = ("math.", "nn.", "linalg.", "image.", "signal.", "__operators__.")
_EXTRAS = {"keras": "tensorflow", "tf_keras": "keras2"}


class Session:
    def __init__(self, source: Saved | Any, *, trust: bool) -> None:
        """`source` is a file or a live model."""
        self._source, self._trust = source, trust
        self.describer = Describer()
        self.code_files: list[Path] = []
        """The user's files that loading the model has run."""

    @property
    def model(self) -> Any:
        """Raises `InputError`, with a clause that says why, if the file does not load."""
        if isinstance(self._loaded, Error):
            raise self._loaded
        return self._loaded

    @cached_property
    def description(self) -> Description:
        with runtime.quiet():
            return self.describer.describe(self.model)

    def revive(self, layer: LayerSpec) -> LayerSpec:
        """The live form of a layer that was read from the file."""
        return self.describer.layer(find_layer(self.model, layer.path), layer.path)

    @cached_property
    def _loaded(self) -> Any:
        if not isinstance(saved := self._source, Saved):
            return self._source
        reasons = []
        for package in self._packages(saved):
            if not importlib.util.find_spec(package):
                advice = f'pip install ".[{_EXTRAS[package]}]"'
                reasons.append(f"{package} is not installed (in the irconv folder: {advice})")
                continue
            try:
                with (
                    runtime.reporting(f"{package} cannot load the file"),
                    registry_restored(keras := runtime.load(package)),
                ):
                    return self._load(keras, saved)
            except Error as error:
                reasons.append(str(error))
        return InputError("; ".join(dict.fromkeys(reasons)))

    def _packages(self, saved: Saved) -> Iterator[str]:
        is_old = release_of(saved.version)[0] == 2
        if is_old:
            yield "tf_keras"
        # Keras 3 has another hard_sigmoid, and would load such a file only to compute otherwise.
        if not is_old or '"hard_sigmoid"' not in json.dumps(saved.root):
            yield "keras"

    def _load(self, keras: Any, saved: Saved) -> Any:
        if not self._trust and (code := _code(saved.root)):
            raise InputError(f"loading the file would run code ({code}); --trust allows that")
        finder = CustomObjects(saved, trust=self._trust)
        custom = finder.find(keras)
        self.code_files = list(finder.modules)
        if saved.form == "json":
            with _unsafe(keras, self._trust):
                model = keras.models.model_from_json(json.dumps(saved.root), custom)
        else:
            is_safe = not self._trust
            model = keras.models.load_model(saved.path, custom, compile=False, safe_mode=is_safe)
        if saved.weights:
            model.load_weights(saved.weights)
        for part in model._flatten_layers():
            if isinstance(part, keras.layers.Discretization) and part.bin_boundaries == []:
                part.finalize_state()  # tf-keras restores what it has seen, but not the boundaries
        return model


def _unsafe(keras: Any, trust: bool) -> Any:
    """`model_from_json` has no argument for safe mode."""
    return keras.src.saving.serialization_lib.SafeModeScope(not trust)


def _code(root: Any) -> str | None:
    """The first thing in a config that makes Keras run what the file chooses."""
    for entry in objects(root | {"compile_config": None}):  # which is not loaded
        name, config = entry["class_name"], entry.get("config")
        if name in _CODE:
            return str(name)
        if name in ("TFOpLambda", "SlicingOpLambda"):
            function = str((config or {}).get("function"))
            if f"tf.{function}" not in TABLE and not function.startswith(_PURE):
                return f"tf.{function}"
    return None
