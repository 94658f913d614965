"""TFLite's flatbuffers, which tf2onnx reads itself."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from irconv import events
from irconv.errors import InputError, UnsupportedError
from irconv.files.mapped import map_file
from irconv.files.names import utf8_path
from irconv.graph.metadata import SOURCE
from irconv.graph.read import Array
from irconv.options import Reading
from irconv.registry import Imported
from irconv.runtime.sessions import CannotRunError, Runner

from . import runtime, signatures
from .bridge import run_tf2onnx
from .signatures import Signature
from .tidy import tidy

_ROUNDS_ITS_INPUT = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL")
"""TFLite's operators that do, if their weights are int8 and their input is not."""


@dataclass(frozen=True)
class _Entry:
    """The subgraph to convert."""

    index: int
    tensors: dict[str, int]
    signature: Signature
    """Its name is empty if the file has none. The keys are then the tensors' names."""

    def input_tensor(self, name: str) -> str:
        return self.signature.inputs.get(self.signature.key_of(name), name)

    def output_tensor(self, name: str) -> str:
        return self.signature.outputs.get(self.signature.key_of(name), name)


def read_tflite(path: Path, options: Reading) -> Imported:
    if options.weights:
        raise InputError("A .tflite file holds its weights. Leave out --weights.")
    with runtime.reporting(f"{path} is a damaged or cut-off TFLite file"):
        entry = _choose_entry(path, options)
    inputs = {name: entry.input_tensor(name) for name in options.inputs}
    outputs = {name: entry.output_tensor(name) for name in options.outputs}
    for flag, named in ("--inputs", inputs), ("--outputs", outputs):
        if unknown := [name for name, tensor in named.items() if tensor not in entry.tensors]:
            ports = [*entry.signature.inputs.values(), *entry.signature.outputs.values()]
            raise InputError(
                f"{flag} names {unknown[0]}, and the model has no such tensor.\n"
                f"Its inputs and outputs are {', '.join(ports)}."
            )
    with (
        runtime.reporting("tf2onnx cannot convert the graph", UnsupportedError),
        runtime.load("tensorflow").Graph().as_default(),
    ):
        parse = functools.partial(_parse, path, entry.index, inputs.values(), outputs.values())
        model = run_tf2onnx(parse, is_tflite=True)
    inputs = inputs or {value.name or "": value.name or "" for value in model.graph.inputs}
    outputs = outputs or {value.name or "": value.name or "" for value in model.graph.outputs}
    tidy(model, inputs, outputs, options.input_shapes)
    model.graph.name, model.metadata_props[SOURCE] = path.stem, f"{path.name} (TFLite)"
    reference = functools.partial(_open, path, entry, inputs, outputs)
    return Imported(model, [path], {"form": "TFLite"}, reference, traceable=list(outputs))


def _choose_entry(path: Path, options: Reading) -> _Entry:
    _interpreter(path)  # it verifies the flatbuffer
    model = runtime.load("tensorflow.lite.python.schema_py_generated").ModelT.InitFromPackedBuf(
        path.read_bytes(), 0
    )
    names = [[(t.name or b"").decode() for t in graph.tensors or ()] for graph in model.subgraphs]
    listed, indices = [], {"": 0}
    for definition in model.signatureDefs or ():
        own = names[definition.subgraphIndex]
        inputs, outputs = (
            {port.name.decode(): own[port.tensorIndex] for port in ports or ()}
            for ports in (definition.inputs, definition.outputs)
        )
        listed.append(Signature(definition.signatureKey.decode(), inputs, outputs))
        indices[listed[-1].name] = definition.subgraphIndex
    if not listed:
        first = model.subgraphs[0]
        inputs, outputs = (
            {names[0][i]: names[0][i] for i in ports} for ports in (first.inputs, first.outputs)
        )
        listed.append(Signature("", inputs, outputs))
    signature = signatures.choose(listed, options)
    index = indices[signature.name]
    return _Entry(index, {name: place for place, name in enumerate(names[index])}, signature)


