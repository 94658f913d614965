"""A network as the layers that hold its weights, in one layout whatever its framework."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from irconv import passes
from irconv.commands.transplant.placement import element_indices, variables_in
from irconv.commands.transplant.tables import Table, table_of
from irconv.commands.transplant.weight_norm import WeightNorm, store_normed_weights
from irconv.commands.transplant.words import NORM_ROLES, split_name
from irconv.graph import functions
from irconv.graph.build import Builder
from irconv.graph.dataflow import from_inputs
from irconv.graph.dims import rank, static_dims
from irconv.graph.edit import rewrite
from irconv.graph.metadata import Role, layer_name, role
from irconv.graph.moves import moved
from irconv.graph.read import Array, attr, is_op, is_stored, required, sole_reader
from irconv.passes.channels import layer as channels
from irconv.passes.channels.flow import per_channel
from irconv.passes.fold.constants import evaluate

DENSE, NORM = "dense", "norm"
RECURRENT = ("RNN", "GRU", "LSTM")

_OPERANDS: dict[str, dict[int, str]] = {
    **{op: {1: "weight", 2: "bias"} for op in ("Conv", "ConvTranspose", "Gemm", "MatMul")},
    **{op: {1: "weight", 2: "bias"} for op in ("Linear", "LinearWithBias")},
    **{op: {1: "weight", 2: "recurrence", 3: "bias", 7: "peepholes"} for op in RECURRENT},
    **{
        f"{kind}Normalization": dict(enumerate(NORM_ROLES, 1))
        for kind in ("Batch", "Group", "Instance", "Layer", "RMS")
    },
    "Add": {0: "shift", 1: "shift"},
    "Mul": {0: "scale", 1: "scale"},
    "Einsum": {1: "weight"},
    "Gather": {0: "weight"},
    "PRelu": {1: "scale"},
}


@dataclass(eq=False)
class WeightLayer:
    """One node with weights, or a Mul and the Add after it."""

    name: str
    nodes: list[ir.Node]
    norm: WeightLayer | None = None
    """The batch norm, or scale and shift, that alone reads this layer's result."""
    epsilon: float | None = None
    is_sketch: bool = False
    """Whether its nodes were made up from its tensors' names and shapes."""
    table: Table | None = None
    part: str = ""
    """What its output serves as, such as `query`."""
    rows: Array | None = None
    """Those of the joint weight that it was cut from."""
    input_order: Array | None = None
    """For each feature that it reads, its place in the order that both networks share."""
    unread: set[WeightLayer] = field(default_factory=set)
    """The parts of a joint layer before it that it does not read."""

    @property
    def node(self) -> ir.Node:
        return self.nodes[0]

    @property
    def kind(self) -> str:
        if functions.is_linear(self.node) or is_op(self.node, "Gemm"):
            return DENSE
        return NORM if is_op(self.node, "BatchNormalization", "Mul", "Add") else self.node.op_type

    @property
    def operands(self) -> dict[str, ir.Value]:
        """The stored inputs by role, constants among them."""
        return {
            _OPERANDS.get(node.op_type, {}).get(index, f"operand {index}"): value
            for node in self.nodes
            for index, value in enumerate(node.inputs)
            if value is not None and is_stored(value)
            if (_is_learned(value) and not is_op(node, "Gather"))
            or index in _OPERANDS.get(node.op_type, {})
        }

    @property
    def weights(self) -> dict[str, ir.Value]:
        return {name: value for name, value in self.operands.items() if _is_learned(value)}

    @property
    def shape(self) -> tuple[int, ...]:
        """That of its first weight."""
        return static_dims(next(iter(self.weights.values())))

    @property
    def is_major(self) -> bool:
        """Whether it mixes channels or looks them up, unlike a norm or a PReLU."""
        return "weight" in self.operands

    @property
    def variables(self) -> dict[str, ir.TensorProtocol]:
        """Those that its weights come from."""
        tensors = (value.const_value for value in self.weights.values())
        return {key: x for t in tensors if t for key, x in variables_in(t).items()}

    @property
    def keys(self) -> list[str]:
        return list(self.variables)

    @property
    def is_stored_transposed(self) -> bool:
        """Whether it is a dense layer whose variable has the inputs first, as GPT-2's has."""
        weight = (
            self.operands["weight"].const_value if self.kind == DENSE and self.is_major else None
        )
        shapes = [x.shape.numpy() for x in variables_in(weight).values()] if weight else []
        if not weight or len(shapes) != 1 or len(shapes[0]) != 2 or self.shape[1] < 2:
            return False
        first, second = element_indices(weight)[0, :2] // shapes[0][1]
        return bool(first != second)

    @property
    def inputs(self) -> list[ir.Value]:
        return [value for value in self.node.inputs if value is not None and not is_stored(value)]

    @property
    def result(self) -> ir.Value:
        """What it gives, after its norm."""
        outputs = (self.norm or self).nodes[-1].outputs
        return next((value for value in outputs if value.uses()), outputs[0])

    def __str__(self) -> str:
        return f"{self.name} {list(self.shape)}"


