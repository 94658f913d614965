"""Lift a graph from any opset since 7 to the one that the other passes know."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.build import IR_VERSION, OPSET, Builder
from irconv.graph.dims import dims, rank
from irconv.graph.edit import replace_node, set_attr, set_operand
from irconv.graph.inference import ShapeError, infer
from irconv.graph.metadata import layer_name
from irconv.graph.read import array, attr, is_used, operand, required, subgraphs
from irconv.graph.standard_inference import find_schema

OLDEST = 7

_Lift = Callable[[Builder, ir.Node], None]
_Prepare = Callable[[ir.Model, ir.Node], None]
_CHANGES: dict[str, list[tuple[int, _Lift]]] = {}


def lift_opset(model: ir.Model, prepare: _Prepare | None = None) -> None:
    """Rewrite every operator whose meaning or signature has changed since the model's opset.

    Before: Softmax<axis=1>(x) at opset 11, which normalises over all axes from 1 on
    After:  Reshape(Softmax<axis=-1>(Flatten(x)))

    onnx's own converter loses metadata, and gets Resize and several defaults wrong.
    `prepare` is given each node once its inputs are inferred, and may replace it.
    """
    old = model.opset_imports.get("", OPSET)
    if old < OLDEST:
        _check_unchanged_since(model, old)
    model.opset_imports[""] = max(old, OPSET)
    model.ir_version = max(model.ir_version, IR_VERSION)
    _lift_graph(model, model.graph, old, prepare)


def _check_unchanged_since(model: ir.Model, opset: int) -> None:
    """Many operators changed before opset 7. A graph that has none of them can still be read."""
    for node in model.graph.all_nodes():
        if not node.domain and find_schema(node.op_type, OLDEST).since_version > opset:
            raise UnsupportedError(
                f"The model is at opset {opset}, and irconv reads {node.op_type} from opset "
                f"{OLDEST} on.\nExport it again with a later opset."
            )


def _lift_graph(model: ir.Model, graph: ir.Graph, old: int, prepare: _Prepare | None) -> None:
    for node in list(graph):
        node.version = None
        for body in subgraphs(node):
            _lift_graph(model, body, old, prepare)
        for version, lift in sorted(_CHANGES.get(node.op_type, []), key=lambda change: change[0]):
            if old < version and not node.domain and node.graph is not None:
                lift(Builder(model, node), node)
        try:
            if prepare and node.graph is not None:
                prepare(model, node)
            if node.graph is not None:
                infer(node, model)
        except ShapeError:
            if graph is model.graph:
                raise


def _changed(version: int, *op_types: str) -> Callable[[_Lift], _Lift]:
    def register(lift: _Lift) -> _Lift:
        for op_type in op_types:
            _CHANGES.setdefault(op_type, []).append((version, lift))
        return lift

    return register


def _take(node: ir.Node, name: str, default: Any = None) -> Any:
    value = attr(node, name, default)
    node.attributes.pop(name, None)
    return value


def _became_inputs(version: int, op_types: str, **positions: int) -> None:
    """Attributes that are inputs from this version on."""

    @_changed(version, *op_types.split())
    def lift(b: Builder, node: ir.Node) -> None:
        for name, index in positions.items():
            if (value := _take(node, name)) is not None:
                dtype = required(node).dtype if isinstance(value, float) else None
                set_operand(node, index, b.constant(value, dtype, name))


_became_inputs(9, "Upsample", scales=1)
_became_inputs(10, "Slice", starts=1, ends=2, axes=3)
_became_inputs(11, "Pad", pads=1, value=2)
_became_inputs(12, "Dropout", ratio=1)
_became_inputs(13, "Split", split=1)
_became_inputs(13, "Squeeze Unsqueeze ReduceSum", axes=1)
_became_inputs(18, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", axes=1)
_became_inputs(18, "ReduceMax ReduceMin ReduceMean ReduceProd", axes=1)


@_changed(11, "Clip")
def _clip(b: Builder, node: ir.Node) -> None:
    for index, name in (1, "min"), (2, "max"):
        bound = _take(node, name)
        if bound is not None and abs(bound) < np.finfo(np.float32).max:
            set_operand(node, index, b.constant(bound, required(node).dtype, name))


@_changed(10, "TopK")
def _top_k(b: Builder, node: ir.Node) -> None:
    set_operand(node, 1, b.constant([_take(node, "k")], name="k"))


@_changed(20, "DFT")
def _dft(b: Builder, node: ir.Node) -> None:
    set_operand(node, 2, b.constant(_take(node, "axis", 1), name="axis"))


@_changed(18, "Split")
def _split(b: Builder, node: ir.Node) -> None:
    if operand(node, 1) is None:
        set_attr(node, "num_outputs", len(node.outputs))


@_changed(OPSET, "Scatter")
def _scatter(b: Builder, node: ir.Node) -> None:
    node.op_type = "ScatterElements"


@_changed(16, "RoiAlign")
def _roi_align(b: Builder, node: ir.Node) -> None:
    set_attr(node, "coordinate_transformation_mode", "output_half_pixel")


@_changed(20, "GridSample")
def _grid_sample(b: Builder, node: ir.Node) -> None:
    set_attr(node, "mode", attr(node, "mode", "bilinear").removeprefix("bi"))


@_changed(21, "GroupNormalization")
def _group_norm(b: Builder, node: ir.Node) -> None:
    """Scale and bias were given for each group, and are now for each channel."""
    groups, channels = attr(node, "num_groups"), (dims(required(node)) or (None, None))[1]
    if not isinstance(channels, int):
        raise _cannot_lift(node, "its number of channels is not fixed")
    group_of_channel = np.arange(channels) // (channels // groups)
    for index in 1, 2:
        set_operand(node, index, b.Gather(required(node, index), group_of_channel))


@_changed(14, "BatchNormalization")
def _batch_norm(b: Builder, node: ir.Node) -> None:
    if any(map(is_used, node.outputs[1:])):
        raise _cannot_lift(node, "it gives training statistics as outputs")
    node.resize_outputs(1)
    if not _take(node, "spatial", 1):  # statistics for each element, not for each channel
        x, *weights = (required(node, index) for index in range(5))
        flat = b.BatchNormalization(
            b.Flatten(x), *(b.Reshape(weight, [-1]) for weight in weights), **node.attributes
        )
        replace_node(b.model, node, [b.Reshape(flat, b.Shape(x))])


@_changed(13, "Softmax", "LogSoftmax", "Hardmax")
def _softmax(b: Builder, node: ir.Node) -> None:
    x, axis = required(node), attr(node, "axis", 1)
    sizes = dims(x)
    if axis == -1 or (sizes and all(size == 1 for size in sizes[axis:][1:])):
        set_attr(node, "axis", axis)
    else:
        flat = b.node(node.op_type, b.Flatten(x, axis=axis), axis=-1).outputs[0]
        replace_node(b.model, node, [b.Reshape(flat, b.Shape(x), allowzero=1)])


@_changed(11, "Resize")
@_changed(OPSET, "Upsample")
def _upsample(b: Builder, node: ir.Node) -> None:
    x, scales = required(node), required(node, 1)
    mode = attr(node, "mode", "nearest").removeprefix("bi")
    steps = [(scales, "floor")]
    if mode == "nearest" and node.op_type == "Resize":
        # At opset 10, the source pixel is rounded up along an axis that shrinks.
        factors = array(scales)
        if factors is None:
            steps = [(b.Min(scales, 1.0), "ceil"), (b.Max(scales, 1.0), "floor")]
        elif (factors < 1).any():
            steps = [(b.constant(np.minimum(factors, 1)), "ceil")]
            steps += [(b.constant(np.maximum(factors, 1)), "floor")] * bool((factors > 1).any())
    for factor, rounding in steps:
        x = b.Resize(
            x,
            None,
            factor,
            mode=mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode=rounding,
        )
    replace_node(b.model, node, [x])


@_changed(13, "Resize")
def _resize(b: Builder, node: ir.Node) -> None:
    for index in 1, 2:
        if (value := operand(node, index)) is not None and dims(value) == (0,):
            set_operand(node, index, None)
    if attr(node, "coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        # It samples at (i + 0.5) / scale, which is half_pixel's place plus 0.5.
        same = {"floor": "round_prefer_ceil"}.get(attr(node, "nearest_mode"))
        if attr(node, "mode", "nearest") != "nearest" or same is None:
            raise _cannot_lift(node, "tf_half_pixel_for_nn needs nearest_mode=floor")
        set_attr(node, "coordinate_transformation_mode", "half_pixel")
        set_attr(node, "nearest_mode", same)


@_changed(9, "Scan")
def _scan(b: Builder, node: ir.Node) -> None:
    """At opset 8, Scan had a batch axis and lengths. It becomes a Scan over the batch of Scans."""
    if operand(node, 0) is not None:
        raise _cannot_lift(node, "it has sequence lengths")
    inputs = [required(node, index) for index in range(1, len(node.inputs))]
    body = ir.Graph([], [], nodes=[], name="batch")
    inner = Builder(b.model, body)
    items = [
        inner.input(f"{value.name}_item", (dims(value) or ())[1:], value.dtype or ir.DataType.FLOAT)
        for value in inputs
        if rank(value)
    ]
    if len(items) < len(inputs):
        raise _cannot_lift(node, "the rank of an input is unknown")
    attributes = {name: _take(node, name) for name in ("body", "num_scan_inputs")}
    directions, count = _take(node, "directions"), len(node.outputs)
    scan = inner.node("Scan", *items, outputs=count, scan_input_directions=directions, **attributes)
    body.outputs.extend(scan.outputs)
    outer = b.node("Scan", *inputs, outputs=count, body=body, num_scan_inputs=len(inputs))
    replace_node(b.model, node, outer.outputs)


def _cannot_lift(node: ir.Node, reason: str) -> UnsupportedError:
    return UnsupportedError(f"{layer_name(node)} is an old form of {node.op_type}, and {reason}.")
