"""TFLite's flatbuffers, which tf2onnx reads itself."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from irconv import events
from irconv.errors import InputError, UnsupportedError
from irconv.graph.inference import infer_shapes
from irconv.graph.metadata import SOURCE
from irconv.graph.read import Array
from irconv.graph.runtime import CannotRunError, Runner
from irconv.options import Reading
from irconv.registry import Imported

from ..onnx.inputs import set_input_shapes
from . import runtime
from .bridge import run_tf2onnx
from .tidy import tidy


def read_tflite(path: Path, options: Reading) -> Imported:
    if options.weights:
        raise InputError("A .tflite file holds its weights. Leave out --weights.")
    with runtime.reporting(f"{path} is a damaged or cut-off TFLite file"):
        interpreter = _interpreter(path)
        tensors = [tensor["name"] for tensor in interpreter.get_tensor_details()]
    for flag, names in ("--inputs", options.inputs), ("--outputs", options.outputs):
        if strangers := [name for name in names if name not in tensors]:
            ports = [*interpreter.get_input_details(), *interpreter.get_output_details()]
            raise InputError(
                f"{flag} names {strangers[0]}, and the model has no such tensor.\n"
                f"Its inputs and outputs are {', '.join(port['name'] for port in ports)}."
            )
    with runtime.reporting("tf2onnx cannot convert the graph", UnsupportedError):
        model = run_tf2onnx(
            None,
            tflite_path=str(path),
            input_names=list(options.inputs) or None,
            output_names=list(options.outputs) or None,
        )
    inputs, outputs = (
        {value.name or "": value.name or "" for value in ports}
        for ports in (model.graph.inputs, model.graph.outputs)
    )
    tidy(model, inputs, outputs)
    set_input_shapes(model, options.input_shapes)
    infer_shapes(model)
    model.graph.name, model.metadata_props[SOURCE] = path.stem, f"{path.name} (TFLite)"
    operators = {node.op_type for node in model.graph.all_nodes()}
    if "DequantizeLinear" in operators and "QuantizeLinear" not in operators:
        events.warn(
            "TFLite rounds the inputs of this model's int8 layers as it runs, and the converted "
            "model does not. They may differ by a percent; allow that with --tolerance."
        )
    reference = functools.partial(_open, path)
    return Imported(model, [path], {"form": "TFLite"}, reference, traceable=list(outputs))


def _interpreter(path: Path, **options: Any) -> Any:
    lite = runtime.load("tensorflow").lite
    plain = lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return lite.Interpreter(str(path), experimental_op_resolver_type=plain, **options)


def _open(path: Path, like: ir.Model) -> Runner:
    with runtime.reporting("TFLite cannot load the file", CannotRunError):
        interpreter = _interpreter(path, experimental_preserve_all_tensors=True)
        interpreter.allocate_tensors()
    starts = {port["name"]: port["index"] for port in interpreter.get_input_details()}
    tensors = {tensor["name"]: tensor["index"] for tensor in interpreter.get_tensor_details()}
    if inner := [value.name for value in like.graph.inputs if value.name not in starts]:
        raise CannotRunError(f"TFLite cannot start at {inner[0]}")

    def run(arrays: Sequence[Array]) -> list[Array]:
        feeds = [
            (starts[v.name], array) for v, array in zip(like.graph.inputs, arrays, strict=True)
        ]
        with runtime.reporting("TFLite fails", CannotRunError):
            for index, array in feeds:
                interpreter.resize_tensor_input(index, array.shape)
            interpreter.allocate_tensors()
            interpreter.reset_all_variables()
            for index, array in feeds:
                interpreter.set_tensor(index, array)
            interpreter.invoke()
            return [interpreter.get_tensor(tensors[value.name]) for value in like.graph.outputs]

    return run
