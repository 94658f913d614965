"""One TensorFlow Lite file of built-in operators, written from the IR."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from irconv.options.values import Precision
from irconv.registry import Backend, Reduction, Written, require_extra

from ..savedmodel import ONNX2TF, SavedModelByOnnx2tf

if TYPE_CHECKING:
    import onnx_ir as ir

    from irconv.frontends.tflite.interpreter import Interpreter
    from irconv.registry import Pass
    from irconv.report import Report
    from irconv.runtime.sessions import Runner

CHANNELS_LAST = frozenset(
    {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}
    | {"LRN", "Resize", "DepthToSpace", "SpaceToDepth"}
)


class TfliteBackend(Backend):
    name = "tflite"
    description = "one TensorFlow Lite (LiteRT) file of built-in operators, with one signature"
    suffixes = (".tflite",)
    layout = "nhwc"
    channels_last = CHANNELS_LAST
    engines = ("irconv", ONNX2TF)
    precisions: ClassVar[tuple[Precision, ...]] = ("fp16", "int8", "int8-dynamic")

    def with_engine(self, engine: str | None) -> Backend:
        return TfliteByOnnx2tf() if engine == ONNX2TF else self

    def check_installed(self, *, verify: bool) -> None:
        require_extra("Writing TFLite", "tflite", "ai_edge_litert")

    def passes(self) -> Sequence[Pass]:
        from irconv.passes.fold.freeze import freeze_weights
        from irconv.passes.merge_padding import merge_padding
        from irconv.passes.recover.quantised import recover_quantised

        from .preparation import fuse_layers, lower_for_tflite, widen_short_floats

        first = widen_short_floats, recover_quantised, freeze_weights
        return *first, fuse_layers, merge_padding, lower_for_tflite

    def check_model(self, model: ir.Model) -> None:
        from .writer import Writer

        for apply in self.passes():
            apply(model)
        Writer(model).write()

    def write(self, model: ir.Model, path: Path) -> Written:
        from .file import write_tflite

        return write_tflite(model, path)

    def write_reduced(self, model: ir.Model, path: Path, reduction: Reduction) -> Written:
        from .file import write_tflite

        return write_tflite(model, path, reduction)

    def usage(self, path: Path, report: Report) -> str:
        return (
            "from ai_edge_litert.interpreter import Interpreter\n\n"
            f"model = Interpreter({str(path)!r}).get_signature_runner()"
        )

    def open(self, path: Path) -> Runner:
        from .file import open_tflite

        return open_tflite(path, self._interpreter)

    def read_weights(self, path: Path) -> Mapping[str, ir.TensorProtocol]:
        from .file import read_weights

        return read_weights(path)

    @functools.cached_property
    def _interpreter(self) -> Interpreter:
        from irconv.frontends.tflite.interpreter import Interpreter

        return Interpreter()


class TfliteByOnnx2tf(TfliteBackend):
    channels_last = SavedModelByOnnx2tf.channels_last
    precisions = ()

    def check_installed(self, *, verify: bool) -> None:
        from ..savedmodel.onnx2tf import find_command

        super().check_installed(verify=verify)
        find_command()

    def passes(self) -> Sequence[Pass]:
        return ()

    def write(self, model: ir.Model, path: Path) -> Written:
        from .onnx2tf import write_by_onnx2tf

        return write_by_onnx2tf(model, path)
