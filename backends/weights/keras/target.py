"""A model of Keras 3 or Keras 2 as one to fill."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError
from irconv.frontends.keras import files
from irconv.frontends.keras.builder import origin
from irconv.frontends.keras.live import find_layer, package_of
from irconv.frontends.keras.read import read
from irconv.frontends.keras.session import Session
from irconv.frontends.tensorflow import runtime
from irconv.graph import refusals
from irconv.graph.read import Array
from irconv.options import Reading
from irconv.registry import Imported
from irconv.weight_formats import GetGraph, Target, WeightFormat, Wrapper


class KerasModel(Target):
    formats = ("keras", "tf-checkpoint")

    def __init__(self, options: Reading) -> None:
        self._options, self.files = options, []
        self._model: Any = options.source
        if isinstance(options.source, Path):
            saved = files.read(options.source, options.weights)
            self.files = saved.files
            try:
                self._model = Session(saved, trust=options.trust).model
            except InputError as error:
                raise InputError(f"{options.source} cannot be filled: {error}.") from None
        elif options.weights:
            raise InputError("A live Keras model brings its weights. Leave out --into-weights.")
        self._is_keras_2 = package_of(self._model).__name__ == "tf_keras"
        self._keys: dict[int, str] = {}
        self._weights: dict[str, Any] = {}
        self._collect(self._model, ())

    def graph(self, inputs: Reading | None = None) -> Imported:
        imported = read(Reading(self._model, input_shapes=self._options.input_shapes))
        refusals.raise_remaining(imported.model)
        return imported

    def variables(self) -> dict[str, ir.TensorProtocol]:
        return {key: ir.Tensor(np.asarray(x.numpy())) for key, x in self._weights.items()}

    def key_of(self, initializer: ir.Value) -> str | None:
        if (place := origin(initializer)) is None:
            return None
        return self._keys[id(find_layer(self._model, place[0]).weights[place[1]])]

    def save(
        self, filled: Mapping[str, Array], path: Path, to: WeightFormat, wrapper: Wrapper | None
    ) -> None:
        if to.name == "keras" and not path.name.endswith(to.suffixes):
            raise InputError(f"Keras needs {path.name} to end in .keras, .h5 or .weights.h5.")
        with self._restoring(), runtime.reporting(f"Keras cannot save {path.name}"):
            for key, values in filled.items():
                self._weights[key].assign(values)
            if to.name != "keras" and self._is_keras_2:
                self._model.save_weights(str(path), save_format="tf")
            elif to.name != "keras":
                to.write({key: x.numpy() for key, x in self._weights.items()}, path, None, None)
            elif path.name.endswith(".weights.h5"):
                self._model.save_weights(str(path))
            else:
                self._model.save(str(path))

    @contextmanager
    def loaded(self, path: Path, to: WeightFormat) -> Iterator[GetGraph]:
        with self._restoring():
            with runtime.reporting(f"Keras cannot load {path.name} again"):
                if to.name == "keras" or self._is_keras_2:
                    self._model.load_weights(str(path))
                else:
                    reader = runtime.load("tensorflow").train.load_checkpoint(str(path))
                    for key, weight in self._weights.items():
                        weight.assign(reader.get_tensor(key))
            yield self.graph

    @contextmanager
    def _restoring(self) -> Iterator[None]:
        before = {key: np.array(weight.numpy()) for key, weight in self._weights.items()}
        try:
            yield
        finally:
            for key, values in before.items():
                self._weights[key].assign(values)

    def _collect(self, layer: Any, path: tuple[str, ...]) -> None:
        """Name each weight after the innermost layer that has it: `block/conv/kernel`."""
        for part in layer._flatten_layers(include_self=False, recursive=False):
            self._collect(part, (*path, part.name))
        for weight in layer.weights:
            if id(weight) in self._keys or not hasattr(weight, "numpy"):
                continue
            word = str(weight.name).rpartition("/")[2].partition(":")[0]
            if word == "kernel" and type(layer).__name__.startswith("Depthwise"):
                word = "depthwise_kernel"  # Keras 2's name, which tells how its axes lie
            key = "/".join([*path, word])
            while key in self._weights:
                key += "_"
            self._keys[id(weight)], self._weights[key] = key, weight
