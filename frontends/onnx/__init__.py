"""ONNX files and live ONNX models, from opset 7 on."""

from __future__ import annotations

import functools
from pathlib import Path

import onnx
import onnx_ir as ir

from irconv.errors import InputError
from irconv.graph.metadata import SOURCE, set_output_ranks
from irconv.options import Reading
from irconv.passes.scopes import scopes_from_exporter
from irconv.registry import Frontend, Imported

from .file import borrow, looks_like_onnx, read_model
from .inputs import set_input_shapes, untie_sizes
from .normalise import normalise
from .reference import open_original, with_ports

_EXPORTERS_NAMES = (None, "", "main_graph", "torch_jit", "torch-jit-export", "tf2onnx")


class OnnxFrontend(Frontend):
    name = "onnx"
    description = "an .onnx file of opset 7 or later, with or without external data"
    suffixes = (".onnx",)

    def recognises(self, source: object) -> bool:
        if isinstance(source, Path):
            return looks_like_onnx(source)
        return isinstance(source, onnx.ModelProto | ir.Model)

    def companions(self, path: Path) -> list[Path]:
        return read_model(path)[1][1:]

    def read(self, options: Reading) -> Imported:
        source = options.source
        if options.weights:
            raise InputError("An ONNX model finds its own weights. Leave out --weights.")
        files: list[Path] = []
        if isinstance(source, Path):
            original, files = read_model(source)
        elif isinstance(source, onnx.ModelProto | ir.Model):
            original = borrow(source)
        else:
            raise InputError(f"A {type(source).__name__} is no ONNX model.")
        model = original.clone()
        model.metadata_props[SOURCE] = f"{files[0].name} (ONNX)" if files else "an ONNX model"
        if files and model.graph.name in _EXPORTERS_NAMES:
            model.graph.name = files[0].stem
        declared = {y.name or "": len(y.shape) for y in model.graph.outputs if y.shape is not None}
        set_output_ranks(model, declared)
        untie_sizes(model)
        set_input_shapes(model, options.input_shapes)
        normalise(model)
        scopes_from_exporter(model)
        is_changed = options.input_shapes or options.inputs or options.outputs
        # onnxruntime would map external data from the files themselves, and follows few links.
        path = files[0] if len(files) == 1 and not is_changed else None
        details = {"opset": str(original.opset_imports.get(""))}
        reference = functools.partial(open_original, original, path)
        own_graph = functools.partial(with_ports, original)
        return Imported(model, files, details, reference, is_thread_safe=True, own_graph=own_graph)
