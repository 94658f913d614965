"""Run ONNX in onnxruntime, the numerical reference, with its optimisations off."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx_ir as ir

from irconv.files.onnx_writer import write_onnx
from irconv.graph.read import Array

Runner = Callable[[Sequence[Array]], list[Array]]
"""Computes a model's outputs from its inputs, both in the model's order."""


class CannotRunError(Exception):
    """onnxruntime will not load a model, or fails on these inputs."""


def open_session(model: ir.Model | Path) -> Runner:
    if isinstance(model, ir.Model):
        # Through a file: the weights are streamed, and there is no limit of 2 GB.
        with tempfile.TemporaryDirectory(prefix="irconv-", ignore_cleanup_errors=True) as scratch:
            write_onnx(model, path := Path(scratch, "model.onnx"))
            return open_session(path)

    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no common base
        raise CannotRunError(_reason(error)) from error
    names = [port.name for port in session.get_inputs()]

    def run(inputs: Sequence[Array]) -> list[Array]:
        try:
            return list(session.run(None, dict(zip(names, inputs, strict=True))))
        except Exception as error:
            raise CannotRunError(_reason(error)) from error

    return run


def _reason(error: Exception) -> str:
    text = re.sub(
        r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:", "", str(error)
    )
    return " ".join(text.split())
