"""Read a model's JSON config, as Keras 2 and Keras 3 write it."""

from __future__ import annotations

import operator
import reprlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from irconv import limits
from irconv.files.stored import checked_shape

from .network import (
    Call,
    Description,
    LayerSpec,
    Network,
    Port,
    Result,
    Version,
    flatten,
    release_of,
)

MAX_CALLS = 200_000
"""Of layers. A model that calls a shared one twice, again and again, doubles them each time."""

_OWN_PACKAGES = ("keras", "tf_keras")
_SHAPE_KEYS = ("batch_shape", "batch_input_shape")
_CONSTANT = "_CONSTANT_VALUE"
_GRAPHS_ARE_FUNCTIONAL = (2, 5)
"""From this release on, Keras saves no graph of its own under the class name Model."""

Json = Any


def describe(root: Json, version: str) -> Description:
    """Without weights. Raises one of the built-in errors if the config is malformed."""
    model = _Parser(release_of(version)).layer(root, ())
    return Description(model, _ports(model, root), version)


def objects(config: Json) -> Iterator[dict[str, Json]]:
    """Every serialised object in a config, however deep."""
    if isinstance(config, dict) and "class_name" in config:
        yield config
    if isinstance(config, dict | list):
        for item in config.values() if isinstance(config, dict) else config:
            yield from objects(item)


def is_built_in(module: str | None) -> bool:
    return not module or module.partition(".")[0] in _OWN_PACKAGES


def module_of(entry: Json, release: Version) -> str | None:
    """Of a serialised object. The user's script, and every class in an `.h5` file, has none."""
    name, config = str(entry["class_name"]), entry.get("config")
    if module := entry.get("module"):
        return str(module)
    if entry.get("registered_name") or ">" in name:
        return "__main__"
    is_graph = isinstance(config, dict) and "output_layers" in config
    own_graphs = ["Functional"] if release >= _GRAPHS_ARE_FUNCTIONAL else ["Functional", "Model"]
    return "__main__" if is_graph and name not in own_graphs else None


def class_of(entry: Json, release: Version) -> str:
    """A class of the user's may be named like one of Keras's, so it gets its module's name."""
    name, module = entry["class_name"], module_of(entry, release)
    return str(name) if is_built_in(module) else f"{module}.{name}"


def kind_of(class_name: str, config: dict[str, Any], module: str | None) -> str:
    if not is_built_in(module):
        return f"{module}.{class_name}"
    if class_name in ("TFOpLambda", "SlicingOpLambda"):
        return f"tf.{config.pop('function')}"
    return f"ops.{class_name}" if ".ops" in (module or "") else class_name


def decoded(item: Json, leaf: Callable[[Json], Any] = lambda item: None) -> Any:
    """The tuples, slices and arrays that JSON spells out. `leaf` may claim any item first."""
    if (claimed := leaf(item)) is not None:
        return claimed
    if isinstance(item, list | tuple):
        return [decoded(part, leaf) for part in item]
    if not isinstance(item, dict):
        return item
    if item.keys() == {"type", "value"} and item["type"] == "ndarray":  # early in Keras 2
        return item["value"]
    inner = item.get("config")
    match item.get("class_name"):
        case "__tuple__" | "TensorShape":
            return decoded(item["items"] if "items" in item else item["config"]["value"], leaf)
        case "__numpy__" | "__tensor__":
            return _array(item["config"]["value"], item["config"]["dtype"])
        case "__ellipsis__":
            return ...
        case "__slice__" if inner:
            return slice(*decoded([inner["start"], inner["stop"], inner["step"]], leaf))
    return {key: decoded(value, leaf) for key, value in item.items()}


def _array(value: Json, dtype: str) -> Any:
    if dtype.isalnum() and np.dtype(dtype).kind in "biufc":
        return np.array(value, dtype)
    return value


def _text(item: Json) -> str:
    if not isinstance(item, str) or not item or not item.isprintable():
        raise TypeError(f"{reprlib.repr(item)} is no name")
    return item


