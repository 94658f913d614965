"""A folder with a PyTorch module's source and its weights. Writing it does not import torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import onnx_ir as ir

from irconv import events
from irconv.codegen.loading import import_generated
from irconv.graph.read import Array
from irconv.registry import Backend, Written, require_extra
from irconv.runtime.sessions import Runner
from irconv.wording import some_of

if TYPE_CHECKING:
    from irconv.registry import Pass
    from irconv.report import Report


class TorchBackend(Backend):
    name = "torch"
    description = "a folder with model.py and model.safetensors; model.load() gives the nn.Module"
    is_folder = True
    is_trainable = True
    layout = "nchw"

    def check_installed(self, *, verify: bool) -> None:
        if verify:
            require_extra("Checking a PyTorch model", "torch", "torch", "safetensors")

    def first_passes(self) -> Sequence[Pass]:
        from irconv.passes.keep_training import keep_training
        from irconv.passes.keep_weights import keep_weights

        return keep_training, keep_weights

    def passes(self) -> Sequence[Pass]:
        from irconv.passes.merge_padding import merge_padding
        from irconv.passes.recover import recover_attention, recover_linear, recover_rms_norm
        from irconv.passes.recover.quantised import recover_quantised

        recovering = recover_quantised, recover_linear, recover_rms_norm, recover_attention
        return *recovering, merge_padding, lower_for_torch

    def check_model(self, model: ir.Model) -> None:
        from .writer import TorchWriter

        for apply in self.passes():
            apply(model)
        TorchWriter(model).check()

    def write(self, model: ir.Model, path: Path) -> Written:
        from irconv.files.safetensors import write_safetensors

        from .loader import CONSTANTS_FILE
        from .writer import TorchWriter

        writer = TorchWriter(model)
        source, input_names = writer.source()
        path.mkdir()
        (path / "model.py").write_text(source, encoding="utf-8")
        write_safetensors(writer.members.state, path / "model.safetensors")
        if writer.members.constants:
            write_safetensors(writer.members.constants, path / CONSTANTS_FILE)
        if keys := writer.members.foreign_keys():
            events.warn(f"The source's checkpoints will not load: they lack {some_of(keys)}.")
        output_names = [port.name or "" for port in model.graph.outputs]
        return Written(input_names, output_names, places=writer.places_by_layer())

    def usage(self, path: Path, report: Report) -> str:
        return f"import runpy\n\nmodel = runpy.run_path({str(path / 'model.py')!r})['load']()"

    def read_weights(self, path: Path) -> Mapping[str, ir.TensorProtocol]:
        from irconv.files.safetensors import read_safetensors

        files = sorted(path.glob("*.safetensors"))
        return {key: ir.Tensor(x) for file in files for key, x in read_safetensors(file).items()}

    def open(self, path: Path) -> Runner:
        import torch

        from irconv.frontends.pytorch.network import to_array, to_tensor

        with torch.random.fork_rng(devices=[]):  # building layers draws from the caller's stream
            module = import_generated(path / "model.py").load()

        def run(inputs: Sequence[Array]) -> list[Array]:
            with torch.no_grad():
                result = module(*(to_tensor(array) for array in inputs))
            return [
                to_array(value) for value in (result if isinstance(result, tuple) else [result])
            ]

        return run


def lower_for_torch(model: ir.Model) -> None:
    from irconv.passes import recover_linear
    from irconv.passes.lowering import lower

    from .writer import TorchWriter

    lower(model, TorchWriter(model).accepts)
    recover_linear(model)  # lowering leaves products with weights, too
