"""Give weights that have no graph their nodes, so that the ordinary passes can work on them.

Each layer becomes `input -> Conv or Gemm [-> BatchNormalization] -> output`, beside the others.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from irconv.commands.transplant import words
from irconv.commands.transplant.entries import Entry
from irconv.commands.transplant.layers import Network, WeightLayer
from irconv.errors import InputError
from irconv.graph.build import Builder, new_model
from irconv.graph.dims import static_dims
from irconv.graph.metadata import Role
from irconv.graph.moves import moved
from irconv.weight_formats import Convention


class Sketch:
    def __init__(self, convention: Convention) -> None:
        self._convention = convention
        self._b = Builder(new_model("sketch", "weights alone"))
        self.network = Network(
            self._b.model, [], has_graph=False, is_channels_last=convention.filters == "hwio"
        )

    def add(self, entry: Entry, epsilon: float | None = None) -> WeightLayer:
        b = self._b
        with b.layer(entry.name):
            values = {role: b.parameter(role, tensor) for role, tensor in entry.tensors.items()}
            main = self._major(entry, values) if entry.rank > 1 else None
            x = main.result if main else self._input(None)
            norm = self._norm(entry, x, values, epsilon)
        if (layer := main or norm) is None:
            raise InputError(f"{entry.name} has only {', '.join(values)}, which make no layer.")
        layer.norm = norm if main else None
        b.graph.outputs.append(layer.result)
        self.network.layers.append(layer)
        return layer

    def _input(self, shape: Sequence[int | str] | None) -> ir.Value:
        return self._b.input(f"input_{len(self._b.graph.inputs)}", shape)

    def _node(self, op_type: str, *operands: ir.Value | None, **attributes: float) -> ir.Node:
        """With no inference: until a graph tells the operator, the shapes need not agree."""
        node = ir.node(op_type, list(operands), attributes)
        node.outputs[0].type = ir.TensorType(ir.DataType.FLOAT)
        self._b.graph.append(node)
        return node

    def _major(self, entry: Entry, values: Mapping[str, ir.Value]) -> WeightLayer:
        weight, bias = self._arranged(values["weight"], entry.word), values.get("bias")
        first, second, *window = static_dims(weight)
        op_type, attributes = ("Conv", {}) if window else ("Gemm", {"transB": 1})
        outputs = next((t.size for role, t in entry.tensors.items() if role != "weight"), first)
        if window and outputs != first and second and outputs % second == 0:
            op_type, attributes, second = "ConvTranspose", {"group": outputs // second}, first
        x = self._input(["batch", second, *(f"size_{axis}" for axis in range(len(window)))])
        node = self._node(op_type, x, weight, *filter(None, [bias]), **attributes)
        return WeightLayer(entry.name, [node], is_sketch=True)

    def _arranged(self, weight: ir.Value, word: str) -> ir.Value:
        """With outputs first, then inputs, then the window."""
        b, (*window, inputs, outputs) = self._b, static_dims(weight)
        if not window:
            is_turned = self._convention.dense == "io" and word not in words.TABLES
            return self._folded(b.Transpose(weight, perm=[1, 0])) if is_turned else weight
        if self._convention.filters == "oihw":
            return weight
        if word in words.DEPTHWISE:
            weight = self._folded(b.Reshape(weight, [*window, 1, inputs * outputs]))
        count = len(window)
        return self._folded(b.Transpose(weight, perm=[count + 1, count, *range(count)]))

    def _folded(self, value: ir.Value) -> ir.Value:
        node = value.producer()
        assert node is not None
        [tensor] = moved(node) or []
        self._b.graph.remove(node, safe=True)
        return self._b.parameter("arranged", tensor)

    def _norm(
        self, entry: Entry, x: ir.Value, values: Mapping[str, ir.Value], epsilon: float | None
    ) -> WeightLayer | None:
        given = {role: values[role] for role in words.NORM_ROLES if role in values}
        if not given:
            return None
        shape = static_dims(next(iter(given.values())))
        sizes = {entry.tensors[role].size for role in given}
        if len(sizes) > 1:
            raise InputError(f"The {', '.join(given)} of {entry.name} differ in size.")
        if "variance" not in given:
            epsilon = 0.0
        neutral = {"scale": 1, "shift": 0, "mean": 0, "variance": 1}
        operands = [
            given.get(role) or self._b.stored(role, np.full(shape, fill, "f"), Role.CONSTANT)
            for role, fill in neutral.items()
        ]
        assumed = self._convention.epsilon if epsilon is None else epsilon
        node = self._node("BatchNormalization", x, *operands, epsilon=float(assumed or 0))
        return WeightLayer(entry.name, [node], epsilon=epsilon, is_sketch=True)
