"""A Keras 3 model: model.py to read and edit, and model.keras to load."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from irconv.registry import Backend, Written, require_extra

if TYPE_CHECKING:
    import onnx_ir as ir

    from irconv.registry import Pass
    from irconv.report import Report
    from irconv.runtime.sessions import Runner


class KerasBackend(Backend):
    name = "keras"
    description = "a folder with model.py and model.keras, for Keras 3"
    is_folder = is_trainable = True
    code_is_a_copy = True
    layout = "nhwc"
    channels_last = frozenset(
        {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}
        | {"BatchNormalization", "GroupNormalization", "InstanceNormalization", "LRN"}
        | {"Resize", "DepthToSpace", "SpaceToDepth"}
    )

    def check_installed(self, *, verify: bool) -> None:
        framework = os.environ.get("KERAS_BACKEND") or "tensorflow"
        require_extra("Writing Keras", "tensorflow", "keras", framework)

    def first_passes(self) -> Sequence[Pass]:
        from irconv.passes.keep_training import keep_training

        return (keep_training,)

    def passes(self) -> Sequence[Pass]:
        from irconv.passes.merge_padding import merge_padding
        from irconv.passes.recover import recover_linear, recover_rms_norm
        from irconv.passes.recover.multi_head import recover_multi_head_attention
        from irconv.passes.recover.quantised import recover_quantised

        recovering = (
            recover_quantised,
            recover_linear,
            recover_rms_norm,
            recover_multi_head_attention,
        )
        return *recovering, merge_padding, lower_for_keras

    def check_model(self, model: ir.Model) -> None:
        from .subclass import SubclassWriter

        for apply in self.passes():
            apply(model)
        SubclassWriter(model).check()

    def write(self, model: ir.Model, path: Path) -> Written:
        from .folder import write_folder

        return write_folder(model, path)

    def build(self, path: Path) -> object:
        from irconv.codegen.loading import import_generated

        from .session import isolated

        return isolated(lambda: import_generated(path / "model.py").load())

    def usage(self, path: Path, report: Report) -> str:
        if report.needs_source:
            return f"import runpy\n\nmodel = runpy.run_path({str(path / 'model.py')!r})['load']()"
        return f"import keras\n\nmodel = keras.models.load_model({str(path / 'model.keras')!r})"

    def read_weights(self, path: Path) -> Mapping[str, ir.TensorProtocol]:
        from .folder import read_variables

        return read_variables(path)

    def open(self, path: Path) -> Runner:
        from .folder import open_folder

        return open_folder(path)


def lower_for_keras(model: ir.Model) -> None:
    from irconv.passes import recover_linear
    from irconv.passes.lowering import lower

    from .subclass import SubclassWriter

    lower(model, SubclassWriter(model).accepts)
    recover_linear(model)  # lowering leaves products with weights, too
