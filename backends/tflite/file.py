"""From the IR to the file, and from the file to its results."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema

from irconv.errors import InputError, UnsupportedError
from irconv.files.mapped import map_file
from irconv.files.snapshot import uncopied_unless_source
from irconv.frontends.tflite.interpreter import Interpreter, Program
from irconv.graph.read import Array
from irconv.limits import LimitError
from irconv.registry import Reduction, Written
from irconv.runtime.sessions import CannotRunError, Runner

from ..savedmodel.ports import port_names
from .finishing import finish, store_in_float16
from .flatbuffer import write_flatbuffer
from .fusion import fuse
from .graph import Graph
from .integers import use_integer_kernels
from .writer import Writer


def write_tflite(model: ir.Model, path: Path, reduction: Reduction | None = None) -> Written:
    ports, graph = port_names(model), Writer(model).write()
    fuse(graph)
    use_integer_kernels(graph)
    if reduction and reduction.precision == "fp16":
        store_in_float16(graph, reduction.kept)
    finish(graph)
    if reduction and reduction.is_integer_only:
        _require_integers(graph, reduction)
    write_flatbuffer(graph, ports, path)
    return ports


def _require_integers(main: Graph, reduction: Reduction) -> None:
    floats = [
        (operator.layer, f"TFLite has no integer {operator.name} for these scales")
        for graph in main.walk()
        for operator in graph.operators
        if "QUANTIZE" not in operator.name and operator.layer not in reduction.kept
        if any(y.is_float for y in operator.outputs)
    ]
    if floats:
        headline = "With --io-type, only the layers that --keep-float names compute in floats."
        raise UnsupportedError.listing(headline, floats)


def open_tflite(path: Path, interpreter: Interpreter) -> Runner:
    """With the default delegate, and one interpreter for all calls, as an application has it."""
    with uncopied_unless_source(path):
        graph = schema.Model.GetRootAs(map_file(path)).Subgraphs(0)
    inputs = [graph.Inputs(index) for index in range(graph.InputsLength())]
    outputs = [graph.Outputs(index) for index in range(graph.OutputsLength())]
    program = Program(path)

    def run(arrays: Sequence[Array]) -> list[Array]:
        try:
            return interpreter.run(program, dict(zip(inputs, arrays, strict=True)), outputs)
        except LimitError:
            raise
        except (CannotRunError, InputError) as error:
            raise UnsupportedError(
                f"{str(error).splitlines()[0]}\n"
                "Fixed sizes, given with --input-shape, often help. Or use --to savedmodel."
            ) from None

    return run


def read_weights(path: Path) -> dict[str, ir.TensorProtocol]:
    from irconv.frontends.tflite.file import read_file

    tensors = [x for graph in read_file(path).subgraphs for x in graph.tensors]
    return {x.name: ir.Tensor(x.elements(), x.dtype) for x in tensors if x.data is not None}
