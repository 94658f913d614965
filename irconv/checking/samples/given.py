"""What the user gives: `--sample` and `--expect`, in the source's layout and value range."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.checking.samples.images import ImageFileInput
from irconv.checking.subject import Recording, Sample, Tensors, as_type, named_values, sample_type
from irconv.codegen.names import identifier
from irconv.edits import Edits
from irconv.errors import InputError
from irconv.files.arrays import read_arrays
from irconv.files.images import is_image
from irconv.graph.dims import declared, dims, evaluate, measure, names_in, rank
from irconv.graph.metadata import layer_name
from irconv.graph.read import Array
from irconv.options import Checking


def read_sample(
    options: Checking, model: ir.Model, edits: Edits | None = None, *, may_guess: bool = True
) -> Sample | None:
    """An image's range may be guessed where it only feeds two sides, and any values will do."""
    if (path := options.sample) is None:
        return None
    if is_image(path):
        image = ImageFileInput(
            model, edits, options.pixels, may_guess=may_guess and not options.expect
        )
        return Sample(image.read(path), path.name, is_given=True)
    pairs = zip(model.graph.inputs, read_inputs(path, model), strict=True)
    inputs = [as_input(path, port, array) for port, array in pairs]
    _require_sums(path, model, inputs)
    return Sample(inputs, path.name, is_given=True)


def _require_sums(path: Path, model: ir.Model, inputs: Sequence[Array]) -> None:
    """The graph relies on the sums that --input-shape declares."""
    axes = [dims(port) or () for port in model.graph.inputs]
    sizes = measure(axes, [array.shape for array in inputs])
    for port, own, array in zip(model.graph.inputs, axes, inputs, strict=True):
        for size, found in zip(own, array.shape, strict=False):
            is_sum = "+" in str(size) and names_in(size) != [size]
            if is_sum and (needed := evaluate(size, sizes)) != found:
                raise InputError(
                    f"{path} gives {port.name} the shape {list(array.shape)}, and by its other "
                    f"arrays {size} is {needed}."
                )


def read_inputs(path: Path, model: ir.Model) -> list[Array]:
    """A file's array for each input, as it was saved."""
    names = [port.name or "" for port in model.graph.inputs]
    arrays = _named(read_arrays(path), names)
    if missing := [name for name in names if name not in arrays]:
        raise InputError(
            f"{path} has no array for the input {missing[0]}; it holds {', '.join(arrays)}.\n"
            f"Save one for each input, under its name: {', '.join(names)}."
        )
    return [arrays[name] for name in names]


def read_expected(
    path: Path, model: ir.Model, aliases: Mapping[str, ir.Value] | None = None
) -> Recording:
    """Outputs and inner tensors, by their names or by those of their layers."""
    outputs = [port.name or "" for port in model.graph.outputs]
    values = named_values(model)
    known = {layer_name(node): node.outputs[0] for node in model.graph}
    known = {layer: value for layer, value in known.items() if value.name in values}
    known |= values | dict(zip(outputs, model.graph.outputs, strict=True))
    arrays = read_arrays(path)
    cleaned = {name: known[identifier(name)] for name in arrays if identifier(name) in known}
    known = cleaned | known | dict(aliases or {})
    arrays = _named(arrays, outputs, known=list(known))
    tensors = {
        known[name].name or "": _as_result(known[name], array)
        for name, array in arrays.items()
        if name in known
    }
    if not tensors:
        raise InputError(
            f"{path} holds {', '.join(arrays)}, and the model has no tensor of such a name.\n"
            f"Its outputs are {', '.join(outputs)}."
        )
    inputs = {port.name for port in model.graph.inputs}
    unknown = [name for name in arrays if name not in known and name not in inputs]
    unchecked = [name for name in outputs if name not in tensors]
    if unknown and unchecked:
        raise InputError(
            f"{path} holds {', '.join(unknown)}, which the model does not compute, and lacks its "
            f"output {', '.join(unchecked)}.\nRename the arrays after its tensors."
        )
    if unknown:
        events.warn(f"{path.name} holds {', '.join(unknown)}, which the model does not compute.")
    if unchecked:
        events.warn(f"{path.name} lacks the output {', '.join(unchecked)}.")
    return Recording(f"the tensors in {path.name}", model, tensors)


def _named(arrays: Tensors, ports: Sequence[str], known: Sequence[str] = ()) -> Tensors:
    """Arrays without names go by their order, and a lone one belongs to a lone port."""
    if len(arrays) != len(ports) or not arrays.keys().isdisjoint([*ports, *known]):
        return arrays
    is_unnamed = list(arrays) == [f"arr_{index}" for index in range(len(arrays))]
    is_lone = len(ports) == 1
    return dict(zip(ports, arrays.values(), strict=True)) if is_unnamed or is_lone else arrays


def as_input(path: Path, port: ir.Value, array: Array) -> Array:
    if rank(port) == array.ndim + 1:
        array = array[np.newaxis]
    if (sizes := dims(port)) is not None and (
        len(sizes) != array.ndim
        or any(isinstance(a, int) and a != b for a, b in zip(sizes, array.shape, strict=True))
    ):
        needed = ", ".join(str(declared(size) or "?") for size in sizes)
        raise InputError(
            f"{path} gives {port.name} the shape {list(array.shape)}, and it needs [{needed}].\n"
            "A sample is in the source's layout. --input-shape changes the model's sizes."
        )
    dtype = sample_type(port)
    is_text = dtype.kind == "O" and array.dtype.kind in "OSU"
    if (converted := array.astype(dtype) if is_text else as_type(array, dtype)).dtype == dtype:
        return converted
    raise InputError(f"{path} gives {port.name} {array.dtype} values that are no {dtype}.")


def _as_result(value: ir.Value, array: Array) -> Array:
    """With a batch axis, and in the tensor's own type."""
    sizes = dims(value)
    if sizes and len(sizes) == array.ndim + 1 and (sizes[0] == 1 or isinstance(sizes[0], str)):
        array = array[np.newaxis]
    return as_type(array, sample_type(value)) if value.dtype else array