def _parse(
    path: Path, index: int, inputs: Iterable[str], outputs: Iterable[str]
) -> tuple[Any, list[Any]]:
    """tf2onnx's graphs of a subgraph and those that it calls. Its own reader cannot choose one."""
    reader, new_graph = runtime.load("tf2onnx.tflite_utils"), runtime.load("tf2onnx.graph").Graph
    with utf8_path(path) as alias:
        _, opcodes, model, allocated_shapes = reader.read_tflite_model(str(alias))

    def called_by(caller: int) -> list[int]:
        callees = reader.get_subgraph_dependencies(model, caller)
        return [inner for callee in callees for inner in (*called_by(callee), callee)]

    def parse(own: int, starts: Sequence[str] = (), ends: Sequence[str] = ()) -> Any:
        subgraph = model.Subgraphs(own)
        prefix = "" if own == index else f"{subgraph.Name().decode()}_"
        nodes, _, _, shapes, dtypes, own_starts, own_ends, name = reader.parse_tflite_graph(
            subgraph, opcodes, model, prefix, None if own else allocated_shapes
        )
        return new_graph(
            nodes,
            shapes,
            dtypes,
            input_names=starts or own_starts,
            output_names=ends or own_ends,
            is_subgraph=own != index,
            graph_name=name,
        )

    functions = [parse(callee) for callee in dict.fromkeys(called_by(index))]
    main = parse(index, list(inputs), list(dict.fromkeys(outputs)))
    if any(_is_dynamic_range(node) for graph in (main, *functions) for node in graph.get_nodes()):
        events.warn(
            "TFLite rounds the inputs of this model's int8 layers as it runs, and the converted "
            "model does not. The check fails on that difference, unless --tolerance allows it."
        )
    return main, functions


def _is_dynamic_range(node: Any) -> bool:
    if node.type.removeprefix("TFL_") not in _ROUNDS_ITS_INPUT:
        return False
    x, weight = (n.type == "TFL_DEQUANTIZE" and "scale" in n.attr for n in node.inputs[:2])
    return weight and not x


def _interpreter(path: Path, **options: Any) -> Any:
    lite = runtime.load("tensorflow").lite
    plain = lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    content = bytes(map_file(path))  # it would map the file itself, which may change
    return lite.Interpreter(model_content=content, experimental_op_resolver_type=plain, **options)


def _open(
    path: Path, entry: _Entry, inputs: dict[str, str], outputs: dict[str, str], like: ir.Model
) -> Runner:
    """`inputs` and `outputs` map the IR's names to those of the tensors."""
    with runtime.reporting("TFLite cannot load the file", CannotRunError):
        interpreter = _interpreter(path, experimental_preserve_all_tensors=True)
        interpreter.allocate_tensors()
    starts = [inputs.get(value.name or "", value.name or "") for value in like.graph.inputs]
    ends = [outputs.get(value.name or "", value.name or "") for value in like.graph.outputs]
    if inner := [name for name in starts if name not in entry.signature.inputs.values()]:
        raise CannotRunError(f"TFLite cannot start at {inner[0]}")

    def run(arrays: Sequence[Array]) -> list[Array]:
        with runtime.reporting("TFLite fails", CannotRunError):
            _invoke(interpreter, entry, dict(zip(starts, arrays, strict=True)))
            return [interpreter.get_tensor(entry.tensors[name], entry.index) for name in ends]

    return run


def _invoke(interpreter: Any, entry: _Entry, feeds: dict[str, Array]) -> None:
    if entry.index:  # only a signature runner reaches it
        run = interpreter.get_signature_runner(entry.signature.name)
        run(**{key: feeds[tensor] for key, tensor in entry.signature.inputs.items()})
        return
    for name, array in feeds.items():
        interpreter.resize_tensor_input(entry.tensors[name], array.shape)
    interpreter.allocate_tensors()
    interpreter.reset_all_variables()
    for name, array in feeds.items():
        interpreter.set_tensor(entry.tensors[name], array)
    interpreter.invoke()
