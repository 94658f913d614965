"""Describe a model that is in memory, of Keras 3 or of tf-keras."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError
from irconv.graph.tensors import lazy

from .config import decoded, is_built_in, kind_of
from .network import (
    Call,
    Description,
    LayerSpec,
    Network,
    Port,
    Result,
    Variable,
    flatten,
    map_nest,
)

_COMPUTING = ("call", "__call__", "compute_mask")
ADAPTED = {"IntegerLookup": "vocabulary", "Discretization": "bin_boundaries"}
"""The key that a layer's config may lack, if `adapt` has found its value."""


def package_of(thing: object) -> Any:
    """`keras` or `tf_keras`, if this is a layer or model of one of them."""
    for base in type(thing).__mro__:
        if base.__name__ == "Layer" and is_built_in(base.__module__):
            return sys.modules[base.__module__.partition(".")[0]]
    return None


def dtype_name(dtype: Any) -> str:
    return str(getattr(dtype, "name", dtype))


def takes_training(live: Any) -> bool:
    return "training" in inspect.signature(live.call).parameters


def overrides(live: Any, *methods: str) -> bool:
    """Whether the user has replaced any of these, in a subclass or on the instance."""
    functions = (getattr(live, name, None) for name in methods)
    plain = (getattr(function, "python_function", function) for function in functions if function)
    return not all(is_built_in(getattr(f, "__module__", "__main__")) for f in plain)


def has_own_code(live: Any) -> bool:
    """Whether a layer's config may fail to tell what it computes."""
    if not is_built_in(type(live).__module__):
        return True
    return not type(live).__name__.endswith("OpLambda") and overrides(live, *_COMPUTING)


def _has_own_parts(live: Any) -> bool:
    """Such as a cell, or an activation, which Keras 2 describes by its name alone."""
    parts = live._flatten_layers() if package_of(live) else []
    names = ("activation", "recurrent_activation")
    functions = filter(None, (getattr(part, name, None) for part in parts for name in names))
    modules = {str(getattr(f, "__module__", "__main__")) for f in functions}
    is_known = all(is_built_in(m) or m.startswith("tensorflow.") for m in modules)
    return not is_known or any(map(has_own_code, parts))


def find_layer(model: Any, path: Sequence[str]) -> Any:
    """The layer of a live model that `LayerSpec.path` or `Variable.owner` names."""
    for name in path:
        parts = [*getattr(model, "operations", ()), *model._flatten_layers(False, False)]
        if (model := next((part for part in parts if part.name == name), None)) is None:
            raise InputError(f"Keras's model has no layer {name}")
    return model


class Describer:
    """One serves a whole model, so that a layer or weight is the same wherever it is met."""

    def __init__(self) -> None:
        self._layers: dict[int, LayerSpec] = {}
        self._variables: dict[int, Variable] = {}

    def describe(self, model: Any) -> Description:
        layer = self.layer(model, ())
        return Description(layer, _ports(model, layer), package_of(model).__version__)

    def layer(self, live: Any, path: tuple[str, ...]) -> LayerSpec:
        if id(live) not in self._layers:
            self._layers[id(live)] = self._describe(live, path)
        return self._layers[id(live)]

    def unfolded(self, layer: LayerSpec, ports: Sequence[Port], arguments: Any) -> Network | None:
        """What a custom layer's `call` does, if it only calls layers and `keras.ops`.

        `arguments` turns symbolic tensors for the ports into the call's args and kwargs.
        """
        keras, live = package_of(layer.live), layer.live
        inputs = [keras.Input(batch_shape=tuple(p.shape or ()), dtype=p.dtype) for p in ports]
        args, kwargs = arguments(inputs)
        kwargs = {"training": False} | kwargs if takes_training(live) else kwargs
        with _leaving_no_nodes(live), suppress(Exception):  # it runs the user's code
            network = self._network(inputs, live.call(*args, **kwargs), layer.path)
            held = [v for part in network.layers for own in part.walk() for v in own.variables]
            read = flatten([[call.args, call.kwargs] for call in network.calls()])
            reached = {*held, *(item for item in read if isinstance(item, Variable))}
            # Arithmetic on a weight alone is done at once, and would pass for a constant.
            return network if reached.issuperset(layer.variables) else None
        return None

    def _describe(self, live: Any, path: tuple[str, ...]) -> LayerSpec:
        layer = LayerSpec(type(live).__name__, path, live=live)
        module = type(live).__module__
        caller = None if overrides(live, *_COMPUTING) else type(live).call.__qualname__
        if caller in ("Sequential.call", "Pipeline.call"):
            layer.kind = "Sequential"
            layer.inner = [self.layer(part, (*path, part.name)) for part in live.layers]
        elif caller == "Functional.call":
            inputs, outputs = (
                (live._inputs_struct, live._outputs_struct)
                if hasattr(live, "_inputs_struct")
                else (live._nested_inputs, live._nested_outputs)
            )
            layer.kind, layer.inner = "Functional", self._network(inputs, outputs, path)
        else:
            if has_own_code(live):  # its parts own their weights
                for part in live._flatten_layers(False, False) if package_of(live) else ():
                    self.layer(part, (*path, part.name))
            elif layer.kind != "Lambda":
                with suppress(NotImplementedError, TypeError, ValueError):
                    layer.config = map_nest(self._constant, decoded(live.get_config()))
                    layer.config |= _adapted(live, layer.kind) if layer.kind in ADAPTED else {}
            is_named = layer.config or not layer.kind.endswith("OpLambda")
            layer.kind = kind_of(layer.kind, layer.config, module) if is_named else layer.kind
            if layer.kind == "TimeDistributed" and not has_own_code(live):
                layer.inner = [self.layer(live.layer, (*path, live.layer.name))]
                return layer
            if is_built_in(module) and _has_own_parts(live):
                layer.kind = f"customised {layer.kind}"
            layer.variables = self._weights(live, path)
        return layer

    def _weights(self, live: Any, path: tuple[str, ...]) -> list[Variable]:
        for index, weight in enumerate(weights := getattr(live, "weights", ())):
            if id(weight) not in self._variables:
                is_trainable = weight.trainable if hasattr(weight, "path") else None  # Keras 3
                variable = Variable(_word(weight), _tensor(weight), path, index, is_trainable)
                self._variables[id(weight)] = variable
        return [self._variables[id(weight)] for weight in weights]

    def _network(self, inputs: Any, outputs: Any, path: tuple[str, ...]) -> Network:
        calls: dict[tuple[int, int], Call] = {}
        pending: list[tuple[Call, Any]] = []

        def argument(item: Any) -> Any:
            if not (history := getattr(item, "_keras_history", None)):
                return self._constant(item)
            live, node, index = history
            if (id(live), node) not in calls:
                call = calls[id(live), node] = Call(self.layer(live, (*path, live.name)))
                pending.append((call, live._inbound_nodes[node]))
            return Result(calls[id(live), node], index)

        inputs = map_nest(argument, inputs)
        pending.clear()
        outputs = map_nest(argument, outputs)
        while pending:
            call, node = pending.pop()
            given = getattr(node, "arguments", None)
            both = [given.args, given.kwargs] if given else [node.call_args, node.call_kwargs]
            call.args, call.kwargs = map_nest(argument, both)
            if call.layer.kind.startswith("tf."):  # by name, as a file has them
                names = call.layer.live._call_spec.arg_names[1:]
                call.kwargs.update(zip(names, call.args[1:], strict=False))
                call.args = call.args[:1]
        return Network(list(dict.fromkeys(call.layer for call in calls.values())), inputs, outputs)

    def _constant(self, item: Any) -> Any:
        if hasattr(item, "assign"):
            return self._variables.get(id(item)) or as_array(item)
        if hasattr(item, "as_numpy_dtype"):
            return dtype_name(item)
        if hasattr(item, "as_list"):
            return item.as_list()
        if isinstance(item, np.generic):
            return item.item()
        return as_array(item) if hasattr(item, "__array__") else item


