"""Infer types and shapes, a node at a time, without reading any weights.

The standard's own inference does most of it. It loses dynamic sizes easily, so `shape_rules`
fills in what it leaves unknown.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from irconv.errors import InputError
from irconv.graph import contents, functions
from irconv.graph.dims import Dim, dims, set_dims
from irconv.graph.metadata import layer_name
from irconv.graph.read import attr, is_op, operand, required, subgraphs
from irconv.graph.shape_rules import Sizes, refine
from irconv.graph.standard_inference import RejectedError, ask, is_standard
from irconv.graph.validity import is_countable, violations


class ShapeError(InputError):
    """A node's inputs do not fit it."""


def infer_shapes(model: ir.Model) -> None:
    for node in model.graph:
        infer(node, model)


def infer(node: ir.Node, model: ir.Model) -> None:
    """Set the type and shape of a node's outputs from those of its inputs."""
    opset = model.opset_imports[""]
    if not node.domain and (violation := next(violations(node), None)):
        raise _shape_error(node, violation)
    if node.domain == functions.LAYERS:
        _infer_layer(node)
    elif rank := functions.channels_last_rank(node):
        _infer_channels_last(node, rank, opset)
    elif is_op(node, "If", "Loop", "Scan"):
        _infer_control_flow(node, model)
    elif not node.domain and is_standard(node.op_type, opset):
        _infer_standard(node, opset)
    contents.propagate(node)


def _infer_standard(node: ir.Node, opset: int) -> None:
    if any(value is not None and value.type is None for value in node.inputs):
        return
    try:
        answers = ask(node, opset)
    except RejectedError as error:
        raise _shape_error(node, str(error)) from None
    for output, answer in zip(node.outputs, answers, strict=True):
        output.type = ir.serde.deserialize_type_proto_for_type(answer.type) or output.type
        sizes = refine(node, answer.sizes)
        if sizes is None and output.shape is not None and has_settled_rank(node):
            sizes = [None] * len(output.shape)  # as declared; the sizes may be for other inputs
        set_dims(output, sizes)
    if any(isinstance(size, int) and size < 0 for size in dims(node.outputs[0]) or ()):
        raise _shape_error(node, "its input is too small")
    if not is_countable(node.outputs[0]):
        raise _shape_error(node, "no tensor can have as many elements as its output")


def has_settled_rank(node: ir.Node) -> bool:
    """Whether an output has the same rank, whatever the sizes of the inputs are."""
    if is_op(node, "Squeeze") and operand(node, 1) is None:
        return False
    tensors = (v for v in node.inputs if v and not isinstance(v.type, ir.SequenceType))
    return all(value.shape is not None for value in tensors)


def _shape_error(node: ir.Node, reason: str) -> ShapeError:
    shapes = ", ".join(str(value.shape) for value in node.inputs if value is not None)
    return ShapeError(
        f"{layer_name(node)} ({node.op_type}) cannot take inputs of the shapes {shapes}: {reason}"
    )


def _infer_layer(node: ir.Node) -> None:
    x, output = required(node), node.outputs[0]
    sizes, output.type = dims(x), x.type
    if sizes and functions.is_linear(node):
        sizes = (*sizes[:-1], *(dims(required(node, 1)) or ())[:1])
    elif sizes and functions.is_attention(node):
        sizes = (*sizes[:-1], *(dims(required(node, 2)) or ())[-1:])
    elif sizes and node.op_type in functions.MULTI_HEADS:
        sizes = (*sizes[:-1], *(dims(required(node, 10)) or ()))
    set_dims(output, sizes)


def _infer_channels_last(node: ir.Node, rank: int, opset: int) -> None:
    image = ir.Value(type=required(node).type)
    set_dims(image, _permuted(dims(required(node)), functions.to_first(rank)))
    standard = ir.Node("", node.op_type, [image, *node.inputs[1:]], node.attributes.values())
    try:
        _infer_standard(standard, opset)
    finally:
        standard.resize_inputs(0)
    node.outputs[0].type = standard.outputs[0].type
    set_dims(node.outputs[0], _permuted(dims(standard.outputs[0]), functions.to_last(rank)))


