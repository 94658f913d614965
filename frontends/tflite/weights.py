"""Stored tensors in the IR, named after their layers. Quantised ones stay integers."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable, Sequence

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError, UnsupportedError
from irconv.files.mapped import release
from irconv.graph.expr import FLOAT, INT64, Expr, Ops
from irconv.graph.metadata import Role
from irconv.graph.quantisation import Quantisation
from irconv.graph.read import Array
from irconv.graph.tensors import lazy
from irconv.limits import check_expansion

from .table import Weight
from .tensors import Tensor

_MASKED = -1e4  # what an attention mask adds is at least this low


@dataclasses.dataclass(frozen=True)
class Stored:
    tensor: Tensor
    is_widened: bool = False
    """Whether it has been through DEQUANTIZE, which makes float32 of short floats too."""

    @property
    def is_matrix(self) -> bool:
        return sum(size > 1 for size in self.tensor.shape) > 1


class Weights:
    """The converter merges equal tensors, such as biases of zero, which does not tie them.

    So only a matrix is shared among its layers, and a vector among those that share a matrix.
    """

    def __init__(self, op: Ops, file_bytes: int) -> None:
        self._op, self._file_bytes, self._bytes = op, file_bytes, 0
        self._made: dict[Hashable, list[ir.Value]] = {}

    def real(self, stored: Stored, slot: Weight | None, siblings: Sequence[Stored]) -> Expr:
        """As the numbers that it stands for."""
        op, tensor, order = self._op, stored.tensor, slot and slot.order
        if order and len(order) != len(tensor.shape):
            raise InputError(f"{tensor.name} has {len(tensor.shape)} axes, and not {len(order)}")
        if tensor.dtype == ir.DataType.COMPLEX64:
            raise UnsupportedError("complex constants are not supported")
        if not tensor.quantisation and not tensor.dtype.is_floating_point():
            return self.levels(stored)
        matrices = (each.tensor for each in siblings if each.is_matrix)
        owner = None if stored.is_matrix else next(matrices, op.builder.current_layer)
        if (key := (stored, order, owner)) not in self._made:
            self._made[key] = self._store(stored, slot)
        first, *scales = map(op, self._made[key])
        if not (quantisation := tensor.quantisation):
            return first
        if tensor.dtype == INT64:  # the bias for 16-bit activations, which DequantizeLinear lacks
            return first.cast(FLOAT) * scales[0]
        axis = quantisation.axis
        axis = order.index(axis) if order and axis is not None else axis
        return op.DequantizeLinear(first, *scales, axis=axis, block_size=quantisation.block or None)

    def levels(self, stored: Stored) -> Expr:
        """As a constant of the type that the file gives it."""
        if stored.is_widened:
            return self.real(stored, None, ())
        self._count(stored.tensor)
        return Expr(self._op, stored.tensor.elements())

    def _store(self, stored: Stored, slot: Weight | None) -> list[ir.Value]:
        b, tensor, order = self._op.builder, stored.tensor, slot and slot.order
        quantisation, name = tensor.quantisation, slot.name if slot else "const"
        self._count(tensor)

        def arranged() -> Array:
            return tensor.elements().transpose(order) if order else tensor.elements()

        elements = arranged()  # now, so that a damaged tensor is reported
        dtype = FLOAT if stored.is_widened and not quantisation else tensor.dtype
        is_mapped = dtype == tensor.dtype and np.may_share_memory(elements, tensor.data)
        data = ir.Tensor(elements, dtype) if is_mapped else lazy(arranged, elements.shape, dtype)
        if not quantisation:
            is_learned = slot is not None and (slot.is_certain or _may_be_learned(elements))
            release(elements)
            role = Role.PARAMETER if is_learned else Role.CONSTANT
            return [b.stored(f"{b.current_layer}.{name}", data, role)]
        levels = b.stored(f"{b.current_layer}.{name}_quantized", data, Role.CONSTANT)
        scale = b.constant(quantisation.scale, name=f"{name}_scale")
        if tensor.dtype.bitwidth > 16:
            if quantisation.zero.any():
                raise InputError(f"the bias {tensor.name} has a zero point")
            return [levels, scale]
        return [levels, scale, b.constant(quantisation.zero.copy(), name=f"{name}_zero_point")]

    def _count(self, tensor: Tensor) -> None:
        self._bytes += math.prod(tensor.shape) * tensor.dtype.numpy().itemsize
        check_expansion(self._bytes, self._file_bytes)


def _may_be_learned(elements: Array) -> bool:
    return elements.size > 1 and bool(elements.min() > _MASKED)


def scales_of(op: Ops, quantisation: Quantisation) -> list[Expr]:
    """The last inputs of the QuantizeLinear and DequantizeLinear of a computed tensor."""
    if quantisation.scale.ndim or quantisation.zero.itemsize > 2:
        raise UnsupportedError("a computed tensor has several scales, or over 16 bits")
    parts = {"scale": quantisation.scale, "zero_point": quantisation.zero}
    return [op(op.builder.constant(x, name=name)) for name, x in parts.items()]
