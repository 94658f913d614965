"""The inputs of an ONNX model, and what their declared sizes mean."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping

import onnx_ir as ir

from irconv.errors import InputError, UnsupportedError
from irconv.graph.dims import Dim, set_dims, untied
from irconv.options.values import Shape

_NOT_A_NAME = ("", "?", "-1", "None", "none", "unknown", "N/A")


def untie_sizes(model: ir.Model) -> None:
    """Do not rely on two axes being equal because they have one name, except for the batch.

    Exporters call every free axis "dynamic", or both an encoder's and a decoder's "sequence", and
    onnxruntime lets them differ. Nor rely on a sum: `past + 1` is declared for any length. With
    spaces it is a name like any other.
    """
    first_axis: dict[str, int] = {}
    numbers = itertools.count(2)
    for value in model.graph.inputs:
        sizes = list(value.shape or ())
        for axis, size in enumerate(sizes):
            if isinstance(size, int) or size.value is None or size.value in _NOT_A_NAME:
                continue
            name = re.sub(r"(?<=\S)\+(?=\S)", " + ", size.value)
            is_taken = name in first_axis and (axis or first_axis[name])
            sizes[axis] = ir.SymbolicDim(untied(name, next(numbers)) if is_taken else name)
            first_axis.setdefault(name, axis)
        if sizes:
            value.shape = ir.Shape(sizes)


def set_input_shapes(model: ir.Model, shapes: Mapping[str, Shape]) -> None:
    for value in model.graph.inputs:
        if (shape := shapes.get(value.name or "")) is None or value.is_initializer():
            continue
        if value.shape is not None and len(value.shape) != len(shape):
            raise InputError(
                f"--input-shape gives {value.name} {len(shape)} axes, and the model declares "
                f"{len(value.shape)}: {value.shape}."
            )
        set_dims(value, shape)


def clean_inputs(graph: ir.Graph) -> None:
    """Weights are no inputs, and two sizes share a name only if they are meant to be equal."""

    def clean(dim: int | ir.SymbolicDim) -> Dim | None:
        if isinstance(dim, int):
            return dim if dim >= 0 else None
        return None if (dim.value or "") in _NOT_A_NAME else dim.value

    inputs = [value for value in graph.inputs if not value.is_initializer()]
    graph.inputs.clear()
    graph.inputs.extend(inputs)
    for value in inputs:
        if not isinstance(value.type, ir.TensorType):
            raise UnsupportedError(f"The input {value.name} is no tensor, but {value.type}.")
        if value.shape is not None:
            set_dims(value, map(clean, value.shape))