def _permuted(sizes: Sizes, perm: Sequence[int]) -> Sizes:
    return sizes and [sizes[axis] for axis in perm]


def _infer_control_flow(node: ir.Node, model: ir.Model) -> None:
    bodies = subgraphs(node)
    if node.op_type == "If":
        for body in bodies:
            _infer_body(body, model)
        taken = possible_branches(node)
        for output, a, b in zip(node.outputs, taken[0].outputs, taken[-1].outputs, strict=True):
            _describe(output, a, _common(dims(a), dims(b)))
    elif node.op_type == "Loop":
        _infer_loop(node, bodies[0], model)
    else:
        _infer_scan(node, bodies[0], model)


def possible_branches(node: ir.Node) -> list[ir.Graph]:
    """Both of an If's, unless shapes decide its condition."""
    condition = contents.contents(operand(node, 0))
    branches = [attr(node, "else_branch"), attr(node, "then_branch")]
    return [branches[condition == [1]]] if condition in ([0], [1]) else branches[::-1]


def _infer_loop(node: ir.Node, body: ir.Graph, model: ir.Model) -> None:
    body.inputs[0].type = ir.TensorType(ir.DataType.INT64)
    body.inputs[1].type = ir.TensorType(ir.DataType.BOOL)
    set_dims(body.inputs[0], dims(body.inputs[0]) or ())
    condition = operand(node, 1)
    set_dims(body.inputs[1], dims(condition) if condition else ())
    count = len(node.inputs[2:])
    _settle_state(node, node.inputs[2:], body.inputs[2:], body.outputs[1 : 1 + count], model)
    for output, step in zip(node.outputs[count:], body.outputs[1 + count :], strict=True):
        sizes = dims(step)
        _describe(output, step, None if sizes is None else [None, *sizes])


def _infer_scan(node: ir.Node, body: ir.Graph, model: ir.Model) -> None:
    count = len(node.inputs) - attr(node, "num_scan_inputs")
    length: Dim | None = None
    for index, formal in enumerate(body.inputs[count:]):
        sequence = required(node, count + index)
        sizes = list(dims(sequence) or ())
        if sizes:
            length = sizes.pop(attr(node, "scan_input_axes", [0] * len(node.inputs))[index])
        _describe(formal, sequence, sizes if dims(sequence) else None)
    _settle_state(node, node.inputs[:count], body.inputs[:count], body.outputs[:count], model)
    axes = attr(node, "scan_output_axes", [0] * len(node.outputs))
    for output, step, axis in zip(node.outputs[count:], body.outputs[count:], axes, strict=False):
        stacked: list[Dim | None] = list(dims(step) or ())
        stacked.insert(axis % (len(stacked) + 1), length)
        _describe(output, step, None if step.shape is None else stacked)


def _settle_state(
    node: ir.Node,
    initial: Sequence[ir.Value | None],
    formals: Sequence[ir.Value],
    results: Sequence[ir.Value],
    model: ir.Model,
) -> None:
    """Start from the state's first shape, and forget the sizes that an iteration changes."""
    starts = [value for value in initial if value is not None]
    shapes: list[Sizes] = [dims(value) for value in starts]
    while True:
        for formal, start, sizes in zip(formals, starts, shapes, strict=True):
            _describe(formal, start, sizes)
        _infer_body(subgraphs(node)[0], model)
        widened = [
            _common(sizes, dims(value)) for sizes, value in zip(shapes, results, strict=True)
        ]
        if widened == shapes:
            break
        shapes = widened
    for output, start, sizes in zip(node.outputs, starts, shapes, strict=False):
        _describe(output, start, sizes)


def _infer_body(body: ir.Graph, model: ir.Model) -> None:
    for node in body:
        try:
            infer(node, model)
        except ShapeError:  # a branch that is never taken need not fit
            for output in node.outputs:
                output.shape = None


def _common(a: Sizes, b: Sizes) -> Sizes:
    if a is None or b is None or len(a) != len(b):
        return None
    return [first if first == second else None for first, second in zip(a, b, strict=True)]


def _describe(value: ir.Value, like: ir.Value, sizes: Sizes) -> None:
    value.type = like.type or value.type
    set_dims(value, sizes)
