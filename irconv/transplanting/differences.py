"""Say in words how two layers differ."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx
import onnx_ir as ir

from irconv.graph.dims import dims, is_static
from irconv.graph.read import array, attr, ints, is_op, operand, producer, required
from irconv.graph.standard_inference import find_schema
from irconv.graph.window import WINDOWED, Window

_WINDOW = {"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides"}
_IDLE = {"momentum", "training_mode", "stash_type", "storage_order", "allowzero", "seed"}
_WORDS = {"group": "groups", "count_include_pad": "count of the padding"}


def differences(source: ir.Node, target: ir.Node, opset: int) -> Iterator[str]:
    """Such as `stride [2, 2] in the target and [1, 1] in the source`."""
    if source.op_type != target.op_type:
        return
    mine, theirs = _settings(source, opset), _settings(target, opset)
    for name in (name for name in theirs if name in mine and mine[name] != theirs[name]):
        yield f"its {name} is {theirs[name]} in the target and {mine[name]} in the source"


def _settings(node: ir.Node, opset: int) -> dict[str, str]:
    settings: dict[str, Any] = {}
    schema = None if node.domain else find_schema(node.op_type, opset)
    for name, formal in schema.attributes.items() if schema else ():
        has_default = formal.default_value.type != onnx.AttributeProto.UNDEFINED
        default = onnx.helper.get_attribute_value(formal.default_value) if has_default else None
        if name not in _IDLE and not (name in _WINDOW and is_op(node, *WINDOWED)):
            settings[_WORDS.get(name, name)] = attr(node, name, default)
    if is_op(node, *WINDOWED) and (window := Window.of_node(node)):
        settings = {
            "window": list(window.kernel),
            "stride": list(window.strides),
            "dilation": list(window.dilations),
            "padding": _padding(node, window),
        } | settings
    if is_op(node, "Clip", "Mul", "Add", "Sub", "Div", "Pow", "Resize"):
        constants = [array(value) for value in node.inputs]
        settings["constant"] = [x.tolist() for x in constants if x is not None and x.size <= 4]
    return {name: _shown(value) for name, value in settings.items()}


def _padding(node: ir.Node, window: Window) -> str:
    """All that the windows read, whether a layer of its own adds it or rounding up does."""
    count = len(window.kernel)
    sizes, counts = (dims(required(node)) or ())[2:], (dims(node.outputs[0]) or ())[2:]
    if (mode := attr(node, "auto_pad", "NOTSET")).startswith("SAME"):
        if (same := window.same(sizes, lower=mode == "SAME_LOWER")) is None:
            return "SAME"
        window = same
    before, after = list(window.before), list(window.after)
    if is_static(sizes) and is_static(counts):
        after = window.padding_read(sizes, counts)
    pad = producer(required(node), "Pad")
    if pad and (pads := ints(operand(pad, 1))) and len(pads) == 2 * count + 4:
        before = [own + more for own, more in zip(before, pads[2 : count + 2], strict=True)]
        after = [own + more for own, more in zip(after, pads[count + 4 :], strict=True)]
    kind = attr(pad, "mode", "constant") if pad else "constant"
    text = f"{before} before and {[max(size, 0) for size in after]} after"
    return text if kind == "constant" else f"{text} ({kind})"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, bytes):
        return value.decode()
    return f"{value:.6g}" if isinstance(value, float) else str(value)
