"""Layers that the table lacks: unfolded into those that it has, or else handed to tf2onnx."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.dims import dims
from irconv.graph.metadata import Role
from irconv.graph.read import is_op
from irconv.graph.training import Training, note_lost, set_training

from ..tensorflow import bridge, runtime
from ..tensorflow.operators.training import has_custom_gradient, mark
from .builder import LayerBuilder, Value, data_type, is_float
from .live import Describer, dtype_name, has_own_code, overrides, package_of, takes_training
from .network import LayerSpec, Network, Port, flatten, map_nest
from .rehearsal import Arguments, Rehearsal, replacing_call


def rehearse(
    rehearsal: Rehearsal, layer: LayerSpec, args: Sequence[Any], kwargs: dict[str, Any]
) -> None:
    inputs, refill = _tensors(args, kwargs)
    if package_of(layer.live):
        with runtime.quiet():
            rehearsal.learn(layer.live, list(map(_port, inputs)), refill)


def unfold(
    b: LayerBuilder,
    describer: Describer,
    layer: LayerSpec,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> tuple[Network, list[Value]] | None:
    """The graph that a custom layer's `call` builds from symbolic tensors, and its inputs."""
    inputs, refill = _tensors(args, kwargs)
    if not has_own_code(layer.live) and layer.kind != "Lambda":
        return None
    makes_mask = layer.kind == "Lambda" and layer.live.mask is not None
    if makes_mask or overrides(layer.live, "__call__", "compute_mask"):
        return None  # `call` is not all that it does
    if any(x in b.masks or x in b.complex or x.shape is None for x in inputs):
        return None
    if any(x.dtype != data_type(layer.live.compute_dtype) for x in inputs if is_float(x)):
        return None  # `call` alone does not cast its inputs
    with runtime.quiet():
        network = describer.unfolded(layer, list(map(_port, inputs)), refill)
    return (network, inputs) if network else None


def convert_foreign(
    b: LayerBuilder,
    layer: LayerSpec,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    rehearsal: Rehearsal | None,
) -> Any:
    keras = package_of(layer.live) or runtime.load("keras")
    if keras.backend.backend() != "tensorflow":
        raise UnsupportedError("tf2onnx needs Keras to run on TensorFlow; set KERAS_BACKEND")
    parts = layer.live._flatten_layers() if package_of(layer.live) else ()
    if any(getattr(part, "stateful", False) for part in parts):
        raise UnsupportedError("it keeps a state between calls; use initial_state and return_state")
    tf = runtime.load("tensorflow")
    inputs, refill = _tensors(args, kwargs)
    masked = [index for index, x in enumerate(inputs) if x in b.masks]
    operands = [*inputs, *(b.masks[inputs[index]] for index in masked)]
    if not layer.kind.startswith(("ops.", "tf.")) and takes_training(layer.live):
        kwargs.setdefault("training", False)
    traced: dict[str, Any] = {}

    def compute(*given: Any) -> list[Any]:
        tensors = [
            tf.complex(*tf.unstack(tensor, axis=-1)) if x in b.complex else tensor
            for x, tensor in zip(operands, given, strict=True)
        ]
        for index, mask in zip(masked, tensors[len(inputs) :], strict=True):
            tensors[index]._keras_mask = mask
        live_args, live_kwargs = refill(tensors)
        traced["results"] = results = layer.live(*live_args, **live_kwargs)
        traced["masks"] = [getattr(y, "_keras_mask", None) for y in flatten(results)]
        real = [
            tf.stack([tf.math.real(y), tf.math.imag(y)], -1) if _is_complex(y) else y
            for y in flatten(results)
        ]
        return [*real, *(mask for mask in traced["masks"] if mask is not None)]

    specs = [tf.TensorSpec(port.shape, port.dtype) for port in map(_port, operands)]
    with runtime.reporting("TensorFlow cannot trace it", UnsupportedError), ExitStack() as patches:
        for part in parts:
            if rehearsal and not b.is_inference and (noise := rehearsal.noises.get(id(part))):
                patches.enter_context(replacing_call(part, _with_noise(part.call, noise)))
        function = tf.function(compute, autograph=True).get_concrete_function(*specs)
    weights = getattr(layer.live, "weights", ())
    learned = {id(weight) for weight in getattr(layer.live, "trainable_weights", ())}
    own = {}
    for weight, variable in zip(weights, layer.variables, strict=True):
        is_statistic = id(weight) not in learned and layer.live.trainable
        role = Role.BUFFER if is_statistic or "moving_" in variable.name else Role.PARAMETER
        name = ".".join([*(variable.owner or ["model"]), variable.name])
        own[id(getattr(weight, "_value", weight))] = b.variable(variable, name, role)
    values = iter(bridge.inline_function(b, function, operands, own))
    if rehearsal:
        _note_training(b, layer, rehearsal, own, function)
    results = map_nest(lambda _: next(values), traced["results"])
    pairs = zip(flatten(results), flatten(traced["results"]), strict=True)
    b.complex.update(result for result, y in pairs if _is_complex(y))
    for result, mask in zip(flatten(results), traced["masks"], strict=True):
        if mask is not None:
            b.masks[result] = next(values)
    return results


def _with_noise(call: Callable[..., Any], noise: Training) -> Callable[..., Any]:
    return functools.wraps(call)(lambda *args, **kwargs: mark(call(*args, **kwargs), noise))


def _note_training(
    b: LayerBuilder,
    layer: LayerSpec,
    rehearsal: Rehearsal,
    weights: dict[int, Value],
    function: Any,
) -> None:
    """Give each batch norm its momentum and its mode, and note what the trace lacks."""
    for part in layer.live._flatten_layers() if package_of(layer.live) else ():
        is_changing = id(part) in rehearsal.changing and not b.is_inference
        if (mean := getattr(part, "moving_mean", None)) is not None and not has_own_code(part):
            readers = weights[id(getattr(mean, "_value", mean))].consumers()
            reshaped = [x for node in readers if is_op(node, "Reshape") for x in node.successors()]
            for norm in (x for x in (*readers, *reshaped) if is_op(x, "BatchNormalization")):
                norm.attributes["momentum"] = ir.AttrFloat32("momentum", part.momentum)
                set_training(norm, Training(has_fixed_statistics=not is_changing))
        elif is_changing:
            note_lost(b.model, f"what {part.name} does only in training mode")
    if any(map(has_custom_gradient, function.graph.get_operations())):
        note_lost(b.model, f"the custom gradient in {layer.name}")


def _is_complex(result: Any) -> bool:
    return dtype_name(getattr(result, "dtype", "")).startswith("complex")


def _tensors(
    args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Value], Callable[[Sequence[Any]], Arguments]]:
    """The tensors among a call's arguments, and a function that puts others in their places."""
    values = list(dict.fromkeys(x for x in flatten([args, kwargs]) if isinstance(x, Value)))

    def refill(tensors: Sequence[Any]) -> Arguments:
        def swap(item: Any) -> Any:
            return tensors[values.index(item)] if isinstance(item, Value) else item

        return map_nest(swap, args), map_nest(swap, kwargs)

    return values, refill


def _port(x: Value) -> Port:
    assert x.dtype is not None
    sizes = dims(x)
    shape = None if sizes is None else [s if isinstance(s, int) else None for s in sizes]
    return Port(x.name or "", shape, dtype_name(x.dtype.numpy()).replace("object", "string"))
