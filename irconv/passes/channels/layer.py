"""Conv, ConvTranspose, Gemm, MatMul and Linear, seen as one thing: weights between channels."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from irconv.graph import functions
from irconv.graph.build import Builder
from irconv.graph.dims import rank, static_dims
from irconv.graph.edit import set_operand
from irconv.graph.metadata import Role, layer_name, role
from irconv.graph.read import Array, attr, is_op, is_stored, operand, required
from irconv.graph.tensors import derived
from irconv.graph.training import freeze, is_frozen
from irconv.passes.channels.changes import Changes


@dataclass(frozen=True)
class MixingLayer:
    node: ir.Node
    input_axis: int
    """The axis of the first input that holds the channels."""
    output_axis: int
    is_input_first: bool
    """Whether the weight is (inputs, outputs, ...), rather than (outputs, inputs, ...)."""
    groups: int = 1

    @classmethod
    def of(cls, node: ir.Node) -> MixingLayer | None:
        """None for any other node. The weight may be computed; see `is_foldable`."""
        weight = operand(node, 1)
        if is_op(node, "Conv", "ConvTranspose"):
            return cls(node, 1, 1, node.op_type == "ConvTranspose", attr(node, "group", 1))
        if is_op(node, "Gemm"):
            return cls(node, 1 - attr(node, "transA", 0), 1, not attr(node, "transB", 0))
        is_dense = is_op(node, "MatMul") or functions.is_linear(node)
        if is_dense and weight and rank(weight) == 2 and (count := rank(required(node))):
            return cls(node, count - 1, count - 1, node.op_type == "MatMul")
        return None

    @property
    def weight(self) -> ir.Value:
        return required(self.node, 1)

    @property
    def bias(self) -> ir.Value | None:
        return operand(self.node, 2)

    @property
    def is_foldable(self) -> bool:
        is_float = self.weight.dtype is not None and self.weight.dtype.is_floating_point()
        return is_float and is_stored(self.weight) and (self.bias is None or is_stored(self.bias))

    @property
    def outputs(self) -> int:
        first, second = static_dims(self.weight)[:2]
        return second * self.groups if self.is_input_first else first

    def scale(
        self, changes: Changes, *, inputs: Array | None = None, outputs: Array | None = None
    ) -> None:
        """Multiply the weights of each input, or of each output, by a number. The bias stays."""
        vector = outputs if inputs is None else inputs
        assert vector is not None
        if (vector == 1).all():
            return
        is_leading = self.is_input_first == (inputs is not None)
        factors = vector.reshape((self.groups, -1, 1, 1) if is_leading else (self.groups, 1, -1, 1))
        groups = self.groups

        def scaled(weight: Array) -> Array:
            exact = np.promote_types(weight.dtype, np.float32)
            product: Array = _grouped(weight, groups) * factors.astype(exact)
            return product.reshape(weight.shape)

        key = factors.shape, factors.tobytes()
        changes.weight(self.node, 1, derived(scaled, self.weight), key)

    def response(self, inputs: Array) -> Callable[[Array], Array]:
        """Given the weight, what each output is when each channel is constant. Not transposed."""
        groups, gain = self.groups, attr(self.node, "alpha", 1.0)
        formula = "giok,gi->go" if self.is_input_first else "goik,gi->go"

        def respond(weight: Array) -> Array:
            sums: Array = np.einsum(formula, _grouped(weight, groups), inputs.reshape(groups, -1))
            return sums.ravel() * float(gain)

        return respond

    def shift(
        self, changes: Changes, factor: Array | float, term: Callable[[Array], Array], key: Hashable
    ) -> None:
        """Make the bias `factor * bias + term(weight)`, adding one if there is none."""
        node, shape = self.node, (self.outputs,)
        key = key, self.weight, self.is_input_first, self.groups, attr(node, "alpha")
        if self.bias is None:
            tensor = derived(term, self.weight, shape=shape)
            changes.then(lambda: self._add_bias(changes, tensor, key))
            return
        gain = attr(node, "beta", 1.0)
        tensor = derived(
            lambda bias, weight: bias.astype(np.float64) * gain * factor + term(weight),
            self.bias,
            self.weight,
            shape=np.broadcast_shapes(static_dims(self.bias), shape),
        )
        changes.weight(node, 2, tensor, (key, gain))
        changes.then(lambda: node.attributes.pop("beta", None))

    def _add_bias(self, changes: Changes, tensor: ir.TensorProtocol, key: Hashable) -> None:
        node, b = self.node, Builder(changes.model, self.node)
        if key not in changes.added:
            kind = role(self.weight) or Role.PARAMETER
            changes.added[key] = b.stored(f"{layer_name(node)}.bias", tensor, kind)
            freeze(changes.added[key], is_frozen(self.weight))
        bias = changes.added[key]
        if is_op(node, "MatMul"):
            # The node's own output stands for the sum from now on.
            product = b.MatMul(*node.inputs)
            node.op_type = "Add"
            node.replace_input_with(0, product)
            node.replace_input_with(1, bias)
            return
        if functions.is_linear(node):
            node.op_type = "LinearWithBias"
            functions.define_layer(changes.model, node.op_type)
        node.attributes.pop("beta", None)
        set_operand(node, 2, bias)


def _grouped(weight: Array, groups: int) -> Array:
    """With the axes: group, first axis within the group, second axis, kernel."""
    return weight.reshape(groups, weight.shape[0] // groups, weight.shape[1], -1)
