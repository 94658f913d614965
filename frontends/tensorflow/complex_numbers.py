"""Carry each complex tensor as two real ones. This works on tf2onnx's graphs, before its handlers.

An operator that treats both parts alike is done twice. Any other becomes `Complex<Operator>`, with
two inputs or outputs in place of each complex one, and `operators.signals` translates that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from irconv.errors import UnsupportedError

from .repairs import Graph, Node, constant

_PART_TYPES = {
    ir.DataType.COMPLEX64.value: ir.DataType.FLOAT.value,
    ir.DataType.COMPLEX128.value: ir.DataType.DOUBLE.value,
}
_LINEAR = """
    Add AddN AddV2 BroadcastTo ConcatV2 Cumsum EnsureShape ExpandDims Fill GatherNd GatherV2
    Identity Mean MirrorPad Neg Pack Pad PadV2 Reshape ReverseV2 Roll Select SelectV2 Slice Snapshot
    Split SplitV Squeeze StopGradient StridedSlice Sub Sum Tile Transpose Unpack ZerosLike
"""
_BILINEAR = ("Mul", "MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")
_REAL_PART_ONLY = ("Shape", "Size", "Cast")

Parts = Sequence[str]
"""The real and the imaginary part of a tensor, or a real tensor alone."""


def split_complex(graph: Graph) -> None:
    def is_complex(tensor: str) -> bool:
        return graph.get_dtype(tensor) in _PART_TYPES

    if not any(is_complex(tensor) for node in graph.get_nodes() for tensor in node.output):
        return
    if ports := list(filter(is_complex, [*graph.input_names, *graph.outputs])):
        raise UnsupportedError(
            f"{ports[0]} is complex, and enters or leaves the graph, a loop or a branch.\n"
            "Pass its real and imaginary parts instead."
        )
    graph.topological_sort(graph.get_nodes())
    nodes = [n for n in graph.get_nodes() if any(map(is_complex, [*n.input, *n.output]))]
    parts: dict[str, Parts] = {}
    for node in nodes:
        results = _split(graph, node, [parts.get(tensor, [tensor]) for tensor in node.input])
        parts.update(zip(node.output, results, strict=True))
    for tensor, (real, *imaginary) in parts.items():
        if not imaginary:
            graph.replace_all_inputs(tensor, real)
    for node in nodes:
        graph.remove_node(node.name)


def _split(graph: Graph, node: Node, operands: list[Parts]) -> Sequence[Parts]:
    def emit(op_type: str, inputs: Sequence[str], like: Sequence[str] = node.output) -> list[str]:
        attributes: dict[str, Any] = node.attr if op_type.endswith(node.type) else {}
        made = graph.make_node(
            op_type,
            list(inputs),
            attr=attributes,
            output_count=len(like),
            skip_conversion=False,
            op_name_scope=node.name,
            shapes=list(map(graph.get_shape, like)),
            dtypes=[_PART_TYPES.get(dtype, dtype) for dtype in map(graph.get_dtype, like)],
        )
        return list(made.output)

    if node.is_const():
        elements = node.get_tensor_value(as_list=False)
        return [[constant(graph, part.copy()) for part in (elements.real, elements.imag)]]
    if node.type in _LINEAR.split():
        real, imaginary = (emit(node.type, [x[side] for x in operands]) for side in (0, -1))
        return list(zip(real, imaginary, strict=True))
    if node.type in _BILINEAR and len(operands) == 2:
        for index, key in enumerate(("adj_x", "adj_y")):
            if node.get_attr_value(key):
                a, b = operands[index]
                operands[index] = [a, *emit("Neg", [b], [b])]
        ac, ad, bc, bd = (emit(node.type, [x, y])[0] for x in operands[0] for y in operands[1])
        return [emit("Sub", [ac, bd]) + emit("AddV2", [ad, bc])]
    widths = [2 if graph.get_dtype(tensor) in _PART_TYPES else 1 for tensor in node.output]
    if node.type in _REAL_PART_ONLY and widths == [1]:
        return [emit(node.type, operands[0][:1])]
    like = [tensor for tensor, width in zip(node.output, widths, strict=True) for _ in range(width)]
    op_type = node.type if node.type.startswith("Complex") else f"Complex{node.type}"
    results = iter(emit(op_type, [part for operand in operands for part in operand], like))
    return [[next(results) for _ in range(width)] for width in widths]
