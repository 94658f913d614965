"""What a section's translation has to work with, and what it leaves behind."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from irconv.errors import Error
from irconv.graph import allowance
from irconv.graph.build import Builder
from irconv.graph.dims import dims, is_static
from irconv.graph.expr import Ops
from irconv.graph.heads import Head
from irconv.graph.read import Array
from irconv.limits import LimitError

from .cfg import Section
from .dialects import Dialect
from .weights import Weights

INPUT = "input"
LOSSES = ("contrastive", "cost")


class UnknownShapeError(Exception):
    """A layer reads one that could not be translated."""


@dataclass
class Network:
    """A network under construction. All sizes but the batch's are numbers until it is complete."""

    b: Builder
    dialect: Dialect
    weights: Weights
    input: ir.Value
    sections: Sequence[Section]
    has_free_size: bool
    """Whether the height or width is to be freed afterwards."""
    files: list[Path]
    layers: list[DarknetLayer] = field(default_factory=list)
    trees: dict[Path, list[int]] = field(default_factory=dict)
    """The word trees that were read."""


@dataclass(eq=False)
class DarknetLayer:
    network: Network
    index: int
    result: ir.Value = field(init=False)
    error: Error | None = None
    head: Head | None = None
    inputs: list[ir.Value] = field(default_factory=list)
    sized: list[ir.Value] = field(default_factory=list)
    """The values whose height and width are built into this layer's nodes."""
    stored: dict[str, ir.Value] = field(default_factory=dict)
    """Its weights, for a later layer to share."""
    weights_end: int = 0
    """The offset in the file at which its weights end; 0 if it has none."""
    has_sound_variances: bool | None = None
    is_counted: bool = True
    """Whether it is known how many weights it stores."""

    @property
    def b(self) -> Builder:
        return self.network.b

    @property
    def op(self) -> Ops:
        return Ops(self.network.b)

    @property
    def dialect(self) -> Dialect:
        return self.network.dialect

    @property
    def options(self) -> Section:
        return self.network.sections[self.index]

    @property
    def name(self) -> str:
        return self.options.name

    @property
    def kind(self) -> str:
        return self.options.kind

    def previous(self) -> ir.Value:
        """What the layer before this one gives: an image or a vector."""
        if self.index:
            return self._results([self.network.layers[self.index - 1]])[0]
        self.inputs.append(self.network.input)
        return self.network.input

    def image(self, x: ir.Value | None = None) -> ir.Value:
        """`x`, by default the previous result, as an image. To Darknet a vector is one pixel."""
        x = x or self.previous()
        return x if len(sizes(x)) == 3 else self.b.Reshape(x, [0, -1, 1, 1])

    def vector(self, x: ir.Value | None = None) -> ir.Value:
        x = x or self.previous()
        return x if len(sizes(x)) == 1 else self.b.Flatten(x)

    def earlier(self, key: str) -> list[DarknetLayer]:
        """The layers that an option lists, by index or, if negative, by distance."""
        layers = []
        for number in self.options.integers(key):
            index = number if number >= 0 else self.index + number
            if not 0 <= index < self.index:
                raise self.options.error(
                    f"{key} names layer {index}, which is no earlier one.", key
                )
            layers.append(self.network.layers[index])
        return layers

    def sources(self, key: str) -> list[ir.Value]:
        return self._results(self.earlier(key))

    def _results(self, layers: Sequence[DarknetLayer]) -> list[ir.Value]:
        results = [layer.result for layer in layers]
        self.inputs += results
        if any(result.shape is None for result in results):
            raise UnknownShapeError
        if losses := [layer.name for layer in layers if layer.kind in LOSSES]:
            raise self.options.error(f"It reads {losses[0]}, which has no output.")
        return results

    def take(self, *shape: int) -> Array:
        """This layer's next weights."""
        array = self.network.weights.take(*shape)
        if array is None:
            raise self.options.error(f"Weights of the shape {shape} are too many for Darknet.")
        self.weights_end = self.network.weights.offset
        return array

    def reserve(self, *shape: int) -> None:
        """Ask leave to compute a constant."""
        try:
            allowance.reserve(self.b.model, *shape)
        except LimitError as error:
            raise self.options.error(str(error)) from None

    def later_sections(self) -> Iterator[Section]:
        sections = self.network.sections
        return (sections[index] for index in range(self.index + 1, len(sections)))

    def fixed_sizes(self, x: ir.Value) -> tuple[int, ...]:
        """The sizes of `x`, for a layer that can then take no others."""
        self.sized.append(x)
        return sizes(x)


Translator = Callable[[DarknetLayer], ir.Value]


def sizes(x: ir.Value) -> tuple[int, ...]:
    """(C, H, W) of an image, or (C,) of a vector."""
    known = (dims(x) or ())[1:]
    assert is_static(known), f"{x.name} has the shape {x.shape}"
    return tuple(known)


def describe(x: ir.Value) -> str:
    return " x ".join(map(str, sizes(x)))
