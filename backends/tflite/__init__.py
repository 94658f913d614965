"""One TensorFlow Lite file of built-in operators, converted from the SavedModel."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from irconv import events
from irconv.files.names import temporary_folder
from irconv.registry import Backend, Reduction, Written

from ..savedmodel import ONNX2TF, SavedModelBackend, SavedModelByOnnx2tf

if TYPE_CHECKING:
    import onnx_ir as ir

    from irconv.options.values import Precision
    from irconv.registry import Pass
    from irconv.report import Report
    from irconv.runtime.sessions import Runner


class TfliteBackend(Backend):
    name = "tflite"
    description = "one TensorFlow Lite (LiteRT) file of built-in operators, with one signature"
    suffixes = (".tflite",)
    layout = SavedModelBackend.layout
    channels_last = SavedModelBackend.channels_last
    engines = SavedModelBackend.engines
    precisions = ("fp16", "int8")
    _exporter = SavedModelBackend()

    def with_engine(self, engine: str | None) -> Backend:
        return TfliteByOnnx2tf() if engine == ONNX2TF else self

    def check_installed(self, *, verify: bool) -> None:
        self._exporter.check_installed(verify=verify)

    def passes(self) -> Sequence[Pass]:
        from .builtins import lower_for_tflite

        return *self._exporter.passes(), lower_for_tflite

    def check_model(self, model: ir.Model) -> None:
        """Only running TensorFlow's converter would tell the few operators that it lacks."""
        self._exporter.check_model(model)

    def write(self, model: ir.Model, path: Path) -> Written:
        return self._convert(model, path, None)

    def write_reduced(self, model: ir.Model, path: Path, reduction: Reduction) -> Written:
        return self._convert(model, path, reduction)

    def usage(self, path: Path, report: Report) -> str:
        return (
            "import tensorflow as tf\n\n"
            f"model = tf.lite.Interpreter({str(path)!r}).get_signature_runner()"
        )

    def open(self, path: Path) -> Runner:
        from .flatbuffer import open_tflite

        return open_tflite(path)

    def _convert(self, model: ir.Model, path: Path, reduction: Reduction | None) -> Written:
        from .converter import convert
        from .flatbuffer import write_tflite

        with temporary_folder() as scratch:
            saved = Path(scratch, "saved")
            written = self._export(model, saved, reduction.precision if reduction else None)
            events.step("Running TensorFlow's converter")
            write_tflite(convert(saved, model, written, reduction), written, path)
        return written

    def _export(self, model: ir.Model, path: Path, precision: Precision | None) -> Written:
        from ..savedmodel.export import export
        from .substitutes import substitute

        return export(model, path, lambda module: substitute(module, precision))


class TfliteByOnnx2tf(TfliteBackend):
    """onnx2tf writes float32 directly. For a lower precision, its SavedModel is converted."""

    channels_last = SavedModelByOnnx2tf.channels_last
    _exporter = SavedModelByOnnx2tf()

    def passes(self) -> Sequence[Pass]:
        return ()

    def write(self, model: ir.Model, path: Path) -> Written:
        from ..savedmodel import onnx2tf
        from ..savedmodel.signature import port_names
        from .flatbuffer import write_tflite

        written = port_names(model)
        with onnx2tf.converted(onnx2tf.prepared(model), "-tb", "flatbuffer_direct") as folder:
            if not (result := folder / "model_float32.tflite").exists():
                raise onnx2tf.failure("it ended without writing a .tflite file")
            write_tflite(result.read_bytes(), written, path)
        return written

    def _export(self, model: ir.Model, path: Path, precision: Precision | None) -> Written:
        from ..savedmodel.onnx2tf import write_saved_model

        return write_saved_model(model, path)
