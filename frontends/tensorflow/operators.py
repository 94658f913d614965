"""Operators that tf2onnx leaves as they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph import refusals
from irconv.graph.build import Builder
from irconv.graph.inference import infer
from irconv.graph.read import attr, required

_SELECT = "ExactSelect"
_OPERATORS: dict[str, Callable[..., ir.Value]] = {
    "Erfc": lambda b, x: b.Sub(1, b.Erf(x)),
    "Expm1": lambda b, x: b.Sub(b.Exp(x), 1),
    "Inv": lambda b, x: b.Reciprocal(x),
    "Log1p": lambda b, x: b.Log(b.Add(x, 1)),
    "PreventGradient": lambda b, x: b.Identity(x),
    "Snapshot": lambda b, x: b.Identity(x),
    "TFL_EMBEDDING_LOOKUP": lambda b, indices, table: b.Gather(table, indices),
    "TFL_RELU_0_TO_1": lambda b, x: b.Clip(x, 0, 1),
    "TFL_RELU_N1_TO_1": lambda b, x: b.Clip(x, -1, 1),
    _SELECT: lambda b, condition, x, y: b.Where(condition, x, y),
}


def hide_selects(graph: Any, nodes: list[Any]) -> list[Any]:
    """A rewriter for tf2onnx, whose own form, `c * x + !c * y`, lets an unchosen NaN through."""
    for node in nodes:
        if node.type == "SelectV2" and graph.get_dtype(node.output[0]) == ir.DataType.FLOAT:
            node.type = _SELECT
    return nodes


def translate_remaining(b: Builder, node: ir.Node) -> ir.Value | None:
    """Offered each node in order, it also brings the types up to date that it needs."""
    if node.domain != refusals.DOMAIN:
        infer(node, b.model)
    elif node.op_type in _OPERATORS:
        return _OPERATORS[node.op_type](b, *node.inputs)
    elif node.op_type == "TFL_GELU":
        return b.Gelu(required(node), approximate="tanh" if attr(node, "approximate") else None)
    else:
        refusals.attach(node, UnsupportedError(f"tf2onnx has no {node.op_type}"))
    return None
