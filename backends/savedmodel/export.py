"""Trace the Keras model, and save it with its variables."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from irconv.codegen.loading import import_generated
from irconv.registry import Written

from ..keras import KerasBackend
from ..keras.session import isolated
from .signature import import_tensorflow, quiet, save


def export(model: ir.Model, path: Path) -> Written:
    with tempfile.TemporaryDirectory(prefix="irconv-") as scratch, quiet():
        KerasBackend().write(model, folder := Path(scratch, "keras"))
        return isolated(lambda: _save(import_generated(folder / "model.py").load(), model, path))


def _save(network: Any, model: ir.Model, path: Path) -> Written:
    """Only the variables are attached, not the layers: each is stored once, under its name."""
    tf = import_tensorflow()
    root = tf.train.Checkpoint()
    root.variables = [variable.value for variable in network.variables]
    root.trainable_variables = [variable.value for variable in network.trainable_variables]

    def compute(*inputs: Any) -> Sequence[Any]:
        results = network(inputs[0] if len(inputs) == 1 else list(inputs), training=False)
        return [tf.convert_to_tensor(result) for result in tf.nest.flatten(results)]

    return save(root, compute, model, path)
