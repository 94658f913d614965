"""Evaluate an operator whose inputs are all constant."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.contents import MAX_ELEMENTS, contents
from irconv.graph.dims import dims, is_static, static_dims, total_size
from irconv.graph.metadata import Role, role
from irconv.graph.moves import MOVES, moved
from irconv.graph.read import (
    attr,
    required,
)
from irconv.limits import MAX_GROWTH
from irconv.runtime.sessions import CannotRunError, open_session

MAX_TOTAL = 1 << 27
"""So do all further ones, once folding has made this many elements for a model."""

_KEPT = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"}
    | {"RandomUniformLike", "Dropout", "DequantizeLinear", "If", "Loop", "Scan"}
)


def computed(b: Builder, node: ir.Node) -> Sequence[ir.Value] | None:
    output = node.outputs[0]
    if node.op_type == "Identity":  # one that is left stands between a constant and an output
        return None
    if is_static(known := contents(output)) and known:
        return [b.constant(np.reshape(known, static_dims(output)), output.dtype)]
    if node.op_type == "CastLike" and output.dtype:
        cast = b.node("Cast", required(node), to=output.dtype, saturate=attr(node, "saturate"))
        return computed(b, cast) or cast.outputs
    operands = [value for value in node.inputs if value is not None]
    if node.op_type in _KEPT or any(role(value) != Role.CONSTANT for value in operands):
        return None
    if any(not isinstance(value.type, ir.TensorType) for value in node.outputs):
        return None
    if not _can_afford(b.model, node, operands):
        return None
    results = moved(node) or _filled(node) or evaluate(b.model, node)
    if results is None:
        return None
    name = operands[0].name if operands and node.op_type == "Transpose" else None
    return [b.stored(name or output.name or "const", result, Role.CONSTANT) for result in results]


def _can_afford(model: ir.Model, node: ir.Node, operands: Sequence[ir.Value]) -> bool:
    size = total_size(node.outputs)
    growth = max(size - total_size(set(operands)), 0)
    cost = growth if node.op_type in MOVES - {"Cast"} else size  # a move stores nothing
    total = model.meta.get("folded_elements", 0) + cost
    if growth > MAX_GROWTH or (total > MAX_TOTAL and cost > MAX_ELEMENTS):
        return False
    model.meta["folded_elements"] = total
    return True


def _filled(node: ir.Node) -> list[ir.TensorProtocol] | None:
    """ConstantOfShape is most of what exporters leave to evaluate, and needs no session."""
    if node.op_type != "ConstantOfShape" or not is_static(sizes := dims(node.outputs[0])):
        return None
    value = attr(node, "value") or ir.Tensor(np.zeros(1, np.float32))
    if value.size != 1:
        return None
    return [ir.Tensor(np.full(sizes, value.numpy().reshape(())), value.dtype)]


def evaluate(model: ir.Model, node: ir.Node) -> list[ir.TensorProtocol] | None:
    """Evaluate one node in onnxruntime; onnx's own evaluator is wrong for several operators."""
    copies = [
        value and ir.val(f"x{index}", const_value=value.const_value)
        for index, value in enumerate(node.inputs)
    ]
    outputs = [ir.Value(name=f"y{i}", type=value.type) for i, value in enumerate(node.outputs)]
    graph = ir.Graph(
        [],
        outputs,
        nodes=[ir.Node("", node.op_type, copies, node.attributes.values(), outputs=outputs)],
        initializers=[value for value in copies if value is not None],
        opset_imports={"": model.opset_imports[""]},
        name="constant",
    )
    try:
        results = open_session(ir.Model(graph, ir_version=model.ir_version))([])
    except CannotRunError:
        return None
    if any(r.dtype != y.dtype.numpy() for r, y in zip(results, outputs, strict=True) if y.dtype):
        return None  # a type that numpy lacks comes back as raw bytes
    return [ir.Tensor(result) for result in results]
