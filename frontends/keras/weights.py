"""Give each layer its variables, from either of Keras's two HDF5 layouts."""

from __future__ import annotations

import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np
import onnx_ir as ir

from irconv.errors import InputError, UnsupportedError
from irconv.graph.read import Array
from irconv.graph.tensors import lazy

from .network import Description, Layer, Variable

_PARTS = (
    *("cell", "forward_layer", "backward_layer"),
    *("query_dense", "key_dense", "gate_dense", "value_dense", "output_dense"),
)
"""The attributes under which built-in layers keep others, in the order of `layer.weights`."""


class View(io.RawIOBase):
    """Bytes in memory as a file, without the copy that `io.BytesIO` makes."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._position = data, 0

    def readinto(self, buffer: Any) -> int:
        piece = self._data[self._position : self._position + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, len(self._data))[whence]
        return self._position


class Hdf5:
    """An HDF5 file that is mapped into memory, by itself or as a part of an archive."""

    def __init__(self, data: memoryview, name: str) -> None:
        self._data, self.name = data, name

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            with h5py.File(View(self._data), "r") as file:
                yield file
        except (OSError, RuntimeError, KeyError, ValueError, OverflowError) as error:
            raise InputError(
                f"{self.name} is a damaged or cut-off HDF5 file: {error}\nIs the download complete?"
            ) from None

    def child(self, group: Any, path: str) -> Any:
        """None if there is none."""
        for key in path.strip("/").split("/"):
            if not isinstance(group, h5py.Group) or not (link := group.get(key, getlink=True)):
                return None
            if not isinstance(link, h5py.HardLink):
                raise InputError(f"{self.name}: `{key}` is a link, which may lead out of the file.")
            group = group[key]
        return group

    def tensor(self, dataset: Any) -> ir.TensorProtocol:
        if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
            raise InputError(f"{self.name} lacks a weight that it lists. Is the download complete?")
        if dataset.external or dataset.is_virtual:
            raise InputError(f"{self.name}: {dataset.name} keeps its numbers in another file.")
        name, dtype, offset = dataset.name, dataset.dtype, dataset.id.get_offset()
        if dtype.kind not in "biuf":
            return ir.Tensor(np.empty(0, np.float32))  # a vocabulary, say; no layer of ours fits it
        if offset is None or not dtype.isnative:  # in chunks, perhaps compressed
            element = ir.DataType.from_numpy(dtype.newbyteorder("="))
            return lazy(lambda: self._read(name), dataset.shape, element)
        elements = np.frombuffer(self._data, dtype.name, dataset.size, offset)
        return ir.Tensor(elements.reshape(dataset.shape))

    def _read(self, name: str) -> Array:
        with self.opened() as file:
            return np.asarray(file[name])


def fill(description: Description, source: Hdf5) -> None:
    with source.opened() as file:
        root = source.child(file, "model_weights") or file
        if _listed(root, "layer_names"):
            _fill_by_name(description.model, source, root)
        elif "vars" in file or "layers" in file:
            _FiledByClass(source, description.release[0]).fill(description.model, file)
        else:
            raise InputError(f"{source.name} is an HDF5 file that holds no Keras weights.")


def text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _give(layer: Layer, weights: Sequence[tuple[str, ir.TensorProtocol]]) -> None:
    layer.variables = [Variable(*weight, layer.path, i) for i, weight in enumerate(weights)]


class _FiledByClass:
    """`.keras` and `.weights.h5`: the second Conv2D's bias is `layers/conv2d_1/vars/1`."""

    def __init__(self, source: Hdf5, major: int) -> None:
        self._source, self._major = source, major
        self._filled: list[Layer] = []

    def fill(self, layer: Layer, group: Any) -> None:
        self._filled.append(layer)
        if layer.kind == "TimeDistributed":
            self.fill(layer.children[0], self._source.child(group, "layer"))
        elif layer.inner is None:
            _give(layer, list(self._weights(group)))
        else:
            self._fill_model(layer, group)

    def _fill_model(self, model: Layer, group: Any) -> None:
        lists = ("layers", "_layer_checkpoint_dependencies", "_pipeline_layers", "_layers")
        holder = next(filter(None, (self._source.child(group, name) for name in lists)), None)
        counts = Counter[str]()
        for layer in model.children:
            if layer.kind.startswith("ops.") or (self._major == 2 and layer in self._filled):
                continue
            stem = _snake_case(_class_name(layer))
            own = self._source.child(holder, f"{stem}_{counts[stem]}" if counts[stem] else stem)
            counts[stem] += 1
            if layer in self._filled:
                continue
            if own is None and (twin := self._twin(layer)):
                for mine, theirs in zip(layer.walk(), twin.walk(), strict=True):
                    mine.variables = theirs.variables
            else:
                self.fill(layer, own)

    def _twin(self, layer: Layer) -> Layer | None:
        """A layer that several models share is in each one's config, but filed only once."""
        alike = (other for other in self._filled if other.path[-1:] == layer.path[-1:])
        return next((other for other in alike if other.kind == layer.kind), None)

    def _weights(self, group: Any) -> Iterator[tuple[str, ir.TensorProtocol]]:
        own = self._source.child(group, "vars")
        for index in range(len(own or ())):
            yield str(index), self._source.tensor(self._source.child(own, str(index)))
        for name in _PARTS:
            if part := self._source.child(group, name) or self._source.child(group, f"_{name}"):
                yield from self._weights(part)


