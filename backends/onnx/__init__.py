"""One file of standard operators."""

from __future__ import annotations

from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from irconv.files.onnx_writer import write_onnx
from irconv.graph.inference import infer_shapes
from irconv.graph.runtime import Runner, open_session
from irconv.registry import Backend, Reduction, Written
from irconv.report import Report


class OnnxBackend(Backend):
    name = "onnx"
    description = "one file of standard operators, for onnxruntime and netron"
    suffixes = (".onnx",)
    takes_opset = True
    precisions = ("fp16", "int8")

    def write(self, model: ir.Model, path: Path) -> Written:
        write_onnx(model, path)
        return _ports(model)

    def write_reduced(self, model: ir.Model, path: Path, reduction: Reduction) -> Written:
        if (copy := model.clone()).functions:
            InlinePass()(copy)
            infer_shapes(copy)
        if reduction.precision == "fp16":
            from .half import to_half

            to_half(copy, reduction.feeds())
            write_onnx(copy, path)
        else:
            from .int8 import write_int8

            write_int8(copy, path, reduction.feeds())
        return _ports(model)

    def usage(self, path: Path, report: Report) -> str:
        return f"import onnxruntime\n\nmodel = onnxruntime.InferenceSession({str(path)!r})"

    def open(self, path: Path) -> Runner:
        return open_session(path)


def _ports(model: ir.Model) -> Written:
    inputs, outputs = model.graph.inputs, model.graph.outputs
    return Written([port.name or "" for port in inputs], [port.name or "" for port in outputs])
