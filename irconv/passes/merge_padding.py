"""A pass that lets a convolution see the padding that stands before it."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.edit import remove_unused, set_attr, set_operand
from irconv.graph.metadata import Role, role
from irconv.graph.read import attr, ints, is_op, operand, producer, required, scalar


def merge_padding(model: ir.Model) -> None:
    """Move zero padding into the convolution, which frameworks can pad without a copy.

    Before: x -> Pad([0, 0, 1, 1, 0, 0, 1, 1]) -> Conv
    After:  x -> Conv<pads=[1, 1, 1, 1]>
    """
    for node in model.graph.all_nodes():
        if not is_op(node, "Conv") or attr(node, "auto_pad", "NOTSET").startswith("SAME"):
            continue
        pad = producer(required(node), "Pad")
        if pad is not None and (margins := _spatial_zeros(pad)) is not None:
            own = attr(node, "pads") or [0] * len(margins)
            node.attributes.pop("auto_pad", None)
            set_attr(node, "pads", [a + b for a, b in zip(own, margins, strict=True)])
            set_operand(node, 0, required(pad))
    remove_unused(model)


def _spatial_zeros(pad: ir.Node) -> list[int] | None:
    pads, value = ints(operand(pad, 1)), operand(pad, 2)
    is_zero = value is None or (role(value) == Role.CONSTANT and scalar(value) == 0)
    if not pads or not is_zero or operand(pad, 3) or attr(pad, "mode", "constant") != "constant":
        return None
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return None if min(pads) < 0 or any(before[:2] + after[:2]) else before[2:] + after[2:]
