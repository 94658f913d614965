"""Run the source as it was written, before its opset was lifted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from irconv.graph.dims import dims, is_untied
from irconv.graph.edit import remove_unused
from irconv.graph.read import all_values, attr
from irconv.runtime.bfloat16 import has_bfloat16
from irconv.runtime.partition import is_large
from irconv.runtime.sessions import CannotRunError, Runner, depends_on_threads, open_session
from irconv.runtime.unsigned import may_saturate

from .operators.table import MICROSOFT, ML


def open_original(original: ir.Model, path: Path | None, like: ir.Model) -> Runner:
    """A session on the original with the ports of `like`: on its file, if that can serve."""
    if path and not is_large(original) and _runs_as_written(original, like):
        return open_session(path)
    return open_session(with_ports(original, like))


def with_ports(original: ir.Model, like: ir.Model) -> ir.Model:
    """A copy with the inputs and outputs of `like`."""
    model = original.clone()
    graph = model.graph
    for node in filter(_is_altered, _nodes(model)):
        node.attributes.pop("accuracy_level", None)
        if node.op_type == "ZipMap":
            node.domain, node.op_type, node.outputs[0].type = "", "Identity", None
            node.attributes.clear()
            model.opset_imports.setdefault("", like.opset_imports[""])
    values = {value.name: value for value in all_values(graph)} | dict(graph.initializers)
    if missing := [
        p.name for p in (*like.graph.inputs, *like.graph.outputs) if p.name not in values
    ]:
        raise CannotRunError(f"the source has no tensor called {missing[0]}")
    counts = Counter(value.name for value in all_values(like.graph))  # branches may share names
    types = {value.name: value.type for value in all_values(like.graph) if counts[value.name] == 1}
    for value in all_values(graph):
        if value.producer():
            value.type = value.type or types.get(value.name)
            value.shape = None  # it may hold for the old input shapes alone
    graph.outputs.clear()
    for port in like.graph.outputs:
        values[port.name].type = port.type
        graph.outputs.append(values[port.name])
    graph.inputs.clear()
    for port in like.graph.inputs:
        graph.inputs.append(start := ir.Value(name=port.name, type=port.type, shape=port.shape))
        values[port.name].replace_all_uses_with(start, replace_graph_outputs=True)
    remove_unused(model)
    model.ir_version = max(model.ir_version, 4)  # from 4 on, weights need not be inputs
    return model


def _runs_as_written(original: ir.Model, like: ir.Model) -> bool:
    sizes = (size for port in like.graph.inputs for size in dims(port) or ())
    return (
        len(like.graph.outputs) == len(original.graph.outputs)
        and not any(map(is_untied, sizes))
        and not may_saturate(original)
        and not has_bfloat16(original)
        and not any(depends_on_threads(node) or _is_altered(node) for node in _nodes(original))
    )


def _is_altered(node: ir.Node) -> bool:
    """The IR keeps a ZipMap's scores as a tensor, and declines MatMulNBits' leave to round."""
    if (node.domain, node.op_type) == (MICROSOFT, "MatMulNBits"):
        return attr(node, "accuracy_level") not in (None, 0, 1)
    return (node.domain, node.op_type) == (ML, "ZipMap")


def _nodes(model: ir.Model) -> Iterator[ir.Node]:
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()
