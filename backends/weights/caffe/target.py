"""A prototxt as a model to fill: its layers tell the shapes of the blobs that they need."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv.errors import NoShapesError
from irconv.frontends.caffe import files
from irconv.frontends.caffe.blobs import Blob
from irconv.frontends.caffe.builder import BLOB
from irconv.frontends.caffe.net import CaffeLayer, Net
from irconv.frontends.caffe.translate import translate
from irconv.frontends.caffe.weights import Weights
from irconv.graph import refusals
from irconv.graph.read import Array
from irconv.graph.tensors import lazy
from irconv.options import Reading
from irconv.registry import Imported
from irconv.weight_formats import GetGraph, Target, WeightFormat, Wrapper

_COLOURS = 3


class _OptionalWeights(Weights):
    """Stands in for the blobs that there is no file for, or that the file lacks."""

    def __init__(self, net: Net, layers: Sequence[CaffeLayer], path: Path | None) -> None:
        super().__init__(net, layers, path or net.path)
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.held: set[str] = set()

    def is_learned(self, layer: CaffeLayer) -> bool:
        return super().is_learned(layer) or layer.kind in ("convolution", "innerproduct")

    def first_shape(self, layer: CaffeLayer) -> tuple[int, ...]:
        """A data layer does not tell its channels. A grey data set needs --into-shape."""
        return super().first_shape(layer) or (1, _COLOURS, 1, 1)

    def blob(self, layer: CaffeLayer, index: int, shape: Sequence[int]) -> Blob:
        self.shapes[f"{layer.name}/{index}"] = tuple(shape)
        if super().is_learned(layer):
            self.held.add(layer.name)
            return super().blob(layer, index, shape)
        size = math.prod(shape)
        is_norm = layer.kind in ("batchnorm", "scale") and index == (layer.kind == "batchnorm")
        fill = np.float32(is_norm or (layer.kind, index) == ("batchnorm", 2))
        return Blob(tuple(shape), lambda: np.full(size, fill), size)


class Prototxt(Target):
    formats = ("caffe",)

    def __init__(self, path: Path, options: Reading) -> None:
        self.files = [path, *filter(None, [options.weights])]
        self._options, self._net = options, files.read_net(path)
        self._variables: dict[str, ir.TensorProtocol] = {}
        self._counts: dict[str, Array] = {}
        self._held: set[str] = set()
        self._inputs: list[str] = []

    def graph(self, inputs: Reading | None = None) -> Imported:
        if inputs:
            shapes = dict(zip(self._inputs, inputs.input_shapes.values(), strict=False))
            self._options = dataclasses.replace(self._options, input_shapes=shapes)
        model, weights = self._translate(self._options.weights)
        for value in model.graph.initializers.values():
            if (key := self.key_of(value)) and value.const_value is not None:
                self._variables[key] = _reshaped(value.const_value, weights.shapes[key])
        # The graph holds a batch norm's statistics as averages, which are sums of one.
        norms = {layer.name for layer in self._net.layers if layer.kind == "batchnorm"}
        self._counts = {f"{n}/2": np.ones(1, "f") for n in norms if f"{n}/0" in self._variables}
        self._held = weights.held
        return Imported(model, self.files)

    def variables(self) -> dict[str, ir.TensorProtocol]:
        return self._variables

    def key_of(self, initializer: ir.Value) -> str | None:
        return initializer.metadata_props.get(BLOB)

    def save(
        self, filled: Mapping[str, Array], path: Path, to: WeightFormat, wrapper: Wrapper | None
    ) -> None:
        """A layer with no weights yet is left out, so that Caffe gives it those of its fillers."""
        layers = self._held | {_layer_of(key) for key in filled}
        kept = {key: tensor for key, tensor in self._variables.items() if _layer_of(key) in layers}
        tensors = {key: filled[key] if key in filled else kept[key].numpy() for key in kept}
        counts = {key: one for key, one in self._counts.items() if _layer_of(key) in layers}
        to.write(tensors | counts, path, None, None)

    @contextmanager
    def loaded(self, path: Path, to: WeightFormat) -> Iterator[GetGraph]:
        self._options = dataclasses.replace(self._options, weights=path)
        imported = self.graph()
        yield lambda: imported

    def _translate(self, path: Path | None) -> tuple[ir.Model, _OptionalWeights]:
        with files.naming(self._net.path):
            layers = self._net.test_layers()
        weights = _OptionalWeights(self._net, layers, path)
        model = translate(self._net, layers, weights, self._options)
        self._inputs = [port.name or "" for port in model.graph.inputs]
        if unknown := [port.name for port in model.graph.inputs if port.shape is None]:
            raise NoShapesError(
                f"{self._net.path.name} does not give the shape of its input {unknown[0]}.\n"
                f"Give it, in the form --into-shape {unknown[0]}=batch,3,224,224."
            )
        refusals.raise_remaining(model)
        return model, weights


def _layer_of(key: str) -> str:
    return key.rpartition("/")[0]


def _reshaped(tensor: ir.TensorProtocol, shape: tuple[int, ...]) -> ir.TensorProtocol:
    return lazy(lambda: tensor.numpy().reshape(shape), shape, tensor.dtype)