def _adapted(live: Any, kind: str) -> dict[str, Any]:
    if kind == "Discretization":
        return {"bin_boundaries": [float(boundary) for boundary in live.bin_boundaries]}
    weights = as_array(live.idf_weights_const) if live.output_mode == "tf_idf" else None
    return {"vocabulary": [int(token) for token in live.get_vocabulary()], "idf_weights": weights}


@contextmanager
def _leaving_no_nodes(live: Any) -> Iterator[None]:
    """Keras notes each symbolic call in the layer, and the caller's model must stay as it is."""
    parts = live._flatten_layers()
    lists = [nodes for part in parts for nodes in (part._inbound_nodes, part._outbound_nodes)]
    lengths = list(map(len, lists))
    try:
        yield
    finally:
        for nodes, length in zip(lists, lengths, strict=True):
            del nodes[length:]


def as_array(tensor: Any) -> Any:
    return np.asarray(tensor.detach().cpu() if hasattr(tensor, "detach") else tensor)


def _word(weight: Any) -> str:
    return str(getattr(weight, "name", "table")).rpartition("/")[2].partition(":")[0]


def _tensor(weight: Any) -> ir.TensorProtocol:
    if not hasattr(weight, "numpy") or dtype_name(weight.dtype) == "string":
        return ir.Tensor(np.empty(0, np.float32))  # a vocabulary; no layer of ours fits it
    dtype = ir.DataType.from_numpy(np.dtype(dtype_name(weight.dtype)))
    return lazy(weight.numpy, tuple(weight.shape), dtype)


def _ports(model: Any, layer: LayerSpec) -> list[Port]:
    built = getattr(model, "_build_shapes_dict", None) or {}
    shapes = [shape for shape in built.values() if shape is not None][:1]
    with suppress(AttributeError, ValueError):
        if layer.inner is None and not shapes and isinstance(model.input, dict):
            keyed = sorted(model.input.items())
            return [replace(_port(tensor), name=key, is_keyed=True) for key, tensor in keyed]
        if (layer.inner is not None or not shapes) and model.inputs:
            return [_port(tensor) for tensor in model.inputs]
    if shapes and isinstance(shapes[0], dict):
        return [Port(key, (None, *shapes[0][key][1:]), is_keyed=True) for key in sorted(shapes[0])]
    if shapes and shapes[0] and isinstance(shapes[0][0], list | tuple):
        return [Port(f"input_{i}", (None, *shape[1:])) for i, shape in enumerate(shapes[0])]
    if specs := flatten(getattr(model, "_saved_model_inputs_spec", None) or []):
        return [Port(s.name, (None, *s.shape.as_list()[1:]), s.dtype.name) for s in specs]
    return [Port("input", (None, *shape[1:])) for shape in shapes]


def _port(tensor: Any) -> Port:
    is_dense = not getattr(tensor, "sparse", False) and not getattr(tensor, "ragged", False)
    dtype = dtype_name(tensor.dtype)
    name = tensor._keras_history[0].name
    return Port(name, tuple(tensor.shape), dtype if is_dense else f"sparse or ragged {dtype}")