def _class_name(layer: Layer) -> str:
    return layer.kind.rpartition(".")[2].rpartition(">")[2]


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()


def _listed(group: Any, key: str) -> list[str]:
    """A list of names. A long one is split over `key0`, `key1` and so on."""
    numbered = itertools.takewhile(group.attrs.__contains__, map(f"{key}{{}}".format, range(999)))
    keys = [key] if key in group.attrs else numbered
    return [text(name) for part in keys for name in group.attrs[part]]


def _fill_by_name(model: Layer, source: Hdf5, root: Any) -> None:
    """`.h5`: a group for each of the model's own layers, which lists the names of its weights."""
    if text(root.attrs.get("backend")) == "theano":
        raise UnsupportedError(
            f"{source.name} was trained on Theano, which flips filters and pads in another way.\n"
            "Load it in Keras 2.2 on TensorFlow, and save it again."
        )
    stored = {}
    for name in _listed(root, "layer_names"):
        group = source.child(root, name)
        keys = [] if group is None else _listed(group, "weight_names")
        stored[name] = [(key, source.tensor(source.child(group, key))) for key in keys]
    layers = {layer.path[-1]: layer for layer in model.children}
    if strangers := [name for name, weights in stored.items() if weights and name not in layers]:
        raise InputError(
            f"{source.name} has weights for {', '.join(strangers[:5])}, and the model has no such "
            "layers. Were these weights saved from this model?"
        )
    for name in stored.keys() & layers.keys():
        _distribute(layers[name], stored[name])


def _distribute(layer: Layer, weights: Sequence[tuple[str, ir.TensorProtocol]]) -> None:
    """A nested model's weights are one list, in which only their names tell the layers apart."""
    leaves = [leaf for leaf in dict.fromkeys(layer.walk()) if leaf.inner is None]
    if len(leaves) == 1:
        _give(leaves[0], weights)
        return
    routes = dict(_routes(layer, ()))
    owned: dict[Layer, list[tuple[str, ir.TensorProtocol]]] = {}
    for weight in weights:
        owned.setdefault(_owner(routes, weight[0]) or layer, []).append(weight)
    for leaf, own in owned.items():
        _give(leaf, own)


def _routes(layer: Layer, outer: tuple[str, ...]) -> Iterator[tuple[Layer, tuple[str, ...]]]:
    """For each layer that holds weights, the names that it and the models around it have."""
    route = (*outer, layer.path[-1])
    if layer.inner is None:
        yield layer, route
    elif layer.kind == "TimeDistributed" and layer.children[0].inner is None:
        yield layer.children[0], route
    else:
        for child in layer.children:
            yield from _routes(child, route)


def _owner(routes: dict[Layer, tuple[str, ...]], weight: str) -> Layer | None:
    """The one layer that a weight's name points to. TensorFlow 1 may have numbered the scope."""
    scope = weight.rpartition("/")[0]
    for spelling in scope, re.sub(r"_\d+(?=/|$)", "", scope, count=1), re.sub(r"_\d+$", "", scope):
        found = {
            leaf: (sum(f"/{name}/" in f"/{spelling}/" for name in route), len(route[-1]))
            for leaf, route in routes.items()
            if f"/{route[-1]}/" in f"/{spelling}/"
        }
        if best := [leaf for leaf, score in found.items() if score == max(found.values())]:
            return best[0] if len(best) == 1 else None
    return None
