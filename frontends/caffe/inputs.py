"""A network's inputs: those that it declares, and those that stand in for its data layers."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from irconv.errors import InputError
from irconv.graph.dims import Dims

from .layers.sizes import BATCH
from .layers.sources import dummy_shapes, is_constant
from .message import Message
from .net import CaffeLayer, Net
from .registry import find_translator
from .weights import Weights

_READERS = ("data_param", "image_data_param", "window_data_param")
_LISTS = {"roipooling": "regions", "batchreindex": "picks"}
"""The layers whose second bottom has a length of its own, and that axis's name."""


@dataclass(frozen=True)
class Input:
    name: str
    shape: Dims | None
    data_layer: CaffeLayer | None = None
    is_given: bool = False
    """Whether the shape is the user's."""


def find_inputs(
    net: Net, layers: Sequence[CaffeLayer], weights: Weights, given: Mapping[str, Dims]
) -> tuple[list[Input], list[CaffeLayer]]:
    """The inputs, and the layers that are left to compute."""
    inputs = {port.name: port for port in _declared(net.message)}
    sources = [layer for layer in layers if _is_source(layer)]
    is_fed = bool(inputs or sources)
    for layer in layers:
        if layer.kind == "dummydata":
            is_named = not given.keys().isdisjoint(layer.tops)
            if is_named or not is_fed or not is_constant(layer.message.dummy_data_param):
                sources.append(layer)
    channels = _channels_read(net, layers, weights)

    @functools.cache
    def supplied(layer: CaffeLayer) -> dict[str, Input]:
        return {port.name: port for port in _supplied(layer, channels)}

    for layer in sources:
        inputs |= supplied(layer)
    replaced = set(sources)
    rest = [layer for layer in layers if layer not in replaced]

    # A net made for training alone has no data layer in this phase; a snapshot may have none.
    elsewhere = {top: layer for layer in net.layers if _is_source(layer) for top in layer.tops}
    defined = set(inputs)
    for layer in rest:
        for name in (name for name in layer.bottoms if name not in defined):
            if name in elsewhere:
                inputs[name] = supplied(elsewhere[name])[name]
            elif net.is_snapshot or name in given:
                inputs[name] = Input(name, None)
        defined.update(layer.tops)
    return [_with_shape(port, given.get(port.name)) for port in inputs.values()], rest


def free_batch(inputs: Sequence[Input], layers: Sequence[CaffeLayer]) -> list[Input]:
    """The inputs, with a dynamic batch axis on those that declare the same batch size."""
    shapes = {port.name: port.shape for port in inputs if port.shape and not port.is_given}
    lists = {name: _LISTS[x.kind] for x in layers if x.kind in _LISTS for name in x.bottoms[1:]}
    markers = [name for x in layers if x.kind in ("lstm", "rnn") for name in x.bottoms[1:2]]
    # Recurrent layers take [steps, batch, ...], and their state as [1, batch, ...].
    steps = next((shapes[name] for name in markers if len(shapes.get(name, ())) == 2), None)
    firsts = (shape[0] for name, shape in shapes.items() if name not in lists)
    size = steps[1] if steps else next(firsts, None)

    def freed(name: str, shape: Dims) -> Dims:
        if name in lists:
            return (lists[name], *shape[1:])
        if steps and shape[:2] in (steps, (1, size)) and (len(shape) > 2 or shape == steps):
            return (shape[0], BATCH, *shape[2:])
        return (BATCH, *shape[1:]) if shape[0] == size else shape

    return [
        replace(port, shape=freed(port.name, shapes[port.name])) if port.name in shapes else port
        for port in inputs
    ]


def unapplied_transform(layer: CaffeLayer) -> str | None:
    """What a data layer does to its numbers, in words."""
    messages = [getattr(layer.message, name) for name in ("transform_param", *_READERS)]
    steps = [
        f"{name} {value if isinstance(value, str) else _numbers(value)}"
        for message in messages
        for name in ("mean_file", "mean_value", "scale")
        if message.has(name) and (value := getattr(message, name)) != 1
    ]
    return ", ".join(steps) or None


