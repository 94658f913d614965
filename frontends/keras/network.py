"""A Keras model as plain data, the same whether it came from a file or from memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

Version = tuple[int, int]


@dataclass(eq=False)
class Variable:
    name: str
    tensor: ir.TensorProtocol
    owner: tuple[str, ...]
    """The path of its layer."""
    index: int
    """Its place in that layer's `weights`."""
    is_trainable: bool | None = None
    """None where its layer's flag tells, as in a file and in Keras 2."""


@dataclass(eq=False)
class LayerSpec:
    """A layer, a nested model or a `keras.ops` node. One that is called twice is one of these."""

    kind: str
    """`Conv2D`, `ops.Add`, `tf.math.add`; for a class that Keras does not ship, `module.Class`."""
    path: tuple[str, ...]
    """Its name, after those of the models and wrappers around it."""
    config: dict[str, Any] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)
    inner: Network | Sequence[LayerSpec] | None = None
    """A Functional model's graph, a Sequential model's layers, or what TimeDistributed wraps."""
    live: Any = None

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def is_plain_model(self) -> bool:
        """Whether it computes just what `inner` says. A subclass may have a `call` of its own."""
        return self.kind in ("Functional", "Sequential", "Pipeline") and self.inner is not None

    @property
    def children(self) -> Sequence[LayerSpec]:
        return self.inner.layers if isinstance(self.inner, Network) else self.inner or ()

    def walk(self) -> Iterator[LayerSpec]:
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(eq=False)
class Call:
    """One use of a layer. Its arguments are nested lists and dicts of `Result`s and constants."""

    layer: LayerSpec
    args: Sequence[Any] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)

    def reads(self) -> list[Call]:
        return [x.call for x in flatten([self.args, self.kwargs]) if isinstance(x, Result)]


@dataclass(frozen=True)
class Result:
    call: Call
    index: int = 0


@dataclass(eq=False)
class Network:
    layers: Sequence[LayerSpec]
    inputs: Any
    outputs: Any

    def calls(self) -> list[Call]:
        """The calls that the outputs need, in the order in which Keras makes them.

        That order shows, since attention takes the mask off the tensors that it reads.
        """
        needed = self._needed()
        depths, layer_depths = dict[Call, int](), dict[LayerSpec, int]()
        for call in reversed(needed):
            depth = max(depths.get(call, 0), layer_depths.get(call.layer, 0))
            depths[call] = layer_depths[call.layer] = depth
            for read in call.reads():
                depths[read] = max(depth + 1, depths.get(read, 0))
        return sorted(filter(needed.__contains__, depths), key=lambda call: -depths[call])

    def _needed(self) -> dict[Call, None]:
        """Each after those that it reads."""
        done: dict[Call, None] = {}
        seen = {result.call for result in flatten(self.inputs)}
        pending = [(result.call, False) for result in reversed(flatten(self.outputs))]
        while pending:
            call, is_ready = pending.pop()
            if is_ready:
                done[call] = None
            elif call not in seen:
                seen.add(call)
                pending += [(call, True), *((read, False) for read in reversed(call.reads()))]
        return done


@dataclass(frozen=True)
class Port:
    name: str
    shape: Sequence[int | str | None] | None
    dtype: str = "float32"
    is_keyed: bool = False
    """Whether a subclassed model takes it in a dict, under this name."""


@dataclass
class Description:
    model: LayerSpec
    inputs: Sequence[Port]
    version: str
    """Of the Keras that made it. A bare 2 or 3 is all that some files tell."""

    @property
    def release(self) -> Version:
        return release_of(self.version)


def release_of(version: str) -> Version:
    """Up to TensorFlow 2.3, tf.keras called itself 2.2.4-tf or 2.3.0-tf; it behaves as 2.4."""
    major, minor, *_ = [
        int(part[:9]) if part.isdecimal() else 0 for part in f"{version}.".split(".")
    ]
    return (2, 4) if version.endswith("-tf") else (major, minor)


def flatten(nest: Any) -> list[Any]:
    """The leaves, in Keras's order: a dict's by its sorted keys."""
    if isinstance(nest, slice):
        nest = [nest.start, nest.stop, nest.step]
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    if isinstance(nest, list | tuple):
        return [leaf for item in nest for leaf in flatten(item)]
    return [nest]


def map_nest(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, slice):
        return slice(*map_nest(function, [nest.start, nest.stop, nest.step]))
    if isinstance(nest, dict):
        return {key: map_nest(function, nest[key]) for key in sorted(nest)}
    if isinstance(nest, list | tuple):
        items = [map_nest(function, item) for item in nest]
        return items if isinstance(nest, list) else tuple(items)
    return function(nest)


def pack(model: LayerSpec, ports: Sequence[Port], inputs: Sequence[Any]) -> Any:
    """The inputs, nested as the model takes them."""
    remaining = iter(inputs)
    if isinstance(model.inner, Network):
        return map_nest(lambda _: next(remaining), model.inner.inputs)
    if any(port.is_keyed for port in ports):
        return {port.name: next(remaining) for port in ports}
    return inputs[0] if len(inputs) == 1 else list(inputs)
