"""Compute at conversion time what does not depend on the inputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.contents import contents
from irconv.graph.dims import dims, is_static, static_dims, total_size
from irconv.graph.edit import remove_unused, replace_node, set_attr, set_operand
from irconv.graph.inference import ShapeError, infer
from irconv.graph.metadata import Role, role
from irconv.graph.moves import moved
from irconv.graph.read import (
    attr,
    ints,
    is_op,
    is_stored,
    operand,
    producer,
    required,
    scalar,
    subgraphs,
)
from irconv.graph.reshape import constant_shape
from irconv.graph.runtime import CannotRunError, open_session
from irconv.passes.ceil_mode import settle_ceil_mode
from irconv.passes.fold_weights import fold_weight_moves

MAX_GROWTH = 1 << 20
"""A constant that would have this many more elements than its sources stays a computation."""

_KEPT = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"}
    | {"RandomUniformLike", "Dropout", "DequantizeLinear", "If", "Loop", "Scan"}
)


def fold_constants(model: ir.Model) -> None:
    """Fold constants, settle shapes, and drop operators that do nothing.

    Before: x -> Reshape(Concat(Gather(Shape(x), 0), [-1])) -> MatMul(Transpose(W))
    After:  x -> Reshape([0, -1]) -> MatMul(W')

    A learned weight is folded only through operators that move its elements, and then keeps its
    name and role. Arithmetic on it stays in the graph, so that training is not changed.
    """
    _fold_graph(model, model.graph)
    remove_unused(model)
    fold_weight_moves(model)
    settle_ceil_mode(model)


def _fold_graph(model: ir.Model, graph: ir.Graph) -> None:
    for node in graph:
        if is_op(node, "If") and (condition := scalar(operand(node, 0))) is not None:
            _take_branch(model, node, attr(node, "then_branch" if condition else "else_branch"))
            continue
        try:
            infer(node, model)
        except ShapeError:
            if graph is model.graph:
                raise
            continue  # a branch that is never taken need not fit
        if bodies := subgraphs(node):
            for body in bodies:
                _fold_graph(model, body)
            infer(node, model)
        elif not node.domain:
            b = Builder(model, node)
            if new := _passed_through(node) or _computed(b, node):
                replace_node(model, node, new)
            elif node.op_type in ("Reshape", "Resize", "Expand"):
                _fix_shape_operand(b, node)


def _take_branch(model: ir.Model, node: ir.Node, branch: ir.Graph) -> None:
    """Put the branch's nodes after the If, where the walk meets them next."""
    assert node.graph is not None
    nodes, results = list(branch), list(branch.outputs)
    branch.outputs.clear()
    branch.remove(nodes)
    nodes += [ir.node("Identity", [result]) for result in results]
    node.graph.insert_after(node, nodes)
    replace_node(model, node, [copy.outputs[0] for copy in nodes[-len(results) :]])


def _passed_through(node: ir.Node) -> Sequence[ir.Value] | None:
    """The input, if the node gives it back unchanged."""
    x, y = operand(node, 0), node.outputs[0]
    if x is None or len(node.outputs) > 1:
        return None
    same_shape = dims(x) is not None and dims(x) == dims(y)
    match node.op_type:
        case "Identity":
            is_needed = x.producer() is None or x.is_graph_output() or x.graph is not y.graph
            is_idle = not (y.is_graph_output() and is_needed)
        case "Cast" | "CastLike":
            is_idle = x.dtype is not None and x.dtype == y.dtype
        case "Concat" | "Sum" | "Max" | "Min" | "Mean":
            is_idle = len(node.inputs) == 1
        case "Reshape" | "Flatten" | "Expand" | "Tile":
            is_idle = same_shape
        case "Slice":
            steps = ints(operand(node, 4)) if operand(node, 4) else [1]
            is_idle = same_shape and steps is not None and min(steps, default=1) > 0
        case "Pad":
            is_idle = is_stored(operand(node, 1)) and not any(ints(operand(node, 1)) or ())
        case "Transpose":
            is_idle = attr(node, "perm") == list(range(len(attr(node, "perm", [0]))))
        case "Mul" | "Div" | "Add" | "Sub":
            neutral, other = node.op_type in ("Mul", "Div"), operand(node, 1)
            is_idle = same_shape and role(other) == Role.CONSTANT and scalar(other) == neutral
        case _:
            is_idle = False
    return [x] if is_idle else None


def _computed(b: Builder, node: ir.Node) -> Sequence[ir.Value] | None:
    output = node.outputs[0]
    if node.op_type == "Identity":  # one that is left stands between a constant and an output
        return None
    if is_static(known := contents(output)) and known:
        return [b.constant(np.reshape(known, static_dims(output)), output.dtype)]
    if node.op_type == "CastLike" and output.dtype:
        cast = b.node("Cast", required(node), to=output.dtype, saturate=attr(node, "saturate"))
        return _computed(b, cast) or cast.outputs
    operands = [value for value in node.inputs if value is not None]
    if node.op_type in _KEPT or any(role(value) != Role.CONSTANT for value in operands):
        return None
    if any(not isinstance(value.type, ir.TensorType) for value in node.outputs):
        return None
    if total_size(node.outputs) > total_size(operands) + MAX_GROWTH:
        return None
    results = moved(node) or _filled(node) or evaluate(b.model, node)
    if results is None:
        return None
    name = operands[0].name if operands and node.op_type == "Transpose" else None
    return [b.stored(name or output.name or "const", result, Role.CONSTANT) for result in results]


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


def _fix_shape_operand(b: Builder, node: ir.Node) -> None:
    """Replace a computed shape by a constant that means the same for every input size."""
    source, target = dims(required(node)), dims(node.outputs[0])
    index = 3 if node.op_type == "Resize" else 1
    if target is None or source is None or operand(node, index) is None:
        return
    if node.op_type == "Reshape":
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
    elif is_stored(operand(node, index)):
        return
    elif node.op_type == "Expand":
        padded = (1,) * (len(target) - len(source)) + source
        grown = [1 if old == new else new for old, new in zip(padded, target, strict=True)]
        if is_static(grown):
            set_operand(node, 1, b.constant(grown, ir.DataType.INT64, "shape"))
    elif len(target) > 2 and source[:2] == target[:2] and is_static(target[2:]):
        is_stretch = attr(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
        if is_stretch and operand(node, 1) is None:
            set_attr(node, "axes", list(range(2, len(target))))
            set_operand(node, 3, b.constant(target[2:], name="sizes"))
