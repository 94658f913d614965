"""The table of layers, each a function whose signature is the layer's config.

    @layer("LeakyReLU", masks=True)
    def leaky_relu(b: LayerBuilder, x: Value, *, negative_slope: float = 0.3) -> Value:
        return b.LeakyRelu(x, alpha=negative_slope)

The arguments of a call and the keys of the config are bound alike. One that the signature lacks
makes the layer unknown, unless it is listed as having no bearing on inference. So does a value
that is not of its annotated type. A function that serves several kinds may ask for `kind`; one that
takes `**config` must bind that in turn.
"""

from __future__ import annotations

import functools
import inspect
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from irconv.errors import UnsupportedError
from irconv.graph.build import unwrap
from irconv.graph.expr import ExprError

from .arguments import ArgumentTypeError, conform

Function = TypeVar("Function", bound=Callable[..., Any])

_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")
_COMMON = frozenset({"name", "trainable", "seed", "batch_input_shape", "autocast", "input_dtype"})
_OFF_UNLESS_SET = frozenset(
    {"training", "mask", "quantization_config", "sparse", "ragged"}
    | {"conjugate", "dim", "squeeze_dims", "output_type", "constants"}
)


class UnknownError(UnsupportedError):
    """The table lacks a layer, or this form of it. tf2onnx may have it."""


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    ignores: Collection[str]
    renames: Mapping[str, str]
    masks: bool
    precise: bool
    kind: str = ""

    def apply(self, builder: Any, args: Sequence[Any], keys: Mapping[str, Any]) -> Any:
        signature = _signature(self.function)
        keywords: dict[str, Any] = {}
        for key, value in keys.items():
            name = self.renames.get(key, key)
            if name != "kind" and {name, "config"} & signature.parameters.keys():
                keywords[name] = value
            elif key == "training" and _is_set(value) and key not in self.ignores:
                raise UnsupportedError("it is called with training=True")
            elif not self._is_inert(key, value):
                raise _unknown_option(key, value)
        keywords |= {"kind": self.kind} if "kind" in signature.parameters else {}
        try:
            bound = signature.bind(builder, *args, **keywords)
        except TypeError as error:
            raise UnknownError(f"irconv does not know this form of it: {error}") from None
        for name, value in list(bound.arguments.items())[1:]:
            try:
                if (hint := signature.parameters[name].annotation) is not signature.empty:
                    bound.arguments[name] = conform(value, hint)
            except ArgumentTypeError:
                raise _unknown_option(name, value) from None
        try:
            return unwrap(self.function(*bound.args, **bound.kwargs))
        except ExprError as error:
            raise UnknownError(str(error)) from None

    def _is_inert(self, key: str, value: Any) -> bool:
        if key in _OFF_UNLESS_SET and key not in self.ignores:
            return not _is_set(value)
        return key in _COMMON or key in self.ignores or key.endswith(_FOR_TRAINING)


@functools.cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function, eval_str=True)


def _is_set(value: Any) -> bool:
    parts = value if isinstance(value, list | tuple) else [value]
    return not all(part is None or (isinstance(part, int) and not part) for part in parts)


def _unknown_option(key: str, value: Any) -> UnknownError:
    return UnknownError(f"irconv does not know the option {key}={reprlib.repr(value)}")


TABLE: dict[str, Entry] = {}


def layer(
    kinds: str,
    *,
    ignores: str = "",
    renames: Mapping[str, str] | None = None,
    masks: bool = False,
    precise: bool = False,
) -> Callable[[Function], Function]:
    """Register a function for some kinds of layer. In a kind, `#` stands for 1, 2 and 3.

    `masks`: the input's mask holds for the output too.
    `precise`: under mixed precision, the layer computes in the type of its variables.
    """

    def register(function: Function) -> Function:
        for kind in {kind.replace("#", count) for kind in kinds.split() for count in "123"}:
            name = kind.rpartition(".")[2]
            TABLE[kind] = Entry(function, ignores.split(), renames or {}, masks, precise, name)
        return function

    return register


def op(kinds: str, *, ignores: str = "") -> Callable[[Function], Function]:
    """Likewise for the nodes that the functions of `keras.ops` leave in a model."""
    return layer(" ".join(f"ops.{kind}" for kind in kinds.split()), ignores=ignores)
