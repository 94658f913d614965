"""One file of standard operators."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from irconv.errors import UnsupportedError
from irconv.files.snapshot import uncopied_unless_source
from irconv.graph.dims import declared, dims
from irconv.graph.edit import rewrite
from irconv.graph.inference import infer_shapes
from irconv.graph.metadata import output_ranks
from irconv.passes.fold.freeze import freeze_weights
from irconv.registry import Backend, Pass, Reduction, Written
from irconv.report import Report
from irconv.runtime import partition
from irconv.runtime.onnx_writer import write_onnx
from irconv.runtime.sessions import (
    CannotRunError,
    Runner,
    TooLargeError,
    bytes_on_disk,
    open_default_session,
    open_session,
)
from irconv.runtime.unsigned import INTEGER_OPERATORS

from .dynamic import integer_product
from .workarounds import with_workarounds


class OnnxBackend(Backend):
    name = "onnx"
    description = "one file of standard operators, for onnxruntime and netron"
    suffixes = (".onnx",)
    takes_opset = is_thread_safe = True
    precisions = ("fp16", "int8", "int8-dynamic")

    def passes(self) -> Sequence[Pass]:
        return (store_quantised_weights,)

    def write(self, model: ir.Model, path: Path) -> Written:
        write_onnx(_with_declared_ports(with_workarounds(model)), path)
        return _ports(model)

    def write_reduced(self, model: ir.Model, path: Path, reduction: Reduction) -> Written:
        return self.write(reduced(model, reduction), path)

    def usage(self, path: Path, report: Report) -> str:
        return (
            'import os\n\nos.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")\n'
            f"import onnxruntime\n\nmodel = onnxruntime.InferenceSession({str(path)!r})"
        )

    def open(self, path: Path) -> Runner:
        is_small = bytes_on_disk(path) < partition.WHOLE_BYTES / 8  # spares most files the reading
        if is_small or partition.segment_count(model := self.read_graph(path)) == 1:
            return _open(path)
        if path.stat().st_size <= partition.WHOLE_BYTES:
            open_session(path)  # the file itself loads; unoptimised, external data is only mapped
        return _open(model)

    def read_graph(self, path: Path) -> ir.Model:
        from irconv.frontends.onnx.file import read_model

        with uncopied_unless_source(path):
            return read_model(path)[0]

    def open_graph(self, model: ir.Model) -> Runner:
        return _open(model)


def reduced(model: ir.Model, reduction: Reduction) -> ir.Model:
    """A copy with the operators that compute in that precision."""
    if (copy := model.clone()).functions:
        InlinePass()(copy)
        infer_shapes(copy)
    if reduction.precision == "fp16":
        from .half import to_half

        to_half(copy, reduction.feeds(), reduction.kept)
    rewrite(copy, integer_product)
    return copy


def store_quantised_weights(model: ir.Model) -> None:
    """After quantisation-aware training, a weight is in floats, and is rounded in every run."""
    freeze_weights(model, ending_in=["QuantizeLinear"])


def _open(model: ir.Model | Path) -> Runner:
    with _as_unsupported(model):
        return _as_unsupported(model)(open_default_session(model))


@contextmanager
def _as_unsupported(model: ir.Model | Path) -> Iterator[None]:
    """What fails only when it is optimised is a form that we have no workaround for."""
    try:
        yield
    except TooLargeError:
        raise
    except CannotRunError as error:
        open_session(model)
        raise UnsupportedError(
            f"The ONNX file fails in a default onnxruntime session: {error}\n"
            "Try another --opset or --layout. --no-verify writes it anyway, for a session with a "
            "lower graph_optimization_level."
        ) from None


def _with_declared_ports(model: ir.Model) -> ir.Model:
    """Inputs and outputs get the source's dimension names back, and each output a shape.

    Inner tensors keep the untied ones: onnxruntime gives tensors with equal names one buffer.
    In a quantised model its optimiser makes new tensors, which would inherit the inputs' names.
    """
    model, ranks = model.clone(), output_ranks(model)
    for port in model.graph.outputs:
        if port.shape is None and port.name in ranks:
            port.shape = ir.Shape([None] * ranks[port.name])
    if any(node.op_type in INTEGER_OPERATORS for node in model.graph.all_nodes()):
        return model
    for port in *model.graph.inputs, *model.graph.outputs:
        if sizes := dims(port):
            port.shape = ir.Shape(map(declared, sizes))
    return model


def _ports(model: ir.Model) -> Written:
    inputs, outputs = model.graph.inputs, model.graph.outputs
    return Written([port.name or "" for port in inputs], [port.name or "" for port in outputs])
