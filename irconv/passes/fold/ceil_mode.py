"""Leave `ceil_mode` only where it adds a window."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import dims, is_static
from irconv.graph.edit import set_attr, set_operand
from irconv.graph.read import attr, is_op, required
from irconv.graph.window import POOLS, Window


def settle_ceil_mode(model: ir.Model) -> None:
    """Make rounding up mean the same to every reader of the graph.

    Runtimes drop a last window that would start in the padding, but below opset 22 ONNX's shape
    inference counts it. So such an axis gives up the padding, or the pixels, that no window reads.
    """
    for node in model.graph.all_nodes():
        if is_op(node, *POOLS) and attr(node, "ceil_mode"):
            _settle(Builder(model, node), node)


def _settle(b: Builder, node: ir.Node) -> None:
    window, source, target = Window.of_node(node), dims(required(node)), dims(node.outputs[0])
    sizes, counts = source and source[2:], target and target[2:]
    if window is None or not is_static(sizes) or not is_static(counts):
        return
    if attr(node, "auto_pad", "").startswith("SAME"):
        del node.attributes["ceil_mode"]
        return
    needed = window.padding_read(sizes, counts)
    if all(need <= pad for need, pad in zip(needed, window.after, strict=True)):
        del node.attributes["ceil_mode"]
    elif any(need < pad for need, pad in zip(needed, window.after, strict=True)):
        after = [max(min(need, pad), 0) for need, pad in zip(needed, window.after, strict=True)]
        node.attributes.pop("auto_pad", None)
        set_attr(node, "pads", [*window.before, *after])
        if min(needed) < 0 and len(node.outputs) == 1:  # cropping would change MaxPool's indices
            crop = [0] * (len(sizes) + 4) + [min(need, 0) for need in needed]
            set_operand(node, 0, b.Pad(required(node), crop))
