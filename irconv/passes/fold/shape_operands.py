"""Replace a computed shape by a constant that means the same for every input size."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import Dims, dims, is_static
from irconv.graph.edit import replace_node, set_attr, set_operand
from irconv.graph.read import (
    attr,
    is_stored,
    operand,
    producer,
    required,
)
from irconv.graph.reshape import constant_shape


def settle_shape_operand(b: Builder, node: ir.Node) -> None:
    settle, index = _OPERATORS.get(node.op_type, (None, 0))
    if settle is None or (given := operand(node, index)) is None:
        return
    source, target = dims(required(node)), dims(node.outputs[0])
    is_settled = is_stored(given) and node.op_type != "Reshape"
    if source is not None and target is not None and not is_settled:
        settle(b, node, source, target)


def _reshape(b: Builder, node: ir.Node, source: Dims, target: Dims) -> None:
    """It also takes the place of a reshape just before it."""
    earlier = producer(required(node), "Reshape", "Flatten", "Squeeze", "Unsqueeze")
    origin = dims(required(earlier)) if earlier else None
    if earlier and origin is not None and (shape := constant_shape(origin, target)) is not None:
        node.replace_input_with(0, required(earlier))
        node.attributes.clear()
        set_operand(node, 1, b.constant(shape, ir.DataType.INT64, "shape"))
        if origin == target:
            replace_node(b.model, node, [required(earlier)])
        return
    is_plain = is_stored(operand(node, 1)) and not attr(node, "allowzero")
    if not is_plain and (shape := constant_shape(source, target)) is not None:
        node.attributes.pop("allowzero", None)
        set_operand(node, 1, b.constant(shape, ir.DataType.INT64, "shape"))


def _expand(b: Builder, node: ir.Node, source: Dims, target: Dims) -> None:
    padded = (1,) * (len(target) - len(source)) + source
    grown = [1 if old == new else new for old, new in zip(padded, target, strict=True)]
    if is_static(grown):
        set_operand(node, 1, b.constant(grown, ir.DataType.INT64, "shape"))


def _resize(b: Builder, node: ir.Node, source: Dims, target: Dims) -> None:
    is_spatial = len(target) > 2 and source[:2] == target[:2] and is_static(target[2:])
    is_stretch = attr(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
    if is_spatial and is_stretch and operand(node, 1) is None:
        set_attr(node, "axes", list(range(2, len(target))))
        set_operand(node, 3, b.constant(target[2:], ir.DataType.INT64, "sizes"))


_OPERATORS = {"Reshape": (_reshape, 1), "Expand": (_expand, 1), "Resize": (_resize, 3)}
"""Each with the index of its shape operand."""
