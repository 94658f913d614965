"""Names that the user gave, and that the graph has no use for: a typing slip, as a rule."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

import onnx_ir as ir

from irconv.graph.dataflow import upstream
from irconv.graph.metadata import layer_name
from irconv.graph.read import reads


def unread_inputs(model: ir.Model) -> list[str]:
    """Those of which no output needs the elements or the shape."""
    names, outputs = [port.name or "" for port in model.graph.inputs], model.graph.outputs
    read = upstream(outputs, set(names), reads).starts | {port.name for port in outputs}
    return [name for name in names if name not in read]


def unknown_tensors(model: ir.Model, names: Iterable[str]) -> list[str]:
    """Those that name no tensor or layer, and so serve neither `--sample` nor `--expect`."""
    values = [*model.graph.inputs, *(value for node in model.graph for value in node.outputs)]
    known = {value.name for value in values} | set(map(layer_name, model.graph))
    return [name for name in names if name not in known]


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence with a space before it, or nothing."""
    close = difflib.get_close_matches(name, list(known), 1)
    return f" Did you mean {close[0]}?" if close else ""
