"""Which weights a built-in layer can hold, and their arrangement in it.

A layer owns its variables. So it takes a learned weight only if every other reader is the same
layer again. Otherwise the weight stays a variable by itself, and the operator uses `keras.ops`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from irconv.codegen.arguments import is_mixed_precision
from irconv.codegen.operands import Tensor, Weight, without_filler
from irconv.codegen.writer import Writer
from irconv.graph.dims import rank
from irconv.graph.metadata import Role
from irconv.graph.read import is_stored, producer, required, sole_reader
from irconv.graph.tensors import derived


def uncast(weight: Tensor, writer: Writer) -> Tensor:
    """The float32 weight that is narrowed for one layer, which a mixed policy does by itself."""
    cast = producer(weight.value, "Cast")
    if cast is None or not sole_reader(weight.value) or not sole_reader(required(cast)):
        return weight
    stored = writer.operand(required(cast))
    is_mixed = stored.role and is_mixed_precision(weight.data_type, stored.data_type)
    return stored if is_mixed else weight


def can_hold(node: ir.Node, weight: Tensor) -> bool:
    """No constant, which `model.trainable = True` would then train."""
    if weight.role != Role.PARAMETER:
        return False
    uses = weight.value.uses()
    if len(uses) == 1:  # by this node, or by the Cast that `uncast` saw through
        return not weight.value.is_graph_output()
    in_one_place = len({index for _, index in uses}) == 1 and not weight.value.is_graph_output()
    return in_one_place and all(_is_same_layer(node, reader) for reader, _ in uses)


def is_shared(*weights: Tensor | Weight) -> bool:
    return any(len(weight.value.uses()) > 1 for weight in weights)


def split_bias(
    node: ir.Node, kernel: Tensor, bias: Tensor | None, writer: Writer
) -> tuple[Tensor | None, Tensor | None]:
    """The bias that the kernel's layer holds, and the one that is added after it."""
    if (bias := without_filler(bias, 0)) is None:
        return None, None
    own = uncast(bias, writer)
    is_alike = (own.is_frozen, own.data_type) == (kernel.is_frozen, kernel.data_type)
    fits = is_alike and can_hold(node, own) and can_hold(node, kernel)
    return (own, None) if fits and bias.rank == 1 else (None, bias)


def transposed(weight: Tensor, perm: Sequence[int], shape: Sequence[int] | None = None) -> Weight:
    shape = [weight.fixed_size(axis) for axis in perm] if shape is None else shape
    tensor = derived(lambda w: np.transpose(w, perm).reshape(shape), weight.value, shape=shape)
    return Weight(weight.value, tensor)


def reshaped(weight: Tensor, shape: Sequence[int]) -> Weight:
    return transposed(weight, range(weight.rank), shape)


def _is_same_layer(a: ir.Node, b: ir.Node) -> bool:
    def form(node: ir.Node) -> object:
        attributes = {name: str(given.value) for name, given in node.attributes.items()}
        stored = [value if is_stored(value) else value is None for value in node.inputs]
        return node.op_type, attributes, stored, rank(required(node))

    return a is b or form(a) == form(b)
