"""Reductions with `keepdim` and no `dim`. PyTorch keeps every axis, and its exporters do not."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18
from onnxscript.function_libs.torch_lib.registration import default_registry
from torch.onnx._internal.torchscript_exporter import registration, symbolic_helper

aten = torch.ops.aten
_reshape: Callable[..., ir.Value] = opset18.Reshape

_EAGER = aten.argmax.default, aten.argmin.default, aten.mean.dim, aten.linalg_vector_norm.default
_SCRIPTED = {
    "aten::mean": (1, 2),
    **dict.fromkeys(["aten::std", "aten::var"], (1, 3)),
    **dict.fromkeys(["aten::norm", "aten::linalg_norm", "aten::linalg_vector_norm"], (2, 3)),
}
"""Where `dim` and `keepdim` are among the arguments."""


def keepdim_table() -> dict[Callable[..., Any], Callable[..., Any]]:
    """For the newer exporter."""
    return {operator: functools.partial(_record, operator) for operator in _EAGER}


def _record(operator: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    original = default_registry[operator.name()].overloads[0]
    given = dict(zip((a.name for a in operator._schema.arguments[1:]), args, strict=False)) | kwargs
    if given.get("dim") is not None or not (given.get("keepdim") or operator is aten.mean.dim):
        return original(x, *args, **kwargs)
    dim = 0 if operator in (aten.argmax.default, aten.argmin.default) else [0]
    flat = _reshape(x, [-1])
    flat.dtype, flat.shape = x.dtype, ir.Shape([None])
    y = original(flat, **given | {"dim": dim, "keepdim": False})
    return _reshape(y, [1] * len(x.shape)) if given.get("keepdim") and len(x.shape) else y


def keepdim_symbolics(opset: int) -> dict[str, Callable[..., Any]]:
    """For TorchScript's exporter."""
    return {
        kind: functools.partial(_symbolic, group.get(opset), *places)
        for kind, places in _SCRIPTED.items()
        if (group := registration.registry.get_function_group(kind))
    }


def _symbolic(original: Any, dim: int, keepdim: int, graph: Any, *args: Any) -> Any:
    y, constant = original(graph, *args), symbolic_helper._maybe_get_const
    if len(args) <= keepdim or not constant(args[keepdim], "b"):
        return y
    if not symbolic_helper._is_none(args[dim]) and constant(args[dim], "is"):
        return y
    rank = graph.op("Shape", graph.op("Shape", args[0]))
    return graph.op("Reshape", y, graph.op("ConstantOfShape", rank, value_t=torch.tensor([1])))
