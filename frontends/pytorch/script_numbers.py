"""Keep `int(height * 0.7)` in scripted code what it is in Python.

The exporter turns numbers into tensors, computes them in float32, and drops the `int`.
"""

from __future__ import annotations

from typing import Any

_ROUNDINGS = ("aten::Int", "aten::floor", "aten::ceil")
_ARITHMETIC = (
    *("aten::add", "aten::sub", "aten::mul", "aten::div", "aten::neg"),
    *("aten::pow", "aten::sqrt", "aten::round"),
)
_KEEP_INTEGERS = (
    *("prim::NumToTensor", "aten::add", "aten::sub", "aten::rsub", "aten::mul", "aten::neg"),
    *("aten::floor_divide", "aten::remainder", "aten::add_", "aten::sub_", "aten::mul_"),
)
_INT64, _FLOAT64 = 4, 7  # as TorchScript numbers them


def spell_out_roundings(graph: Any) -> None:
    """Compute each float that becomes an integer with float64 tensors, which the exporter keeps."""
    for node in [node for kind in _ROUNDINGS for node in graph.findAllNodes(kind)]:
        if node.output().type().kind() != "IntType" or not _may_be_float(node.inputsAt(0)):
            continue
        with graph.insert_point_guard(node):
            tensor = _as_float64(graph, node.input())
            if node.kind() != "aten::Int":
                tensor = graph.insert(node.kind(), [tensor])
            zero = graph.insertConstant(0)
            scalar = graph.insert("aten::select", [_cast(graph, tensor, _INT64), zero, zero])
            whole = graph.insert("aten::Int", [scalar])
        node.output().replaceAllUsesWith(whole)


def _may_be_float(value: Any) -> bool:
    """A trace holds sizes in tensors. Those stay as they are, for the exporter to fold."""
    if value.type().kind() != "TensorType":
        return value.type().kind() in ("FloatType", "NumberType")
    node = value.node()
    if node.kind() == "prim::Constant":
        return bool(value.toIValue().is_floating_point())
    if node.kind() in _KEEP_INTEGERS:
        return any(map(_may_be_float, node.inputs()))
    return True


def _as_float64(graph: Any, number: Any) -> Any:
    """A vector of one element, since the exporter narrows a scalar."""
    node = number.node()
    if number.type().kind() == "FloatType" and node.kind() in _ARITHMETIC:
        return graph.insert(node.kind(), [_as_float64(graph, x) for x in node.inputs()])
    is_tensor = number.type().kind() == "TensorType"
    tensor = number if is_tensor else graph.insert("prim::NumToTensor", [number])
    return graph.insert(
        "aten::reshape", [_cast(graph, tensor, _FLOAT64), graph.insertConstant([1])]
    )


def _cast(graph: Any, tensor: Any, dtype: int) -> Any:
    return graph.insert("aten::to", [tensor, graph.insertConstant(dtype)])
