"""Divide a large graph into segments whose weights fit in memory, one segment at a time.

A cut falls only before a layer with weights. Other nodes run as early as they can, which keeps a
layer with its bias, activation and QuantizeLinear. What is computed from weights alone, and
DequantizeLinear, is repeated in each segment that reads it. So no cut parts a group that
onnxruntime fuses into an integer operator.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from irconv.graph.edit import remove_unused
from irconv.graph.moves import MOVES
from irconv.graph.read import attr, is_op, reads, required, subgraphs

WHOLE_BYTES = 512 << 20
"""A model with no more weights than this runs whole."""
SEGMENT_BYTES = 256 << 20
"""The weights of a segment, as float32, unless one layer has more."""
_FEW = 8
"""A tensor of up to this many elements, such as a shape or a zero point, counts as no weight."""


@dataclass
class Segment:
    model: ir.Model
    inputs: list[ir.Value]
    outputs: list[ir.Value]
    """The values of the whole graph that `model` takes and gives, in its order."""


@dataclass
class Choice:
    """An If with too many weights for one segment. The branch that it takes has segments too."""

    condition: ir.Value
    branches: list[Plan]
    inputs: list[ir.Value]
    outputs: list[ir.Value]


@dataclass
class Plan:
    graph: ir.Graph
    steps: list[Segment | Choice]
    inputs: list[ir.Value]
    """What it reads, and neither computes nor stores."""

    def __len__(self) -> int:
        """The most segments that one run has."""
        return sum(1 if isinstance(s, Segment) else max(map(len, s.branches)) for s in self.steps)


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for _, tensor in _stored(model))


def is_large(model: ir.Model) -> bool:
    return weight_bytes(model) > WHOLE_BYTES


def segment_count(model: ir.Model) -> int:
    """In how many segments onnxruntime runs a model: 1 if it runs whole."""
    return max(len(partition(flattened(model))), 1) if is_large(model) else 1


def flattened(model: ir.Model) -> ir.Model:
    """A copy without functions, in which the weights are initializers of the main graph only."""
    model = model.clone()
    if model.functions:
        for function in model.functions.values():
            function.opset_imports.update(model.opset_imports)
        InlinePass()(model)
    main = model.graph
    inputs = [port for port in main.inputs if not port.is_initializer()]
    main.inputs.clear()
    main.inputs.extend(inputs)
    for index, (value, tensor) in enumerate(list(_stored(model))):
        is_at_home = value.is_initializer() and value.graph is main
        if is_at_home or value.is_graph_input() or value.is_graph_output() or tensor.size <= _FEW:
            continue
        main.initializers.add(moved := ir.Value(name=f"{value.name} ({index})", const_value=tensor))
        value.replace_all_uses_with(moved)
        if value.is_initializer() and value.graph is not None:
            del value.graph.initializers[value.name or ""]
    remove_unused(model)
    return model


def partition(model: ir.Model) -> Plan:
    """`model` is `flattened`."""
    return _Planner(model).plan(model.graph)


def is_seeded(node: ir.Node) -> bool:
    """Whether it may draw random numbers."""
    return not node.domain and _takes_seed(node.op_type)


@functools.cache
def _takes_seed(op_type: str) -> bool:
    return onnx.defs.has(op_type) and "seed" in onnx.defs.get_schema(op_type).attributes


def _stored(model: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    for graph in model.graphs():
        for value in graph.initializers.values():
            if value.const_value is not None:
                yield value, value.const_value
        for node in graph:
            if is_op(node, "Constant") and (tensor := attr(node, "value")) is not None:
                yield node.outputs[0], tensor


@dataclass
class _Group:
    """Nodes that will be one segment."""

    nodes: set[ir.Node] = field(default_factory=set)
    weights: set[ir.Value] = field(default_factory=set)
    inputs: dict[ir.Value, None] = field(default_factory=dict)
    cost: int = 0

    def cost_of(self, other: _Group) -> int:
        return sum(map(_cost, other.weights - self.weights))

    def add(self, other: _Group) -> None:
        self.cost += self.cost_of(other)
        self.nodes |= other.nodes
        self.weights |= other.weights
        self.inputs |= other.inputs


class _Planner:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._order = {node: index for index, node in enumerate(model.graph.all_nodes())}
        self._repeated = _repeated(self._order)

    def plan(self, graph: ir.Graph) -> Plan:
        needed = dict.fromkeys(value for value in graph.outputs if not value.is_initializer())
        steps: list[Segment | Choice] = []
        for group in reversed(self._grouped(graph)):
            if isinstance(group, ir.Node):
                steps.append(self._choice(group))
            elif group.nodes:
                steps.append(self._segment(group, needed.keys()))
            else:
                continue
            for value in steps[-1].outputs:
                needed.pop(value, None)
            needed |= dict.fromkeys(steps[-1].inputs)
        return Plan(graph, steps[::-1], list(needed))

    def _grouped(self, graph: ir.Graph) -> list[_Group | ir.Node]:
        groups: dict[int, _Group | ir.Node] = {0: _Group()}
        earliest: dict[ir.Value, int] = {}
        for node in graph:
            if node in self._repeated:
                continue
            own, last = self._with_operands(node), len(groups) - 1
            place = max((earliest.get(value, 0) for value in own.inputs), default=0)
            first, latest = groups[place], groups[last]
            assert isinstance(first, _Group) and isinstance(latest, _Group)
            if is_op(node, "If") and own.cost > SEGMENT_BYTES:
                groups |= {last + 1: node, (place := last + 2): _Group()}
            elif _may_follow(first, own):
                first.add(own)
            elif _fits(latest, own):
                place = last
                latest.add(own)
            else:
                groups[place := last + 1] = own
            earliest |= dict.fromkeys(node.outputs, place)
        return list(groups.values())

    def _with_operands(self, node: ir.Node) -> _Group:
        """A node, with the repeated nodes and the weights that it needs."""
        group, pending = _Group({node}), [node]
        while pending:
            for value in _outer_reads(pending.pop()):
                if value.is_initializer():
                    group.weights.add(value)
                elif (maker := value.producer()) is None or maker not in self._repeated:
                    group.inputs[value] = None
                elif maker not in group.nodes:
                    group.nodes.add(maker)
                    pending.append(maker)
        group.cost = sum(map(_cost, group.weights))
        return group

    def _choice(self, node: ir.Node) -> Choice:
        branches = [self.plan(attr(node, name)) for name in ("then_branch", "else_branch")]
        condition = required(node)
        inputs = dict.fromkeys([condition, *branches[0].inputs, *branches[1].inputs])
        computed = [value for value in inputs if not value.is_initializer()]
        return Choice(condition, branches, computed, list(node.outputs))

    def _segment(self, group: _Group, needed: Set[ir.Value]) -> Segment:
        nodes = sorted(group.nodes, key=self._order.__getitem__)
        inputs = [value for value in group.inputs if value.producer() not in group.nodes]
        outputs = [value for node in nodes for value in node.outputs if value in needed]
        view = ir.GraphView(
            inputs,
            outputs,
            nodes=nodes,
            initializers=sorted(group.weights, key=lambda value: value.name or ""),
            opset_imports=self._model.opset_imports,
            name=self._model.graph.name,
        )
        return Segment(ir.Model(view.clone(), ir_version=self._model.ir_version), inputs, outputs)


def _repeated(nodes: Iterable[ir.Node]) -> set[ir.Node]:
    """Those that read weights alone, and DequantizeLinear with the moves that follow it."""
    constant, dequantising = set[ir.Node | None](), set[ir.Node | None]()
    for node in nodes:
        if is_seeded(node) or subgraphs(node) or any(map(_is_result, node.outputs)):
            continue
        if all(value.is_initializer() or value.producer() in constant for value in reads(node)):
            constant.add(node)
        elif is_op(node, "DequantizeLinear") or (
            is_op(node, *MOVES, "MaxPool") and required(node).producer() in dequantising
        ):
            dequantising.add(node)
    return {node for node in constant | dequantising if node is not None}


def _is_result(value: ir.Value) -> bool:
    """Whether it may be needed outside a session."""
    return value.is_graph_output() or any(is_op(node, "If") for node in value.consumers())


def _outer_reads(node: ir.Node) -> list[ir.Value]:
    inner = {g for body in subgraphs(node) for g in (body, *body.subgraphs())}
    return [value for value in reads(node) if value.graph not in inner]


def _cost(weight: ir.Value) -> int:
    """onnxruntime widens shorter types to compute with them."""
    tensor = weight.const_value
    return 0 if tensor is None or tensor.size <= _FEW else max(tensor.nbytes, 4 * tensor.size)


def _fits(group: _Group, own: _Group) -> bool:
    added = group.cost_of(own)
    return not (group.cost and added) or group.cost + added <= SEGMENT_BYTES


def _may_follow(group: _Group, own: _Group) -> bool:
    """Whether a node brings no more than biases or scales, of which a full segment takes some."""
    if not group.cost_of(own):
        return True
    if not all(map(_is_vector, filter(_cost, own.weights - group.weights))):
        return False
    return sum(map(_cost, filter(_is_vector, group.weights | own.weights))) <= SEGMENT_BYTES / 4


def _is_vector(weight: ir.Value) -> bool:
    tensor = weight.const_value
    return tensor is not None and tensor.size in tensor.shape.numpy()
