"""Quantise a graph to int8, by QuantizeLinear and DequantizeLinear around float operators."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph import metadata
from irconv.graph.build import Builder
from irconv.graph.dims import dims
from irconv.graph.edit import remove_unused
from irconv.graph.expr import FLOAT
from irconv.graph.quantisation import FIXED, Quantisation
from irconv.graph.read import array, attr, is_op, is_stored, operand, required, sole_reader

from .groups import KEEPING_SCALE, Group, choose, find_groups, obstacle, weight_place
from .weights import Weights, elements_of, output_axis, scales

Range = tuple[float, float]

_MASKED, _HUGE = -1e4, 1e30
_LARGEST_SUM = 2**30


@dataclass(frozen=True)
class Plan:
    ranges: Mapping[str, Range] = field(default_factory=dict)
    """Of the computed tensors and the inputs."""
    kept: frozenset[str] = frozenset()
    """The layers that stay in floats."""
    ports: Mapping[str, ir.DataType] = field(default_factory=dict)
    """The inputs and outputs that become integers. With any, no other layer may stay in floats."""


def is_bounded(low: float, high: float) -> bool:
    """Not if some values are infinite, or far below the others, as an attention mask puts them."""
    is_masked = low <= _MASKED and high < -low / 100
    return low > -_HUGE and high < _HUGE and not is_masked


def quantise(model: ir.Model, plan: Plan) -> None:
    """Round what the chosen operators read and give. A back end then takes each as one kernel.

    Before: x -> Conv(W, b) -> Relu -> y
    After:  x -> Q -> DQ -> Conv(DQ(int8 W), DQ(int32 b)) -> Relu -> Q -> DQ -> y
    """
    _Quantiser(model, plan).run()
    remove_unused(model)


class _Quantiser:
    def __init__(self, model: ir.Model, plan: Plan) -> None:
        self._model, self._plan, self._weights = model, plan, Weights(model)
        self._rounded: dict[ir.Value, tuple[ir.Value, Quantisation]] = {}
        """For a tensor, what integer operators read in its place."""
        self._following = dict(itertools.zip_longest(nodes := list(model.graph), nodes[1:]))
        self._groups = {group.head: group for group in self._chosen()}

    def run(self) -> None:
        graph = self._model.graph
        for index, port in enumerate(graph.inputs):
            if dtype := self._plan.ports.get(port.name or ""):
                graph.inputs[index] = self._integer_input(port, dtype)
        for group in self._groups.values():
            self._quantise(group)
        for index, port in enumerate(graph.outputs):
            if dtype := self._plan.ports.get(port.name or ""):
                graph.outputs[index] = self._integer_output(port, dtype)

    def _chosen(self) -> list[Group]:
        plan, graph = self._plan, self._model.graph
        groups = [group for group in find_groups(self._model) if group.layer not in plan.kept]
        obstacles = {group: obstacle(group, self._is_bounded) for group in groups}
        if not plan.ports:
            return choose(groups, {group for group in groups if not obstacles[group]})
        ports = [x for x in (*graph.inputs, *graph.outputs) if x.name in plan.ports]
        if unbounded := [x.name or "" for x in ports if not self._is_bounded(x)]:
            raise UnsupportedError(f"{unbounded[0]} has no range that 8 bits hold. Drop --io-type.")
        if left := [(group.layer, why) for group, why in obstacles.items() if why]:
            headline = "With --io-type, only the layers that --keep-float names compute in floats."
            raise UnsupportedError.listing(headline, left)
        return groups

    def _range(self, value: ir.Value) -> Range:
        if (elements := array(value)) is not None:
            return float(elements.min(initial=0)), float(elements.max(initial=0))
        return self._plan.ranges.get(value.name or "", (-np.inf, np.inf))

    def _is_bounded(self, value: ir.Value) -> bool:
        return value.dtype == FLOAT and is_bounded(*self._range(value))

    def _own_quantisation(self, value: ir.Value) -> Quantisation:
        """A tensor that is only joined to others has their range, and is rounded just once."""
        while (reader := sole_reader(value)) in self._groups and is_op(reader, "Concat"):
            value = reader.outputs[0]
        return Quantisation.of_range(*self._range(value))

    def _quantise(self, group: Group) -> None:
        node, b = group.head, Builder(self._model, group.head)
        if is_op(node, "Div"):  # by a stored tensor, which no integer kernel does
            node.op_type = "Mul"
            node.replace_input_with(1, b.constant(1 / elements_of(required(node, 1))))
        given, place = [], weight_place(node)
        for index, value in group.data.items():
            if value not in self._rounded:
                self._rounded[value] = self._round(b, value, self._own_quantisation(value))
            node.replace_input_with(index, self._rounded[value][0])
            given.append(self._rounded[value][1])
        if place == 0:
            given.append(self._weights.symmetric(required(node), None))
            node.replace_input_with(0, self._weights.quantised(b, required(node), given[0]))
        for value in group.results:
            own = given[0] if node.op_type in KEEPING_SCALE else FIXED.get(node.op_type)
            own = own or self._own_quantisation(value)
            if place == 1:
                self._quantise_layer(b, group, given[0], own)
            self._round_result(value, own)

    def _quantise_layer(
        self, b: Builder, group: Group, source: Quantisation, result: Quantisation
    ) -> None:
        """No scale is so small that the bias would overflow, or a kernel lose the sums."""
        node, weight = group.head, required(group.head, 1)
        bias = operand(node, 2) or next(
            (x for add in group.nodes if is_op(add, "Add") for x in add.inputs if is_stored(x)),
            None,
        )
        axis, largest = output_axis(node), result.scale
        is_vector = (
            bias is not None
            and is_stored(bias)
            and axis is not None
            and (dims(bias) in (sizes := (dims(weight) or ())[axis:][:1], (1, *sizes)))
        )
        if bias and is_vector:
            largest = np.maximum(largest, np.abs(elements_of(bias)).reshape(-1))
        own = self._weights.symmetric(weight, axis, largest / source.scale / _LARGEST_SUM)
        node.replace_input_with(1, self._weights.quantised(b, weight, own))
        is_plain = attr(node, "alpha", 1) == attr(node, "beta", 1) == 1
        if bias and is_vector and is_plain and bias is operand(node, 2):
            scale = np.asarray(source.scale * own.scale)
            of_sums = Quantisation(
                scale, np.zeros(scale.shape, np.int32), 0 if scale.ndim else None
            )
            vector = b.constant(elements_of(bias).reshape(-1), name="bias")
            node.replace_input_with(2, self._weights.quantised(b, vector, of_sums))

    def _round(
        self, b: Builder, value: ir.Value, quantisation: Quantisation
    ) -> tuple[ir.Value, Quantisation]:
        if is_stored(value):
            return self._weights.quantised(b, value, quantisation), quantisation
        factors = scales(b, quantisation)
        levels = b.QuantizeLinear(value, *factors)
        levels.name = f"{value.name}_quantized"
        return b.DequantizeLinear(levels, *factors), quantisation

    def _round_result(self, value: ir.Value, quantisation: Quantisation) -> None:
        """All readers get the rounded tensor, which takes over the name."""
        maker, readers = value.producer(), value.uses()
        assert maker is not None
        b = Builder(self._model, self._following[maker])
        with b.layer(metadata.layer_name(maker)):
            rounded, _ = self._round(b, value, quantisation)
        self._rounded[rounded] = rounded, quantisation
        for reader, index in readers:
            reader.replace_input_with(index, rounded)
        outputs = self._model.graph.outputs
        for index in [index for index, port in enumerate(outputs) if port is value]:
            outputs[index] = rounded
        _hand_over(value, rounded, "real")

    def _integer_input(self, port: ir.Value, dtype: ir.DataType) -> ir.Value:
        b, own = Builder(self._model, self._model.graph[0]), self._own_quantisation(port)
        levels = ir.Value(type=ir.TensorType(dtype))
        _hand_over(port, levels, "real")
        real = b.DequantizeLinear(levels, *scales(b, own.as_type(dtype)))
        port.replace_all_uses_with(real, replace_graph_outputs=True)
        self._rounded[real] = real, own
        return levels

    def _integer_output(self, port: ir.Value, dtype: ir.DataType) -> ir.Value:
        own = self._rounded[port][1] if port in self._rounded else self._own_quantisation(port)
        b = Builder(self._model)
        levels = b.QuantizeLinear(port, *scales(b, own.as_type(dtype)))
        _hand_over(port, levels, "dequantized")
        return levels


def _hand_over(old: ir.Value, new: ir.Value, suffix: str) -> None:
    new.name, new.shape, old.name = old.name, old.shape, f"{old.name}_{suffix}"
    new.metadata_props.update(old.metadata_props)
