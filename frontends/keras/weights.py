"""Give each layer its variables, from either of Keras's two HDF5 layouts."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import onnx_ir as ir

from irconv.errors import InputError, UnsupportedError

from .hdf5 import Hdf5, text
from .network import Description, LayerSpec, Variable

_PARTS = (
    *("cell", "forward_layer", "backward_layer"),
    *("query_dense", "key_dense", "gate_dense", "value_dense", "output_dense"),
)
"""The attributes under which built-in layers keep others, in the order of `layer.weights`."""


def fill(description: Description, source: Hdf5) -> None:
    with source.opened() as file:
        root = source.child(file, "model_weights") or file
        if _listed(root, "layer_names"):
            _fill_by_name(description.model, source, root)
        elif "vars" in file or "layers" in file:
            _FiledByClass(source, description.release[0]).fill(description.model, file)
        else:
            raise InputError(f"{source.path} is an HDF5 file that holds no Keras weights.")


def _give(layer: LayerSpec, weights: Sequence[tuple[str, ir.TensorProtocol]]) -> None:
    layer.variables = [Variable(*weight, layer.path, i) for i, weight in enumerate(weights)]


class _FiledByClass:
    """`.keras` and `.weights.h5`: the second Conv2D's bias is `layers/conv2d_1/vars/1`."""

    def __init__(self, source: Hdf5, major: int) -> None:
        self._source, self._major = source, major
        self._filled: set[LayerSpec] = set()
        self._firsts: dict[object, LayerSpec] = {}

    def fill(self, layer: LayerSpec, group: Any) -> None:
        self._filled.add(layer)
        self._firsts.setdefault(_likeness(layer), layer)
        if layer.kind == "TimeDistributed":
            self.fill(layer.children[0], self._source.child(group, "layer"))
        elif layer.inner is None:
            _give(layer, list(self._weights(group)))
        else:
            self._fill_model(layer, group)

    def _fill_model(self, model: LayerSpec, group: Any) -> None:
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
            if own is None and (twin := self._firsts.get(_likeness(layer))):
                for described, loaded in zip(layer.walk(), twin.walk(), strict=True):
                    described.variables = loaded.variables
            else:
                self.fill(layer, own)

    def _weights(self, group: Any, depth: int = 2) -> Iterator[tuple[str, ir.TensorProtocol]]:
        """The deepest parts are the cells of a Bidirectional's layers."""
        own = self._source.child(group, "vars")
        for index in range(sum(map(str.isdecimal, own or ()))):
            yield str(index), self._source.tensor(self._source.child(own, str(index)))
        for name in _PARTS if depth else ():
            if part := self._source.child(group, name) or self._source.child(group, f"_{name}"):
                yield from self._weights(part, depth - 1)


def _likeness(layer: LayerSpec) -> object:
    """A layer that several models share is in each one's config, but filed only once."""
    return layer.kind, layer.path[-1:]


def _class_name(layer: LayerSpec) -> str:
    return layer.kind.rpartition(".")[2].rpartition(">")[2]


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()


def _listed(group: Any, key: str) -> list[str]:
    """A list of names. A long one is split over `key0`, `key1` and so on."""
    numbered = itertools.takewhile(group.attrs.__contains__, map(f"{key}{{}}".format, range(999)))
    keys = [key] if key in group.attrs else numbered
    return [text(name) for part in keys for name in group.attrs[part]]


def _fill_by_name(model: LayerSpec, source: Hdf5, root: Any) -> None:
    """`.h5`: a group for each of the model's own layers, which lists the names of its weights."""
    if text(root.attrs.get("backend")) == "theano":
        raise UnsupportedError(
            f"{source.path} was trained on Theano, which flips filters and pads in another way.\n"
            "Load it in Keras 2.2 on TensorFlow, and save it again."
        )
    stored = {}
    for name in _listed(root, "layer_names"):
        group = source.child(root, name)
        keys = [] if group is None else _listed(group, "weight_names")
        stored[name] = [(key, source.tensor(source.child(group, key))) for key in keys]
    layers = {layer.path[-1]: layer for layer in model.children}
    if unknown := [name for name, weights in stored.items() if weights and name not in layers]:
        raise InputError(
            f"{source.path} has weights for {', '.join(unknown[:5])}, and the model has no such "
            "layers. Were these weights saved from this model?"
        )
    for name in stored.keys() & layers.keys():
        _distribute(layers[name], stored[name])


def _distribute(layer: LayerSpec, weights: Sequence[tuple[str, ir.TensorProtocol]]) -> None:
    """A nested model's weights are one list, in which only their names tell the layers apart."""
    leaves = [leaf for leaf in dict.fromkeys(layer.walk()) if leaf.inner is None]
    if len(leaves) == 1:
        _give(leaves[0], weights)
        return
    routes = dict(_routes(layer, ()))
    owned: dict[LayerSpec, list[tuple[str, ir.TensorProtocol]]] = {}
    for weight in weights:
        owned.setdefault(_owner(routes, weight[0]) or layer, []).append(weight)
    for leaf, own in owned.items():
        _give(leaf, own)


def _routes(
    layer: LayerSpec, outer: tuple[str, ...]
) -> Iterator[tuple[LayerSpec, tuple[str, ...]]]:
    """For each layer that holds weights, the names that it and the models around it have."""
    route = (*outer, layer.path[-1])
    if layer.inner is None:
        yield layer, route
    elif layer.kind == "TimeDistributed" and layer.children[0].inner is None:
        yield layer.children[0], route
    else:
        for child in layer.children:
            yield from _routes(child, route)


def _owner(routes: dict[LayerSpec, tuple[str, ...]], weight: str) -> LayerSpec | None:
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