def _numbers(value: float | list[float]) -> str:
    return ",".join(f"{number:g}" for number in (value if isinstance(value, list) else [value]))


def _is_source(layer: CaffeLayer) -> bool:
    return not layer.bottoms and find_translator(layer) is None


def _declared(net: Message) -> Iterator[Input]:
    names, flat = net.input, net.input_dim
    shapes = [shape.dim for shape in net.input_shape]
    if names and flat and not shapes and len(flat) % len(names) == 0:
        rank = len(flat) // len(names)
        shapes = [flat[start : start + rank] for start in range(0, len(flat), rank)]
    if (shapes or flat) and len(shapes) != len(names):
        raise InputError(f"its input_dim or input_shape entries do not fit {len(names)} inputs.")
    for index, name in enumerate(names):
        yield Input(name, _usable(shapes[index]) if shapes else None)


def _supplied(layer: CaffeLayer, channels: Mapping[str, int]) -> Iterator[Input]:
    count = len(layer.tops)
    shapes: Sequence[Sequence[int]]
    if layer.kind == "input":
        shapes = [shape.dim for shape in layer.message.input_param.shape]
        shapes = shapes * count if len(shapes) == 1 else shapes
        if shapes and len(shapes) != count:
            raise InputError(f"{layer.name} has {len(shapes)} shapes for {count} tops.")
    elif layer.kind == "dummydata":
        shapes = dummy_shapes(layer.message.dummy_data_param, count)
    else:
        shapes = [_image_shape(layer, channels.get(next(iter(layer.tops), ""), 0))]
    for index, name in enumerate(layer.tops):
        shape = _usable(shapes[index]) if index < len(shapes) else None
        yield Input(name, shape, None if layer.kind == "input" else layer)


def _channels_read(net: Net, layers: Sequence[CaffeLayer], weights: Weights) -> dict[str, int]:
    """How many channels a data layer's top has, as told by the first convolution that reads it."""
    tops = {name for x in net.layers if _is_source(x) and x.kind != "input" for name in x.tops}
    return {
        layer.bottoms[0]: shape[1] * layer.message.convolution_param.group
        for layer in reversed(layers)
        if layer.kind == "convolution" and layer.bottoms and layer.bottoms[0] in tops
        if len(shape := weights.first_shape(layer)) == 4
    }


def _image_shape(layer: CaffeLayer, channels: int) -> list[int]:
    """The shape of a data layer's first top, with 0 for what only its data set could tell."""
    message = layer.message
    if layer.kind == "memorydata":
        param = message.memory_data_param
        return [param.batch_size, param.channels, param.height, param.width]
    is_of_images = layer.kind == "imagedata"
    name = "image_data_param" if is_of_images else next(filter(message.has, _READERS), _READERS[0])
    reader = getattr(message, name)
    height = width = message.transform_param.crop_size or reader.crop_size
    if is_of_images:
        height, width = height or reader.new_height, width or reader.new_width
        return [reader.batch_size, 3 if reader.is_color else 1, height, width]
    return [reader.batch_size, channels, height, width]


def _usable(shape: Sequence[int]) -> Dims | None:
    """Exporters write a free batch size as 0 or -1."""
    if any(size <= 0 for size in shape[1:]):
        return None
    return tuple(max(size, 1) for size in shape)


def _with_shape(port: Input, shape: Dims | None) -> Input:
    if shape is None:
        return port
    if port.shape is not None and len(shape) != len(port.shape):
        raise InputError(
            f"{port.name} has {len(port.shape)} axes, {list(port.shape)}, "
            f"and --input-shape gives it {len(shape)}."
        )
    return replace(port, shape=shape, is_given=True)
