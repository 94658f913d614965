"""The table of operators. Each is a function whose signature is the operator's schema.

It takes an `Ops` to build with, then the inputs as floats, then by keyword the options, in snake
case. An option that it lacks makes the operator unsupported, unless that has its default. It may
also ask for `dtype`, the type of its first result. Quantisation and the fused activation are added
around it.
"""

from __future__ import annotations

import functools
import inspect
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from flatbuffers import flexbuffers

from irconv.errors import InputError, UnsupportedError
from irconv.graph.expr import Expr

from .file import Operator

Function = Callable[..., Any]
Options = dict[str, Any]
_Function = TypeVar("_Function", bound=Function)

ACTIVATION = "fused_activation_function"
_INERT = {
    *("asymmetric_quantize_inputs", "pot_scale_int16", "quantized_bias_type"),  # integer kernels
    *("depth_multiplier", "values_count", "validate_indices"),  # the tensors tell these
    *("in_data_type", "out_data_type", "out_type", "output_type", "idx_out_type"),
    *("seed", "seed2"),
}
_MAX_CUSTOM_BYTES, _MAX_CUSTOM_KEYS = 1 << 16, 64


class Complex(NamedTuple):
    real: Expr
    imaginary: Expr


class Weight(NamedTuple):
    """An input that is learned, if it is stored. The function gets it with its axes in `order`."""

    name: str
    order: tuple[int, ...] | None = None
    is_certain: bool = True
    """If not, a scalar or a mask is a constant."""


def built_in(operator: Operator) -> Options:
    return {} if operator.options is None else _snake_case(vars(operator.options))


def flexible(operator: Operator) -> Options:
    """A FlexBuffer map of numbers and lists of integers. A key like `_x` is a converter's."""
    if not (data := _custom_bytes(operator)):
        return {}
    try:
        table = flexbuffers.GetRoot(data).AsMap
        keys = [table.Keys[n].AsKey for n in range(min(len(table), _MAX_CUSTOM_KEYS))]
        return {key: _plain(table.Values[n]) for n, key in enumerate(keys) if key[:1] != "_"}
    except (struct.error, ValueError, TypeError, LookupError, OverflowError):
        raise InputError("its options are damaged") from None


def _plain(item: Any) -> Any:
    if item.IsVector or item.IsTypedVector:
        vector = item.AsTypedVector if item.IsTypedVector else item.AsVector
        return [vector[n].AsInt for n in range(min(len(vector), _MAX_CUSTOM_BYTES))]
    return item.AsFloat if item.IsFloat else item.AsInt


def packed(*names: str) -> Callable[[Operator], Options]:
    """A C struct that begins with these integers."""

    def read(operator: Operator) -> Options:
        if len(data := _custom_bytes(operator)) < 4 * len(names):
            raise InputError("its options are damaged")
        return dict(zip(names, struct.unpack_from(f"<{len(names)}i", data), strict=True))

    return read


def _custom_bytes(operator: Operator) -> bytes:
    data = operator.table.customOptions
    if data is not None and len(data) > _MAX_CUSTOM_BYTES:
        raise InputError("its options are damaged")
    return b"" if data is None else bytes(data)


@dataclass(frozen=True)
class Translation:
    function: Function
    weights: Mapping[int, Weight] = field(default_factory=dict)
    options: Callable[[Operator], Options] = built_in
    moves: bool = False
    """Whether it only arranges its first input's elements, which may then be complex."""
    streams: bool = False
    """Whether it makes one step a call, so that its state must be an input and an output."""

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def keywords(self, operator: Operator) -> Options:
        """The options that the function takes, and the fused activation."""
        given, taken = self.options(operator), self.signature.parameters
        defaults = {} if operator.options is None else _snake_case(vars(type(operator.options)()))
        for name in sorted(given.keys() - taken.keys() - _INERT - {ACTIVATION}):
            if not isinstance(given[name], int | float | None) or given[name] != defaults.get(name):
                raise UnsupportedError(f"{operator.name} is not supported with its {name}")
        return {name: x for name, x in given.items() if name in taken or name == ACTIVATION}


def _snake_case(options: Options) -> Options:
    return {re.sub("(?=[A-Z])", "_", name).lower(): value for name, value in options.items()}


OPERATORS: dict[str, Translation] = {}
STRUCTURAL: dict[str, Function] = {}
"""Those that take the `Scope` and the `Operator`, and hand tensors on as they are."""


def operator(names: str, **traits: Any) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        OPERATORS.update(dict.fromkeys(names.split(), Translation(function, **traits)))
        return function

    return register


def structural(name: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        STRUCTURAL[name] = function
        return function

    return register


def fixed(x: Expr) -> list[int]:
    """The elements of an integer input that must not depend on the model's inputs."""
    sizes: Sequence[Any] = x.sizes()
    return list(sizes) if all(isinstance(n, int) for n in sizes) else x.ints()


def activated(x: Expr, activation: int) -> Expr:
    if not activation:
        return x
    if activation == 1:
        return x.op.Relu(x) if x.dtype.is_floating_point() else x.op.Max(x, 0)
    if activation not in (2, 3):
        raise UnsupportedError(f"the fused activation {activation} is not supported")
    return x.op.Clip(x, *((-1, 1) if activation == 2 else (0, 6)))