@dataclass
class Network:
    model: ir.Model
    layers: list[WeightLayer]
    """In order. A norm that follows a layer is not listed by itself."""
    has_graph: bool = True
    is_channels_last: bool = False
    """Without a graph: whether images are flattened in that order."""
    is_ordered: bool = True
    unnamed: bool = False
    names_in_file: set[str] = field(default_factory=set)
    """Of its layers, some of which may now be parts of others."""
    others: list[str] = field(default_factory=list)
    """The keys of the tensors that are no weights: counters, and an optimiser's state."""
    weight_norms: list[WeightNorm] = field(default_factory=list)
    as_read: ir.Model | None = None
    """The graph that `model` was made of."""

    def all_layers(self) -> Iterator[WeightLayer]:
        for layer in self.layers:
            yield from filter(None, (layer, layer.norm))


def network_of(as_read: ir.Model, *, is_source: bool) -> Network:
    """A copy of a graph, channels-first, in which every weight is stored as its layer reads it."""
    model = as_read.clone()
    passes.fold_constants(model)
    passes.recover_layers(model)
    if is_source:
        rewrite(model, _compute_weight)
    weight_norms = [] if is_source else store_normed_weights(model)
    passes.recover_linear(model)
    passes.set_layout(model, "nchw")
    rewrite(model, _move_weight)
    found = list(_find_layers(model))
    _name_apart(found)
    return Network(model, _attach_norms(found), weight_norms=weight_norms, as_read=as_read)


def _is_learned(value: ir.Value | None) -> bool:
    return role(value) in (Role.PARAMETER, Role.BUFFER)


def _reads_only_weights(node: ir.Node) -> bool:
    operands = [value for value in node.inputs if value is not None]
    is_idle = is_op(node, "Identity") and node.outputs[0].is_graph_output()
    return all(map(is_stored, operands)) and any(map(_is_learned, operands)) and not is_idle


def _move_weight(b: Builder, node: ir.Node) -> list[ir.Value] | None:
    """Also where the passes leave the move, because the weight is used in two arrangements."""
    if not _reads_only_weights(node) or not (tensors := moved(node)):
        return None
    first = next(value for value in node.inputs if value and _is_learned(value))
    return [b.stored(first.name or "", tensor, role(first)) for tensor in tensors]


def _compute_weight(b: Builder, node: ir.Node) -> list[ir.Value] | None:
    """Weight norm, or a frozen batch norm's scale: the target gets the result."""
    if not _reads_only_weights(node) or _is_lookup(node):
        return None
    if results := _move_weight(b, node):
        return results
    tensors = None if node.domain else evaluate(b.model, node)
    return [b.stored(layer_name(node), t, Role.PARAMETER) for t in tensors] if tensors else None


def _find_layers(model: ir.Model) -> Iterator[WeightLayer]:
    taken, computed = set[ir.Node](), from_inputs(model)
    for node in model.graph.all_nodes():
        if node in taken or not _is_layer(node):
            continue
        layer = WeightLayer(layer_name(node), [node])
        after = sole_reader(node.outputs[0])
        if is_op(node, "Mul") and after and is_op(after, "Add") and _is_layer(after):
            layer.nodes.append(after)
            taken.add(after)
        if is_op(node, "BatchNormalization"):
            layer.epsilon = attr(node, "epsilon", 1e-5)
        if len(weights := [*layer.weights.values()]) == 1:
            layer.table = table_of(node, weights[0], computed)
        yield layer


def _is_lookup(node: ir.Node) -> bool:
    """Whether it takes rows of a matrix, as an embedding does."""
    if not is_op(node, "Gather") or attr(node, "axis", 0):
        return False
    table, indices = required(node), required(node, 1)
    return role(table) == Role.PARAMETER and rank(table) == 2 and bool(rank(indices))


def _is_layer(node: ir.Node) -> bool:
    """A buffer by itself, such as the mean of the images, belongs to the network's code."""
    roles = {role(value) for value in node.inputs if value is not None}
    has_statistics = Role.BUFFER in roles and is_op(node, "BatchNormalization")
    is_weight_alone = None not in roles and not is_op(node, "Expand", "Tile")
    return (Role.PARAMETER in roles or has_statistics) and (not is_weight_alone or _is_lookup(node))


def _name_apart(layers: list[WeightLayer]) -> None:
    """A layer of several nodes, or a weight that is in no layer, goes by its tensors' names."""
    users: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for layer in layers:
        users[layer.name].add(tuple(layer.keys))
    for layer in layers:
        is_loose = layer.name.rpartition(".")[2] == layer.node.op_type.lower()
        is_loose |= layer.keys == [f"{layer.name}_embeddings"]
        if layer.keys and (len(users[layer.name]) > 1 or is_loose):
            key, variable = next(iter(layer.variables.items()))
            layer.name = split_name(key, {}, len(variable.shape))[0]


def _attach_norms(layers: list[WeightLayer]) -> list[WeightLayer]:
    norms = {layer.node: layer for layer in layers if layer.kind == NORM}
    for layer in layers:
        seen = channels.MixingLayer.of(layer.node)
        reader = sole_reader(layer.node.outputs[0])
        if seen and reader and reader in norms and _is_along(norms[reader], seen.output_axis):
            layer.norm = norms[reader]
    attached = {layer.norm for layer in layers}
    return [layer for layer in layers if layer not in attached]


def _is_along(norm: WeightLayer, axis: int) -> bool:
    if is_op(norm.node, "BatchNormalization"):
        return axis == 1
    x = norm.inputs[0]
    tensors = [value.const_value for value in norm.operands.values() if value.const_value]
    is_whole = rank(x) == rank(norm.result)
    return is_whole and all(per_channel(t.numpy(), x, axis) is not None for t in tensors)
