"""What a model is made of, and which targets can take it."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import onnx_ir as ir

from irconv import events, passes, registry
from irconv.commands import load
from irconv.commands.rewriting import apply_passes
from irconv.errors import Error
from irconv.files.mapped import release
from irconv.graph import refusals
from irconv.graph.costs import multiply_adds
from irconv.graph.metadata import Role, layer_name, role, side_files
from irconv.graph.read import reads, subgraphs
from irconv.options import Reading
from irconv.report import LayerRow, Port, describe_port, describe_shape

VERSION = 1


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: list[int]
    minimum: float | None
    maximum: float | None
    nans: int
    infinities: int


@dataclass
class Inspection:
    source: dict[str, object]
    inputs: list[Port]
    outputs: list[Port]
    layers: list[LayerRow]
    tensors: list[Tensor]
    """For a file of weights alone."""
    targets: dict[str, str | None]
    """For each target, what keeps it from taking the model; None if nothing is known to."""
    warnings: list[str]
    model: ir.Model = field(repr=False)

    def to_json(self) -> str:
        facts = {name: value for name, value in vars(self).items() if name != "model"}
        return json.dumps({"version": VERSION, **facts}, indent=1, default=asdict) + "\n"


def inspect(options: Reading) -> Inspection:
    with events.collected_warnings() as warnings:
        events.step("Reading the source")
        imported = load.read_with_refusals(options)
        graph = (model := imported.model).graph
        blocked = _blocked(model)
        if not blocked:
            apply_passes(model, passes.TIDYING)
        events.step("Trying the targets")
        targets = {
            name: blocked or _obstacle(backend, model)
            for name, backend in registry.backends().items()
            if side_files(model) or not backend.is_for_generation
        }
    return Inspection(
        source=load.describe_source(imported),
        inputs=[describe_port(value) for value in graph.inputs],
        outputs=[describe_port(value) for value in graph.outputs],
        layers=layer_table(model),
        tensors=[] if graph.outputs else [_tensor(value) for value in graph.initializers.values()],
        targets=targets,
        warnings=warnings,
        model=model,
    )


def _blocked(model: ir.Model) -> str | None:
    """What keeps every target from taking the model."""
    if not model.graph.outputs:
        return "the file holds weights and no graph; see `irconv transplant`"
    try:
        refusals.raise_remaining(model)
    except Error as error:
        return str(error)
    return None


def _obstacle(backend: registry.Backend, model: ir.Model) -> str | None:
    try:
        backend.check_model(model.clone())
    except Error as error:
        return str(error)
    return None


def layers_of(source: ir.Model) -> list[LayerRow]:
    """The rows of `inspect`, for a model as it was read."""
    model = source.clone()
    for apply in passes.TIDYING if len(model.graph) else ():
        apply(model)
    return layer_table(model)


def layer_table(model: ir.Model) -> list[LayerRow]:
    """One row for each layer of the source, in the order in which they finish."""
    layers: dict[str, list[ir.Node]] = {}
    for node in model.graph:
        layers[layer_name(node)] = [*layers.pop(layer_name(node), []), node]
    counted: set[ir.Value] = set()
    return [_layer(name, nodes, model, counted) for name, nodes in layers.items()]


def _layer(
    name: str, nodes: Sequence[ir.Node], model: ir.Model, counted: set[ir.Value]
) -> LayerRow:
    weights = {value for node in nodes for value in reads(node) if role(value) == Role.PARAMETER}
    parameters = sum(value.const_value.size for value in weights - counted if value.const_value)
    counted |= weights
    costs = [None if subgraphs(node) else multiply_adds(node, model) for node in nodes]
    return LayerRow(
        name=name,
        operators=list(dict.fromkeys(node.op_type for node in nodes)),
        shape=describe_shape(nodes[-1].outputs[0]),
        parameters=parameters,
        multiply_adds=None if None in costs else sum(filter(None, costs)),
    )


def _tensor(value: ir.Value) -> Tensor:
    assert value.const_value is not None
    array = value.const_value.numpy()
    name, dtype, shape = value.name or "", array.dtype.name, list(array.shape)
    if value.const_value.dtype == ir.DataType.STRING or array.dtype.kind == "c":
        return Tensor(name, dtype, shape, None, None, 0, 0)
    numbers = array.astype(np.promote_types(array.dtype, np.float32), copy=False)
    is_finite, nans = np.isfinite(numbers), int(np.isnan(numbers).sum())
    low = float(numbers.min(initial=math.inf, where=is_finite))
    high = float(numbers.max(initial=-math.inf, where=is_finite))
    release(array)
    infinities = array.size - int(is_finite.sum()) - nans
    if low > high:
        return Tensor(name, dtype, shape, None, None, nans, infinities)
    return Tensor(name, dtype, shape, low, high, nans, infinities)
