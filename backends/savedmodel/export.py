"""Trace the Keras model, and save it with its variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import onnx_ir as ir

from irconv.codegen.loading import import_generated
from irconv.errors import UnsupportedError
from irconv.files.mapped import release
from irconv.files.names import temporary_folder
from irconv.frontends.tensorflow.runtime import quiet
from irconv.registry import Written

from ..keras.session import isolated
from ..keras.subclass import SubclassWriter
from ..keras.writer import Program
from .signature import import_tensorflow, save


def export(
    model: ir.Model, path: Path, adapt: Callable[[ModuleType], None] | None = None
) -> Written:
    """`adapt` may change the generated module before its model is built.

    The model is a subclass. Only its trace is kept, and that of a Functional one has detours.
    """
    program = SubclassWriter(model).write()
    with temporary_folder() as scratch, quiet():
        (source := Path(scratch, "model.py")).write_text(program.source, encoding="utf-8")

        def work() -> Written:
            module = import_generated(source)
            if adapt:
                adapt(module)
            return _save(_filled(module.build(), program), model, path)

        return isolated(work)


def _filled(network: Any, program: Program) -> Any:
    for name, tensors in program.weights.items():
        holder = getattr(network, name)
        for variable, tensor in zip(getattr(holder, "weights", [holder]), tensors, strict=True):
            variable.assign(elements := tensor.numpy())
            release(elements)
    return network


def _save(network: Any, model: ir.Model, path: Path) -> Written:
    """Only the variables are attached, not the layers: each is stored once, under its name."""
    tf = import_tensorflow()
    root = tf.train.Checkpoint()
    root.variables = [variable.value for variable in network.variables]
    root.trainable_variables = [variable.value for variable in network.trainable_variables]

    def compute(*inputs: Any) -> Sequence[Any]:
        try:
            results = network(inputs[0] if len(inputs) == 1 else list(inputs), training=False)
        except ValueError as error:
            if "enters the loop with shape" not in str(error):
                raise
            raise UnsupportedError(
                "A loop carries a tensor whose shape changes, which TensorFlow cannot trace.\n"
                "Use --to keras, and call the model eagerly."
            ) from error
        return [tf.convert_to_tensor(result) for result in tf.nest.flatten(results)]

    return save(root, compute, model, path)
