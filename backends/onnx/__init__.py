"""One file of standard operators."""

from __future__ import annotations

from pathlib import Path

import onnx_ir as ir

from irconv.files.onnx_writer import write_onnx
from irconv.graph.runtime import Runner, open_session
from irconv.registry import Backend, Written


class OnnxBackend(Backend):
    name = "onnx"
    description = "one file of standard operators, for onnxruntime and netron"
    suffixes = (".onnx",)
    takes_opset = True

    def write(self, model: ir.Model, path: Path) -> Written:
        write_onnx(model, path)
        inputs, outputs = model.graph.inputs, model.graph.outputs
        return Written([port.name or "" for port in inputs], [port.name or "" for port in outputs])

    def open(self, path: Path) -> Runner:
        return open_session(path)
