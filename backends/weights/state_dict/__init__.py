"""A PyTorch state dict, as `torch.save` or safetensors holds it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from irconv.errors import InputError
from irconv.options import Reading
from irconv.registry import require_extra
from irconv.weight_formats import Convention, Target, WeightFormat, Wrapper

if TYPE_CHECKING:
    from irconv.weight_formats import Tensors

_PYTORCH = Convention(
    separator=".",
    words={"weight": "weight", "bias": "bias", "scale": "weight", "shift": "bias"}
    | {"mean": "running_mean", "variance": "running_var"},
    epsilon=1e-5,
    keeps_order=True,
)


class _StateDictFormat(WeightFormat):
    convention = _PYTORCH

    def key_as_read(self, key: str) -> str:
        from irconv.frontends.pytorch.checkpoint import unwrapped

        return unwrapped(key)


class TorchWeights(_StateDictFormat):
    name = "torch"
    description = "a state dict for torch.load"
    suffixes = (".pth", ".pt", ".pth.tar", ".bin")
    takes_wrapper = True

    def check_installed(self) -> None:
        require_extra("Writing a .pth file", "torch", "torch")

    def open(self, options: Reading) -> Target | None:
        if isinstance(options.source, Path) and options.source.suffix != ".py":
            return None
        require_extra("Filling a PyTorch model", "torch", "torch", "onnxscript")
        from .target import Module

        return Module(options)

    def write(
        self, tensors: Tensors, path: Path, like: Path | None, wrapper: Wrapper | None
    ) -> None:
        from .checkpoint import write_checkpoint

        write_checkpoint(tensors, path, like, wrapper)


class SafetensorsWeights(_StateDictFormat):
    name = "safetensors"
    description = "a state dict for safetensors.torch.load_file"
    suffixes = (".safetensors",)

    def write(
        self, tensors: Tensors, path: Path, like: Path | None, wrapper: Wrapper | None
    ) -> None:
        import onnx_ir as ir

        from irconv.files.safetensors import write_safetensors

        if "__metadata__" in tensors:
            raise InputError("safetensors keeps the name __metadata__ for itself. Choose another.")
        write_safetensors({key: ir.Tensor(array) for key, array in tensors.items()}, path)