class _Parser:
    def __init__(self, release: Version) -> None:
        self._release, self._major = release, release[0]
        self._shared: dict[int, LayerSpec] = {}
        self._calls: dict[LayerSpec, int] = {}
        self._nesting: dict[LayerSpec, int] = {}

    def layer(self, entry: Json, path: tuple[str, ...]) -> LayerSpec:
        if (identity := entry.get("shared_object_id")) in self._shared:
            return self._shared[identity]
        class_name, config = _text(entry["class_name"]), entry["config"]
        if isinstance(config, list):  # a Sequential model, up to Keras 2.2.2
            config = {"layers": config}
        module = module_of(entry, self._release)
        if "output_layers" in config:
            kind = "Functional" if is_built_in(module) else f"{module}.{class_name}"
            layer = LayerSpec(kind, path, inner=self._network(config, path))
        elif class_name in ("Sequential", "Pipeline") and is_built_in(module):
            layer = LayerSpec(
                class_name, path, inner=[self._child(e, path) for e in config["layers"]]
            )
        else:
            config = {key: decoded(item) for key, item in config.items()}
            is_op = self._major > 2 and class_name != "InputLayer" and "trainable" not in config
            layer = LayerSpec(
                kind_of(class_name, config, module or "keras.ops" * is_op), path, config
            )
            if layer.kind == "TimeDistributed":
                layer.inner = [self._child(entry["config"]["layer"], path)]
        if config.get("trainable") is False:
            layer.config["trainable"] = False
        self._measure(layer)
        if identity:
            self._shared[identity] = layer
        return layer

    def _measure(self, layer: LayerSpec) -> None:
        parts = Counter(layer.children)
        if isinstance(layer.inner, Network):
            parts |= Counter(call.layer for call in layer.inner.calls())
        self._calls[layer] = 1 + sum(self._calls[part] * count for part, count in parts.items())
        self._nesting[layer] = 1 + max(map(self._nesting.__getitem__, parts), default=0)
        if self._calls[layer] > MAX_CALLS:
            raise limits.LimitError.past("nodes", f"it calls layers over {MAX_CALLS:,} times")
        limits.check_depth(self._nesting[layer])

    def _child(self, entry: Json, path: tuple[str, ...]) -> LayerSpec:
        config = entry["config"] if isinstance(entry["config"], dict) else {}
        name = entry.get("name") or config.get("name", "sequential")
        return self.layer(entry, (*path, _text(name)))

    def _network(self, config: Json, path: tuple[str, ...]) -> Network:
        entries = {entry["name"]: entry for entry in config["layers"]}
        layers = {name: self._child(entry, path) for name, entry in entries.items()}
        calls = {
            name: [Call(layers[name]) for _ in entry["inbound_nodes"] or [None]]
            for name, entry in entries.items()
        }

        def result(name: str, node: int, index: int, *, is_port: bool = False) -> Result:
            is_shifted = self._counts_own_node(layers[name], is_port=is_port)
            return Result(calls[name][max(node - is_shifted, 0)], operator.index(index))

        def argument(item: Json) -> Any:
            if isinstance(item, dict) and item.get("class_name") == "__keras_tensor__":
                return result(*item["config"]["keras_history"])
            if self._major == 2 and _is_reference(item):
                return result(*item[:3]) if item[0] != _CONSTANT else decoded(item[2], argument)
            return None

        def port(item: Json) -> Result | None:
            return result(*item, is_port=True) if _is_reference(item) else None

        for name, entry in entries.items():
            for call, node in zip(calls[name], entry["inbound_nodes"], strict=False):
                if isinstance(node, dict) and "args" in node:
                    args, kwargs = decoded([node["args"], node["kwargs"]], argument)
                else:
                    args, kwargs = _keras2_arguments(node, argument)
                call.args, call.kwargs = list(args), dict(**kwargs)
        inputs, outputs = decoded([config["input_layers"], config["output_layers"]], port)
        if not all(isinstance(item, Result) for item in flatten([inputs, outputs])):
            raise TypeError("an input or output is no result of a layer")
        return Network(list(layers.values()), inputs, outputs)

    def _counts_own_node(self, layer: LayerSpec, *, is_port: bool) -> bool:
        """Whether node 0 of a nested model is the one that links its own inputs and outputs."""
        if isinstance(layer.inner, Network):
            return is_port or self._major == 2
        if layer.kind == "Sequential":
            first = layer.children[0].config if layer.children else {}
        else:  # perhaps a subclass of it
            first = next(objects(layer.config.get("layers")), {}).get("config", {})
        return self._major == 2 and "batch_input_shape" in first


def _is_reference(item: Json) -> bool:
    """`[layer, node, tensor]`, in Keras 2 with the call's keyword arguments after it."""
    is_short_list = isinstance(item, list) and len(item) in (3, 4)
    return is_short_list and isinstance(item[0], str) and isinstance(item[1], int)


def _keras2_arguments(node: Json, argument: Callable[[Json], Any]) -> tuple[list[Any], Any]:
    """Keras 2 lists the first argument's tensors, and repeats the other arguments after each."""
    kwargs: dict[str, Any] = {}

    def tensor(item: Json) -> Any:
        if _is_reference(item) and len(item) == 4:
            kwargs.update(decoded(item[3] or {}, argument))
        return argument(item)

    first = decoded(node, tensor)
    is_single = isinstance(node, list) and len(node) == 1
    return [first[0] if is_single else first], kwargs


def _ports(model: LayerSpec, root: Json) -> list[Port]:
    if isinstance(model.inner, Network):
        return [_port(result.call.layer) for result in flatten(model.inner.inputs)]
    config = root["config"] if isinstance(root["config"], dict) else {}
    built = config.get("build_input_shape") or (root.get("build_config") or {}).get("input_shape")
    if not model.children:
        return []
    first = model.children[0]
    if first.kind == "InputLayer":
        return [_port(first)]
    declared = _ports(first, {"config": {}})[0] if first.children else _port(first)
    dtype = "float32" if first.kind == "Embedding" else declared.dtype
    return [Port(f"{first.path[-1]}_input", declared.shape or _shape(decoded(built)), dtype)]


def _port(layer: LayerSpec) -> Port:
    shape = next(filter(None, map(layer.config.get, _SHAPE_KEYS)), None)
    dtype = layer.config.get("dtype")
    is_dense = not layer.config.get("sparse") and not layer.config.get("ragged")
    name = dtype if isinstance(dtype, str) else "float32"
    return Port(layer.path[-1], _shape(shape), name if is_dense else f"sparse or ragged {name}")


def _shape(sizes: Json) -> list[int | None] | None:
    if sizes is None:
        return None
    checked_shape([1 if size is None else size for size in sizes])
    return [None if size is None else int(size) for size in sizes]
