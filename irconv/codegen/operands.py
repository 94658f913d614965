"""What an operator's function is given, and what it may return besides plain expressions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from irconv.codegen.expr import Expr, Reference
from irconv.graph import read
from irconv.graph.dims import Dims, dims
from irconv.graph.metadata import Role, is_filler, role
from irconv.graph.training import is_frozen
from irconv.limits import MAX_UNROLLED

if TYPE_CHECKING:
    from irconv.codegen.writer import Writer

Result = Expr | Sequence[Expr | None]
Integer = int | Expr
"""A Python integer in the generated code."""


class Refusal(Exception):
    """The target has no exact call for this form of an operator. The message says why."""


class Tensor(Reference):
    """An operator's input: an expression, and what is known about it at conversion time.

    A stored tensor becomes a weight or a buffer of the model only if it is used as an expression.
    """

    def __init__(self, value: ir.Value, writer: Writer, axes: Sequence[int] | None = None) -> None:
        """`axes` tells where a channels-last image holds the axes of its channels-first form."""
        super().__init__()
        self.value, self._writer, self._axes = value, writer, axes

    @property
    def dims(self) -> Dims:
        """The sizes. Those of a channels-last operator's image come in channels-first order."""
        if (sizes := dims(self.value)) is None:
            raise Refusal("the rank of an input is unknown")
        return tuple(sizes[axis] for axis in self._axes) if self._axes else sizes

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def least_rank(self) -> int:
        """The rank, or 0 if it is unknown."""
        return len(dims(self.value) or ())

    @property
    def data_type(self) -> ir.DataType:
        if self.value.dtype is None:
            raise Refusal("the type of an input is unknown")
        return self.value.dtype

    @property
    def is_float(self) -> bool:
        return self.data_type.is_floating_point()

    @property
    def role(self) -> Role | None:
        """None for a tensor that is computed."""
        return role(self.value)

    @property
    def is_holdable(self) -> bool:
        """Whether it is stored, and a layer may take it for its own."""
        return self.role is not None and self.value not in self._writer.loose

    @property
    def is_frozen(self) -> bool:
        return is_frozen(self.value)

    def fixed_size(self, axis: int) -> int:
        if not isinstance(size := self.dims[axis], int):
            raise Refusal(f"the size of axis {axis} of an input is not fixed")
        return size

    def axis_size(self, axis: int) -> Integer:
        """The size of one of `dims`, as a number if it is fixed."""
        actual = self._axes[axis] if self._axes else axis
        return self._writer.integers.axis_size(self.value, actual)

    def constant(self) -> read.Array:
        if (array := read.array(self.value)) is None:
            raise Refusal("an input that must be constant is computed at run time")
        return array

    def constant_ints(self) -> list[int]:
        return [int(element) for element in self.constant().flat]

    def integers(self) -> list[Integer]:
        """The elements of an integer scalar or vector, constant or not."""
        if (known := self._writer.integers.of(self.value)) is not None:
            return known
        if (count := self.fixed_size(0) if self.rank else 1) > MAX_UNROLLED:
            raise Refusal(f"a list of sizes has over {MAX_UNROLLED:,} elements")
        return self._writer.to_integers(self, count)

    def number(self) -> Any:
        """A Python number for a one-element constant or a size; None for any other tensor."""
        if self.role == Role.CONSTANT and all(size == 1 for size in self.dims):
            element = self.constant().reshape(())[()]
            return element if isinstance(element, np.number | np.bool_) else float(element)
        known = self._writer.integers.of(self.value)
        return known[0] if known and len(known) == 1 else None


def without_filler(tensor: Tensor | None, number: float) -> Tensor | None:
    """None for the constant ones or zeros that stand for an input which is left off."""
    return None if tensor is None or is_filler(tensor.value, number) else tensor


class Layer(Reference):
    """A layer with weights, or with a mode: `Layer(nn.Linear(4, 2), weight=w, bias=b)(x)`.

    The back end names and declares it, and stores each weight under its keyword. A weight that
    must be rearranged for the layer is given as `Weight`.
    """

    def __init__(self, constructor: Expr, **weights: Tensor | Weight | None) -> None:
        super().__init__()
        self._constructor = constructor
        self._weights = {
            name: Weight(given.value) if isinstance(given, Tensor) else given
            for name, given in weights.items()
            if given is not None
        }


class Weight:
    """A stored tensor as a layer holds it."""

    def __init__(self, value: ir.Value, tensor: ir.TensorProtocol | None = None) -> None:
        """`tensor` is the rearranged form, best made with `graph.tensors.derived`."""
        assert value.const_value is not None, f"{value.name} is not stored"
        self.value = value
        self.tensor = value.const_value if tensor is None else tensor
        self.is_rearranged = tensor is not None
