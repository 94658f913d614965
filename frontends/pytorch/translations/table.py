"""Which function translates which operator, and what those functions share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir
import torch

from irconv.errors import UnsupportedError
from irconv.graph.build import Builder
from irconv.graph.dims import rank
from irconv.graph.expr import Ops, Size

from ..network import to_array, to_tensor

aten = torch.ops.aten

Operand = ir.Value | float
Sizes = Sequence[ir.Value | int] | ir.Value | int | None
Function = Callable[..., ir.Value | Sequence[ir.Value]]
_F = TypeVar("_F", bound=Function)


@dataclass(frozen=True)
class Translation:
    function: Function
    operators: tuple[Any, ...]
    script_only: bool
    """The newer exporter is right, and only TorchScript's is not."""
    when: Callable[..., object]
    """Given the arguments, whether the exporters are wrong for them."""
    results: int
    """How many of the operator's results it gives, from the first."""


TRANSLATIONS: dict[str, Translation] = {}


def translates(
    *operators: Any,
    script_only: bool = False,
    when: Callable[..., object] = lambda *_: True,
    results: int = 1,
) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        TRANSLATIONS[function.__name__] = Translation(
            function, operators, script_only, when, results
        )
        return function

    return register


def promoted(b: Builder, *operands: Operand, floating: bool = False) -> list[ir.Value]:
    """Values of the type that PyTorch computes in. With `floating`, integers become float32."""
    first, *others = map(_prototype, operands)
    dtype = torch.result_type(first, first)
    for other in others:
        dtype = torch.result_type(first, other)
        first = torch.empty(1, dtype=dtype)
    if floating and not dtype.is_floating_point:
        dtype = torch.float32
    to = ir.DataType.from_numpy(to_array(torch.empty(0, dtype=dtype)).dtype)
    return [cast(b, x, to) for x in operands]


def _prototype(x: Operand) -> Any:
    """Something of the same standing in type promotion."""
    if not isinstance(x, ir.Value):
        return x
    assert x.dtype is not None
    return to_tensor(np.zeros(() if rank(x) == 0 else 1, x.dtype.numpy()))


def cast(b: Builder, x: Operand, dtype: ir.DataType | None) -> ir.Value:
    if not isinstance(x, ir.Value):
        return b.constant(x, dtype)
    return x if x.dtype == dtype else b.Cast(x, to=dtype)


def is_float(x: ir.Value) -> bool:
    return x.dtype is not None and x.dtype.is_floating_point()


def known_rank(x: ir.Value) -> int:
    if (count := rank(x)) is None:
        raise UnsupportedError("the number of dimensions of its input is unknown")
    return count


def size(b: Builder, x: ir.Value, axis: int) -> ir.Value:
    return b.Gather(b.Shape(x), axis)


def output_sizes(op: Ops, sizes: Sizes) -> list[Size]:
    """A list of sizes may hold numbers and scalars, or be one vector."""
    items = sizes if isinstance(sizes, Sequence) else [] if sizes is None else [sizes]
    return [n for x in items for n in (op(x).sizes() if isinstance(x, ir.Value) else [x])]
