"""A TensorFlow SavedModel, exported from the Keras model or made by onnx2tf."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from irconv import events
from irconv.errors import InputError
from irconv.registry import Backend, Written, require_extra

from ..keras import KerasBackend

if TYPE_CHECKING:
    import onnx_ir as ir

    from irconv.registry import Pass
    from irconv.report import Report
    from irconv.runtime.sessions import Runner

ONNX2TF = "onnx2tf"


class SavedModelBackend(Backend):
    name = "savedmodel"
    description = "a TensorFlow SavedModel, with variables and the signature serving_default"
    is_folder = True
    layout = KerasBackend.layout
    channels_last = KerasBackend.channels_last
    engines = ("keras", ONNX2TF)

    def with_engine(self, engine: str | None) -> Backend:
        return SavedModelByOnnx2tf() if engine == ONNX2TF else self

    def check_installed(self, *, verify: bool) -> None:
        from ..keras.session import import_keras

        require_extra("Writing a TensorFlow model", "tensorflow", "tensorflow", "keras")
        if (framework := import_keras().backend.backend()) != "tensorflow":
            raise InputError(
                f"Keras runs on {framework} here, and this target needs it to run on TensorFlow.\n"
                "Set KERAS_BACKEND=tensorflow."
            )

    def passes(self) -> Sequence[Pass]:
        return KerasBackend().passes()

    def check_model(self, model: ir.Model) -> None:
        KerasBackend().check_model(model)

    def write(self, model: ir.Model, path: Path) -> Written:
        from .export import export

        return export(model, path)

    def usage(self, path: Path, report: Report) -> str:
        return (
            f"import tensorflow as tf\n\nsaved = tf.saved_model.load({str(path)!r})\n"
            "model = saved.signatures['serving_default']"
        )

    def open(self, path: Path) -> Runner:
        from .signature import open_saved_model

        return open_saved_model(path)


class SavedModelByOnnx2tf(SavedModelBackend):
    channels_last = frozenset[str]()

    def check_installed(self, *, verify: bool) -> None:
        from .onnx2tf import find_command

        require_extra("Writing a TensorFlow model", "tensorflow", "tensorflow")
        find_command()

    def passes(self) -> Sequence[Pass]:
        return ()

    def write(self, model: ir.Model, path: Path) -> Written:
        from .onnx2tf import write_saved_model

        events.warn("onnx2tf stores weights as constants: this SavedModel has no variables.")
        return write_saved_model(model, path)
