"""Compute a graph's layers in float16."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.graph.build import Builder
from irconv.graph.dataflow import upstream
from irconv.graph.edit import remove_unused
from irconv.graph.metadata import Role, layer_name, role
from irconv.graph.quantisation import fits_float16
from irconv.graph.read import Array, array, is_op, is_stored
from irconv.graph.standard_inference import find_schema
from irconv.graph.tensors import derived
from irconv.runtime.sessions import open_session
from irconv.wording import some_of

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_LIMITS = np.finfo(np.float16)
_HEADROOM = 2
"""Other inputs make larger activations than the samples do."""

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "Gather", "LSTM", "GRU", "RNN")
# Not among them: sums, powers, quotients, rounding and comparisons, which need range or precision.
_FOLLOWERS = (
    *_LAYERS,
    *("Add", "Sub", "Mul", "Neg", "Abs", "Sum", "Max", "Min", "Where", "Attention", "Softmax"),
    *("Relu", "LeakyRelu", "PRelu", "Clip", "Elu", "Selu", "Gelu", "Erf", "Mish", "Swish"),
    *("Sigmoid", "HardSigmoid", "HardSwish", "Tanh"),
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "Resize"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization"),
    *("Concat", "Split", "Slice", "Pad", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Transpose", "Expand", "Tile", "Identity", "DepthToSpace", "SpaceToDepth", "Shape"),
)


def to_half(model: ir.Model, feeds: Sequence[Sequence[Array]], named: Collection[str]) -> None:
    """Move the layers with weights, and what can safely follow them, to float16.

    Before: x -> Conv(W) -> Relu -> Exp -> y
    After:  x -> Cast(float16) -> Conv(float16 W) -> Relu -> Cast(float32) -> Exp -> y

    The `named` layers stay as they are. So does a node whose weights, or whose activations for
    these feeds, do not fit float16.
    onnxruntime's CPU kernels widen to float32 inside, so no later check would see that overflow.
    """
    unfit, decoding = _overflowing(model, feeds), _decoding(model)
    twins: dict[ir.Value, ir.Value] = {}
    computed: set[ir.Value | None] = set()
    kept: dict[str, None] = {}
    for node in list(model.graph):
        is_follower = is_op(node, *_FOLLOWERS) and not computed.isdisjoint(node.inputs)
        is_wanted = _is_layer(node) or (is_follower and node not in decoding)
        if (
            not is_wanted
            or layer_name(node) in named
            or not (operands := dict(_operands(model, node)))
        ):
            continue
        if any(x in unfit or not _fits(x) for x in (*operands.values(), *node.outputs)):
            kept[layer_name(node)] = None
            continue
        b = Builder(model, node)
        for value in operands.values():
            if value not in twins:
                twins[value] = _narrowed(b, value)
        inputs = [twins[operands[i]] if i in operands else x for i, x in enumerate(node.inputs)]
        copy = b.like(node, *inputs)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            new.shape = old.shape
            wide = b.Cast(new, to=FLOAT) if old.dtype == FLOAT else new
            wide.name = old.name
            old.replace_all_uses_with(wide, replace_graph_outputs=True)
            if wide is not new:
                twins[wide] = new
                computed.add(wide)
    remove_unused(model)
    if not twins:
        events.warn("No layer with weights could be moved to float16.")
    if kept:
        events.warn(
            f"These layers need more range than float16 has, and stay in float32: {some_of(kept)}."
        )


def _is_layer(node: ir.Node) -> bool:
    return is_op(node, *_LAYERS) and any(map(_is_weight, node.inputs))


def _decoding(model: ir.Model) -> set[ir.Node]:
    """What lies between the last layers and NMS or TopK. float16 blurs boxes, and ties scores."""

    def before(nodes: Iterable[ir.Node]) -> set[ir.Node]:
        return set(upstream(value for node in nodes for value in node.outputs).nodes)

    choices = (node for node in model.graph if is_op(node, "NonMaxSuppression", "TopK"))
    return before(choices) - before(filter(_is_layer, model.graph))


def _is_weight(value: ir.Value | None) -> bool:
    """A table of constants may hold indices or sizes, which must stay exact."""
    if value is None or value.dtype != FLOAT or not is_stored(value):
        return False
    return role(value) != Role.CONSTANT or not any(is_op(n, "Gather") for n in value.consumers())


def _operands(model: ir.Model, node: ir.Node) -> Iterator[tuple[int, ir.Value]]:
    """The float32 inputs that may be float16, as Resize's scales may not."""
    formals = find_schema(node.op_type, model.opset_imports[""]).inputs
    for index, value in enumerate(node.inputs):
        allowed = formals[min(index, len(formals) - 1)].types
        if value is not None and value.dtype == FLOAT and "tensor(float16)" in allowed:
            yield index, value


def _narrowed(b: Builder, value: ir.Value) -> ir.Value:
    if not is_stored(value):
        return b.Cast(value, to=HALF)
    return b.stored(f"{value.name}_fp16", derived(np.asarray, value, dtype=HALF), role(value))


def _fits(value: ir.Value) -> bool:
    return (elements := array(value)) is None or fits_float16(elements)


def _overflowing(model: ir.Model, feeds: Sequence[Sequence[Array]]) -> set[ir.Value]:
    if not feeds or not (values := _floats(model)):
        return set()
    b = Builder(probe := model.clone())
    peaks = [b.ReduceMax(b.Abs(twin), keepdims=0) for twin in _floats(probe)]
    probe.graph.outputs.clear()
    probe.graph.outputs.extend(peaks)
    largest = np.fmax.reduce(list(map(open_session(probe), feeds)))
    limit = float(_LIMITS.max) / _HEADROOM
    return {value for value, peak in zip(values, largest, strict=True) if peak > limit}


def _floats(model: ir.Model) -> list[ir.Value]:
    values = [*model.graph.inputs, *(value for node in model.graph for value in node.outputs)]
    return [v for v in values if isinstance(v.type, ir.TensorType) and v.dtype == FLOAT and v.name]
