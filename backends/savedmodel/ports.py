"""The names that a signature gives to inputs and outputs."""

from __future__ import annotations

import keyword
import re
from collections.abc import Sequence

import onnx_ir as ir

from irconv.codegen.names import Namespace
from irconv.errors import UnsupportedError
from irconv.registry import Written

KEY = "serving_default"
_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


def port_names(model: ir.Model) -> Written:
    """The source's names. Those that could not be a keyword argument are cleaned."""
    graph = model.graph
    for port in (*graph.inputs, *graph.outputs):
        if not isinstance(port.type, ir.TensorType):
            raise UnsupportedError(f"A signature holds only tensors, and {port.name} is none.")
    return Written(_cleaned(graph.inputs, "input"), _cleaned(graph.outputs, "output"))


def _cleaned(ports: Sequence[ir.Value], fallback: str) -> list[str]:
    names = [port.name or fallback for port in ports]
    plain = {name for name in names if _PLAIN.fullmatch(name) and not keyword.iskeyword(name)}
    plain.discard("self")
    others = Namespace({*plain, "self"})
    return [
        name if name in plain and names.index(name) == index else others.claim(name, fallback)
        for index, name in enumerate(names)
    ]
