"""TorchScript: load a file, and export it with torch's older exporter, which alone can."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx_ir as ir
import torch
from torch import nn
from torch.onnx import utils

from irconv.errors import InputError
from irconv.files.archives import Archive
from irconv.files.names import temporary_folder, utf8_path
from irconv.files.stored import reading

from ..onnx.file import read_model
from .checkpoint import NeedsTrustError
from .keepdim import keepdim_symbolics
from .kinds import members
from .labels import ROOT, SCOPES
from .network import Input, Network, to_tensor
from .pickles import SavedTensor, UnreadableTensorError, read_zip
from .quiet import loading
from .script_numbers import spell_out_roundings
from .stand_ins import script_symbolics

_OPSET = 20
# TorchScript cannot call Python, but it can run at load time, reach files, and call other hosts.
_SIDE_EFFECTS = re.compile(r"\b(__setstate__|save|from_file|rpc_\w+|c10d\w*|_c10d\w*)\b")
_DROPOUTS = ("aten::dropout", "aten::dropout_")


def open_script(path: Path, *, trust: bool) -> Network:
    with reading(path, "TorchScript file"), Archive(path) as archive:
        files = members(archive)
        code = [i for i in archive.infolist() if re.search(r"/code/.*(?<!pkl)$", i.filename, re.I)]
        text = b"\n".join(map(archive.content, code)).decode("latin1")
    if not trust and (found := _SIDE_EFFECTS.search(text)):
        raise NeedsTrustError(f"{path} is a program that uses {found[0]}")
    with loading(f"{path} does not load in torch {torch.__version__}"), utf8_path(path) as file:
        module = torch.jit.load(file, map_location="cpu")  # type: ignore[no-untyped-call]
    if not hasattr(module, "forward"):
        raise InputError(f"{path} holds a TorchScript module without a `forward` method.")
    network = Network(module, f"{path.name} (TorchScript)")
    network.files = [path]
    if "traced_inputs.pkl" in files:
        network.recorded_inputs = _traced_inputs(path, module)
    return network


def _traced_inputs(path: Path, module: Any) -> list[Input]:
    """The file records their shapes and types, but not their numbers."""
    try:
        saved = read_zip(path, "traced_inputs")
    except UnreadableTensorError:
        return []
    tensors = saved.get("forward") if isinstance(saved, dict) else None
    if not isinstance(tensors, list) or not all(isinstance(t, SavedTensor) for t in tensors):
        return []
    names = [argument.name for argument in module.forward.schema.arguments[1:]]
    return [
        Input(name, to_tensor(np.empty(0, x.storage.dtype)).dtype, x.shape, hints=x.shape)
        for name, x in zip(names, tensors, strict=False)
    ]


def trace(module: nn.Module, examples: Sequence[torch.Tensor]) -> nn.Module:
    """Scripted branches and loops stay in the graph; only the Python around them is traced."""
    traced: nn.Module = torch.jit.trace(module, tuple(examples), check_trace=False)  # type: ignore[no-untyped-call]
    return traced


def export_script(
    traced: nn.Module, inputs: Sequence[Input], examples: Sequence[torch.Tensor]
) -> ir.Model:
    axes = {
        f"input{index}": {
            axis: f"size{index}_{axis}"
            for axis, size in enumerate(port.shape)
            if not isinstance(size, int)
        }
        for index, port in enumerate(inputs)
    }
    symbolics = script_symbolics(_OPSET) | keepdim_symbolics(_OPSET)
    symbolics |= dict.fromkeys(_DROPOUTS, _dropout)
    with (
        temporary_folder() as scratch,
        _after_inlining(spell_out_roundings, _keep_detach),
        # On failure the exporter logs the graph from C++, where `quietly` cannot mute it.
        mock.patch.object(torch._C, "_jit_onnx_log", print),
    ):
        path = Path(scratch, "model.onnx")
        try:
            for name, symbolic in symbolics.items():
                utils.register_custom_op_symbolic(name, symbolic, _OPSET)
            torch.onnx.export(
                traced,
                tuple(examples),
                str(path),
                dynamo=False,
                opset_version=_OPSET,
                input_names=list(axes),
                dynamic_axes=axes,
                do_constant_folding=False,  # it would fuse batch norm
                keep_initializers_as_inputs=True,  # else equal weights are merged
            )
        finally:
            for name in symbolics:
                utils.unregister_custom_op_symbolic(name, _OPSET)
        model, _ = read_model(path)
    ports = {value.name: value for value in model.graph.inputs}
    model.graph.inputs.clear()  # the exporter drops those that nothing reads
    model.graph.inputs.extend(ports.get(name) or ir.Value(name=name) for name in axes)
    return model


def _after_inlining(*passes: Callable[[Any], None]) -> AbstractContextManager[object]:
    """Follows the pass that inlines submodules. Inlined any earlier, layers lose their names."""
    inline = torch._C._jit_pass_onnx_function_substitution

    def run_all(graph: Any) -> None:
        for rewrite in inline, *passes:
            rewrite(graph)

    return mock.patch.object(torch._C, inline.__name__, run_all)


def _keep_detach(graph: Any) -> None:
    """The exporter freezes the module, which deletes `detach`, but not its copying form."""
    for node in graph.findAllNodes("aten::detach"):
        copy = graph.create("aten::detach_copy", [node.input()]).insertBefore(node)
        copy.copyMetadata(node)
        node.output().replaceAllUsesWith(copy.output().setType(node.output().type()))
        node.destroy()


def note_script_scopes(model: ir.Model, module: nn.Module) -> None:
    """This exporter names a node after its module: /irconv_root/stem/0/Conv."""
    paths = {path for path, _ in module.named_modules()}
    for node in model.graph.all_nodes():
        path = ".".join((node.name or "").split("/")[2:-1])
        node.meta[SCOPES] = [path] if path and path in paths else []
        for value in node.outputs:
            value.name = value.name and value.name.removeprefix(f"/{ROOT}")


def _dropout(graph: Any, x: Any, rate: Any, is_training: Any) -> Any:
    return graph.op("Dropout", x, graph.op("Cast", rate, to_i=int(ir.DataType.FLOAT)), is_training)
