"""The words that generated Keras code is made of, and the table of operators."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from irconv.codegen.expr import Bracketed, Expr, Name, Reference
from irconv.codegen.module import Helpers
from irconv.codegen.operands import Integer, Layer, Result, Tensor, Weight
from irconv.codegen.operators import Operators

op = Operators[Result]()

MAX_SIZE = 2**31 - 1

keras = Name("keras", "import keras")
layers = Name("layers", "from keras import layers")
ops = Name("ops", "from keras import ops")

helpers = Helpers(Path(__file__).parent / "helpers" / "tensors.py")
run_time = Helpers(Path(__file__).parent / "helpers" / "run_time.py")


class NotFunctional(Reference):
    """Marks an expression that a Functional model cannot hold, such as a size read at run time."""

    def __init__(self, expr: Expr) -> None:
        super().__init__()
        self._target = expr


class DataDependent(NotFunctional):
    """Marks one where the elements of a tensor decide a shape, which XLA cannot compile."""


class Seed(Reference):
    """The model's source of random numbers."""


class KerasLayer(Layer):
    """`KerasLayer("Dense", 10, weights=[kernel, bias])(x)`, with the weights in Keras's order.

    `features` is the size that the weights ask of the input's last axis. The writer adds the
    layer's name and dtype.
    """

    def __init__(
        self,
        kind: str,
        *args: Any,
        weights: Sequence[Tensor | Weight | None] = (),
        features: int | None = None,
        **options: Any,
    ) -> None:
        self._kind, self._features = kind, features
        numbered = {str(index): weight for index, weight in enumerate(weights)}
        owner = run_time if kind in run_time.names() else layers
        super().__init__(getattr(owner, kind)(*args, **options), **numbered)


def with_options(call: Expr, **options: Any) -> Expr:
    """A call with further keyword arguments."""
    more = keras(**options)
    assert isinstance(call, Bracketed) and isinstance(more, Bracketed)
    return Bracketed(call._head, "()", [*call._items, *more._items])


def type_name(dtype: ir.DataType) -> str:
    return str(dtype.numpy().name)


def layer_dtype(dtype: ir.DataType | None) -> str | None:
    """The `dtype` argument for tensors of this type; None for Keras's default."""
    return None if dtype is None or dtype == ir.DataType.FLOAT else type_name(dtype)


def cast(x: Expr, old: ir.DataType, new: ir.DataType) -> Expr:
    return x if old == new else ops.cast(x, type_name(new))


def at_least_float32(dtype: ir.DataType) -> ir.DataType:
    return dtype if dtype.bitwidth >= 32 else ir.DataType.FLOAT


def clamped(bound: Integer) -> Integer:
    """The bounds that stand for "all" would overflow the int32 that Keras counts in."""
    return max(-MAX_SIZE, min(bound, MAX_SIZE)) if isinstance(bound, int) else bound


def one_or_all(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def last_as_negative(axis: int, rank: int) -> int:
    """A rank of 0 stands for an unknown one."""
    if not rank:
        return axis
    return -1 if axis % rank == rank - 1 else axis % rank


def sliced(x: Expr, rank: int, where: dict[int, Any]) -> Expr:
    """Index some axes. A symbolic tensor takes a slice only as part of a tuple."""
    whole = slice(None)
    index = [where.get(axis, whole) for axis in range(rank)]
    if not (used := [axis for axis, item in enumerate(index) if item != whole]):
        return x
    if used[0] > 1 and used[0] > rank - 1 - used[-1]:
        return x[(..., *index[used[0] :])]
    return x[(*index[: used[-1] + 1], *[...] * (used[-1] == 0))]
