"""A folder that optimum's ORTModel classes load: ONNX files, with the config and the tokenizer."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from irconv.graph.metadata import side_files
from irconv.graph.read import Array
from irconv.registry import Backend, Pass, Reduction, Written
from irconv.report import FILE_NAME, Report
from irconv.runtime.sessions import Runner

from ..onnx import OnnxBackend, reduced
from .halves import has_halves, split
from .merged import merge_steps, run_merged

_WHOLE, _ENCODER, _DECODER = "model.onnx", "encoder_model.onnx", "decoder_model_merged.onnx"
_PORTS = "irconv.ports"
"""In each half: the places that its inputs and outputs have in the model that was split."""


class OptimumBackend(Backend):
    name = "optimum"
    description = "a Hugging Face model as the folder of ONNX files that optimum loads"
    is_folder = takes_opset = is_for_generation = is_thread_safe = True
    precisions = OnnxBackend.precisions

    def __init__(self) -> None:
        self._onnx = OnnxBackend()

    def passes(self) -> Sequence[Pass]:
        return self._onnx.passes()

    def write(self, model: ir.Model, path: Path) -> Written:
        path.mkdir()
        for file in side_files(model):
            if file.name != FILE_NAME:
                shutil.copyfile(file, path / file.name)
        if not has_halves(model):
            return self._onnx.write(model, path / _WHOLE)
        encoder, decoder = split(model)
        inputs, outputs = _names(model.graph.inputs), _names(model.graph.outputs)
        for half in encoder, decoder:
            places = [inputs.index(name) for name in _names(half.graph.inputs)]
            half.metadata_props[_PORTS] = json.dumps(
                [places, [outputs.index(name) for name in _names(half.graph.outputs)]]
            )
        merge_steps(decoder)
        self._onnx.write(encoder, path / _ENCODER)
        self._onnx.write(decoder, path / _DECODER)
        return Written(inputs, outputs)

    def write_reduced(self, model: ir.Model, path: Path, reduction: Reduction) -> Written:
        return self.write(reduced(model, reduction), path)

    def open(self, path: Path) -> Runner:
        if (path / _WHOLE).exists():
            return self._onnx.open(path / _WHOLE)
        encoder, decoder = (self._onnx.read_graph(path / name) for name in (_ENCODER, _DECODER))
        runners = (
            self._onnx.open(path / _ENCODER),
            run_merged(decoder, self._onnx.open(path / _DECODER)),
        )
        places = [json.loads(half.metadata_props[_PORTS]) for half in (encoder, decoder)]

        def run(arrays: Sequence[Array]) -> list[Array]:
            results: dict[int, Array] = {}
            for runner, (inputs, outputs) in zip(runners, places, strict=True):
                results.update(zip(outputs, runner([arrays[i] for i in inputs]), strict=True))
            return [results[place] for place in sorted(results)]

        return run

    def read_graph(self, path: Path) -> ir.Model | None:
        return self._onnx.read_graph(path / _WHOLE) if (path / _WHOLE).exists() else None

    def open_graph(self, model: ir.Model) -> Runner:
        return self._onnx.open_graph(model)

    def read_weights(self, path: Path) -> Mapping[str, ir.TensorProtocol]:
        graphs = [self._onnx.read_graph(file).graph for file in path.glob("*.onnx")]
        stored = (item for graph in graphs for item in graph.initializers.items())
        return {name: value.const_value for name, value in stored if value.const_value is not None}

    def usage(self, path: Path, report: Report) -> str:
        inputs, outputs = ([port.name for port in x] for x in (report.inputs, report.outputs))
        if _DECODER in report.files:
            kinds = {"input_ids": "Seq2SeqLM", "pixel_values": "Vision2Seq"}
            kind = kinds.get(inputs[0], "SpeechSeq2Seq")
        else:
            kind = "CausalLM" if "present.0.key" in outputs else "CustomTasks"
        return (
            f"from optimum.onnxruntime import ORTModelFor{kind}\n\n"
            f"model = ORTModelFor{kind}.from_pretrained({str(path)!r})"
        )


def _names(ports: Sequence[ir.Value]) -> list[str]:
    return [port.name or "" for port in ports]
