"""Run the source in Keras, with the ports of the IR."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.errors import Error
from irconv.graph.edit import remove_unused
from irconv.graph.metadata import layer_name
from irconv.graph.read import Array
from irconv.runtime.sessions import CannotRunError, Runner
from irconv.wording import some_of

from ..tensorflow import runtime
from .live import package_of, takes_training
from .network import Description, LayerSpec, Port, flatten, pack
from .session import Session
from .states import State, restored
from .walk import Walk

_ABSENT = object()
"""Stands for what lies before the place where a network was cut."""


def open_in_keras(
    session: Session,
    source: Description,
    inputs: list[str],
    outputs: list[str],
    states: Sequence[State],
    translate_as: Callable[[str], ir.Model] | None,
    like: ir.Model,
) -> Runner:
    """`inputs` and `outputs` name the whole model's ports, but for those of the `states`.

    For a model with masks, `translate_as` gives the IR by the rules of a version of Keras.
    """
    if source.release < (2, 4) and any(map(_is_old_bilinear, source.model.walk())):
        raise CannotRunError(f"only Keras {source.version} has its bilinear UpSampling2D")
    try:
        model, root = session.model, session.description.model
    except Error as error:
        raise CannotRunError(str(error)) from None
    installed = session.description
    if translate_as and installed.release != source.release:
        saved, loaded = (_operators(translate_as(x.version)) for x in (source, installed))
        if layers := [name for name in _operators(like) if saved.get(name) != loaded.get(name)]:
            raise CannotRunError(
                f"Keras {source.version} saved it, and the installed {installed.version} has "
                f"another rule for the masks of {some_of(layers)}"
            )
    ports = source.inputs or [Port(name, None) for name in inputs]
    given = [value.name or "" for value in like.graph.inputs]
    wanted = [value.name or "" for value in like.graph.outputs]
    keras = package_of(model)
    ops = getattr(keras, "ops", None)
    to_tensor = ops.convert_to_tensor if ops else runtime.load("tensorflow").convert_to_tensor
    to_array = ops.convert_to_numpy if ops else np.asarray

    variables = [state.variable(model) for state in states]
    past, present = [s.input_name for s in states], [s.output_name for s in states]

    def run(arrays: Sequence[Array]) -> list[Array]:
        with runtime.reporting("Keras fails", CannotRunError), restored(variables):
            known = {name: to_tensor(array) for name, array in zip(given, arrays, strict=True)}
            for name, variable in zip(past, variables, strict=True):
                if name in known:
                    variable.assign(to_array(known[name]).astype(variable.numpy().dtype))
            trace = _Trace(known)
            argument = pack(root, ports, [known.get(name, _ABSENT) for name in inputs])
            is_whole = given == inputs + past and set(wanted) <= {*outputs, *present}
            if root.inner is None or (is_whole and all(map(_fits, ports, arrays))):
                results = model(argument, training=False)
            else:
                results = trace.enter(root, [argument], {})
            known.update(zip(outputs, flatten(results), strict=False))
            for name, state, variable in zip(present, states, variables, strict=True):
                known[name] = to_tensor(variable.numpy().astype(state.dtype))
        if missing := [name for name in wanted if known.get(name, _ABSENT) is _ABSENT]:
            raise CannotRunError(trace.complaint or f"Keras does not show the tensor {missing[0]}")
        return [to_array(known[name]) for name in wanted]

    if inner := [name for name in given if root.inner is None and name not in inputs + past]:
        raise CannotRunError(f"Keras cannot start at {inner[0]}")
    return run


def _is_old_bilinear(layer: LayerSpec) -> bool:
    return layer.kind == "UpSampling2D" and layer.config.get("interpolation") == "bilinear"


def _operators(model: ir.Model) -> dict[str, list[str]]:
    """For each layer, the operators that an output depends on."""
    remove_unused(model := model.clone())
    operators = defaultdict(list)
    for node in model.graph.all_nodes():
        operators[layer_name(node)].append(node.op_type)
    return operators


def _fits(port: Port, array: Array) -> bool:
    return all(a in (b, None) for a, b in zip(port.shape or (), array.shape, strict=False))


class _Trace(Walk):
    """Calls the layers one by one: to see inner tensors, to start at them, or at another size."""

    def __init__(self, tensors: dict[str, Any]) -> None:
        """`tensors` holds those that are given, and gets the others."""
        super().__init__()
        self._tensors = tensors
        self.complaint = ""

    def apply(self, layer: LayerSpec, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if any(x is _ABSENT for x in flatten([args, kwargs])):
            return _ABSENT
        if takes_training(layer.live):
            kwargs = {"training": False} | kwargs
        try:
            return layer.live(*args, **kwargs)
        except Exception as error:  # which matters only if the layer has not been cut off
            self.complaint = self.complaint or runtime.reason(error)
            return _ABSENT

    def record(self, name: str, tensor: Any) -> Any:
        return self._tensors.setdefault(name, tensor)

    def attach_mask(self, tensor: Any, mask: Any) -> None:
        if tensor is not _ABSENT and mask is not _ABSENT:
            tensor._keras_mask = mask

    def missing(self, first: Any) -> Any:
        return _ABSENT
