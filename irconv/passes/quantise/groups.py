"""Choose what computes in int8: the layers with weights, and the operators between them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from irconv.graph.dims import dims, rank
from irconv.graph.expr import FLOAT
from irconv.graph.metadata import Role, layer_name, role
from irconv.graph.read import (
    attr,
    is_op,
    is_stored,
    operand,
    required,
    scalar,
    sole_reader,
    upstream_of,
)

KEEPING_SCALE = frozenset(
    {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Dropout", "Slice"}
    | {"Split", "Gather", "Pad", "Tile", "Expand", "DepthToSpace", "SpaceToDepth", "Resize"}
    | {"MaxPool", "AveragePool", "GlobalMaxPool", "ReduceMax", "ReduceMin"}
)
"""Their integer kernels give a result with the scale of the input."""
_JOINING = frozenset({"Add", "Sub", "Mul", "Concat", "PRelu", "MatMul", "Max", "Min"})
_BETWEEN_LAYERS = (
    (KEEPING_SCALE | _JOINING) - {"MatMul"}
    | {"Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid"}
    | {"GlobalAveragePool", "ReduceMean", "Div"}
)
_IF_NO_FLOAT_MAY_STAY = frozenset(
    {"MatMul", "Softmax", "Elu", "Gelu", "Exp", "ReduceSum", "BatchNormalization"}
)
"""These lose more in int8 than they gain."""


@dataclass(frozen=True, eq=False)
class Group:
    """What one integer kernel computes: a node, with its bias and its activation."""

    nodes: list[ir.Node]

    @property
    def head(self) -> ir.Node:
        return self.nodes[0]

    @property
    def layer(self) -> str:
        return layer_name(self.head)

    @property
    def data(self) -> dict[int, ir.Value]:
        """The inputs that are quantised as a whole, by their places."""
        node = self.head
        count = len(node.inputs) if node.op_type in {*_JOINING, "Div"} else 1
        weight = weight_place(node)
        places = range(count) if weight is None else [0] * weight
        return {index: required(node, index) for index in places}

    @property
    def results(self) -> list[ir.Value]:
        return list(self.nodes[-1].outputs)


def weight_place(node: ir.Node) -> int | None:
    """For a convolution, a dense layer or an embedding in float32: which input is its weight."""
    if node.outputs[0].dtype != FLOAT:
        return None
    if node.op_type == "Gather":
        is_table = role(node.inputs[0]) == Role.PARAMETER and rank(required(node)) == 2
        return 0 if is_table and not attr(node, "axis") else None
    if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or is_stored(node.inputs[0]):
        return None
    weight = required(node, 1)
    is_weight = is_stored(upstream_of(weight, "Transpose")) and 0 not in (dims(weight) or ())
    return 1 if is_weight and (node.op_type != "MatMul" or rank(weight) == 2) else None


def find_groups(model: ir.Model) -> Iterator[Group]:
    """One for each node of the main graph that computes floats from computed tensors."""
    taken: set[ir.Node] = set()
    for node in model.graph:
        is_float = any(y.dtype and y.dtype.is_floating_point() for y in node.outputs)
        if node in taken or not is_float or all(map(is_stored, filter(None, node.inputs))):
            continue
        nodes = [node]
        if is_op(node, "MatMul") and weight_place(node) and (add := _bias_after(node)):
            nodes.append(add)
        reader = sole_reader(nodes[-1].outputs[0])
        takes_activation = weight_place(node) or is_op(node, "Add", "Sub", "Mul", "Div")
        if reader and takes_activation and reader.graph is node.graph and _is_clamp(reader):
            nodes.append(reader)
        taken.update(nodes)
        yield Group(nodes)


def _bias_after(product: ir.Node) -> ir.Node | None:
    add = sole_reader(y := product.outputs[0])
    if add is None or not is_op(add, "Add") or add.graph is not product.graph:
        return None
    bias, sizes = required(add, int(add.inputs[0] is y)), dims(required(product, 1)) or ()
    return add if is_stored(bias) and dims(bias) in (sizes[1:], (1, *sizes[1:])) else None


def _is_clamp(node: ir.Node) -> bool:
    bounds = node.inputs[1:]
    return is_op(node, "Relu", "Clip") and all(x is None or scalar(x) is not None for x in bounds)


def obstacle(group: Group, is_bounded: Callable[[ir.Value], bool]) -> str | None:
    """Why a group cannot compute in int8, if it cannot."""
    node = group.head
    is_known = (
        weight_place(node) is not None or node.op_type in _BETWEEN_LAYERS | _IF_NO_FLOAT_MAY_STAY
    )
    if not is_known or (is_op(node, "Div") and not is_stored(operand(node, 1))):
        return f"{node.op_type} has no integer form"
    if not all(map(is_bounded, [*group.data.values(), *group.results])):
        return "its values are not float32, or have no range, as those behind a mask"
    return None


def choose(groups: list[Group], possible: Container[Group]) -> list[Group]:
    """The layers, and the runs of operators that lead from one to the next.

    Masks, norms, softmax and a detector's boxes are on no such run, and so stay in floats.
    """
    rounded: set[ir.Value] = set()
    reached = []
    for group in (each for each in groups if each in possible):
        computed = [x for x in group.data.values() if not is_stored(x)]
        follows = group.head.op_type in _BETWEEN_LAYERS and rounded.issuperset(computed)
        if weight_place(group.head) is not None or follows:
            reached.append(group)
            rounded.update(group.results)
    needed: set[ir.Value] = set()
    chosen = []
    for group in reversed(reached):
        if weight_place(group.head) is not None or not needed.isdisjoint(group.results):
            chosen.append(group)
            needed.update(group.data.values())
    return chosen[::-1]
