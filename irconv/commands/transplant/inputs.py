"""Make two graphs take the same inputs: in one layout, at one size, and no more than both have."""

from __future__ import annotations

import dataclasses
from contextlib import suppress

import onnx_ir as ir

from irconv.checking.ports import match_ports, sizes_fit
from irconv.commands import load
from irconv.commands.transplant.layers import Network
from irconv.commands.transplant.recipe import Recipe
from irconv.commands.transplant.source import Source
from irconv.errors import Error
from irconv.graph import metadata
from irconv.graph.build import Builder
from irconv.graph.dims import dims, set_dims
from irconv.graph.functions import to_first, to_last
from irconv.graph.images import image_orders
from irconv.options import Reading


def with_target_inputs(source: Source, target: Network, reading: Reading, recipe: Recipe) -> Source:
    """Two files often declare different sizes for a network that takes any.

    And a Hugging Face model can do without some of its inputs, such as the mask.
    """
    share_layout(source.graph.model, target.model)
    ports, shapes = source.graph.model.graph.inputs, {}
    pairs = match_ports(target.model.graph.inputs, ports)
    for target_input, source_input in pairs.items():
        own, wanted = dims(source_input) or (), dims(target_input) or ()
        if not sizes_fit(own, wanted) and len(own) == len(wanted):
            sizes = [b if isinstance(b, int) else a for a, b in zip(own, wanted, strict=True)]
            perm = metadata.perm(source_input) or range(len(own))
            shapes[source_input.name or ""] = tuple(
                sizes[perm.index(axis)] for axis in range(len(own))
            )
    unused = [port.name or "" for port in ports if port not in pairs.values()]
    changed = dataclasses.replace(
        reading,
        input_shapes=reading.input_shapes or shapes,
        unused_inputs=tuple(unused) if source.format == "huggingface" else (),
    )
    if changed.unused_inputs or changed.input_shapes != reading.input_shapes:
        with suppress(Error):  # the check will say that the inputs differ
            return Source(load.read(changed), recipe)
    return source


def share_layout(source: ir.Model, target: ir.Model) -> None:
    """A 1x1 convolution makes its input channels-first. Where a dense layer stands for it, too."""
    images = {*image_orders(source), *image_orders(target)}
    for ports in (
        (target.graph.inputs, source.graph.inputs),
        (target.graph.outputs, source.graph.outputs),
    ):
        for pair in match_ports(*ports).items():
            for model, port, image in (target, *pair), (source, *pair[::-1]):
                is_image = image in images or metadata.perm(image)
                if is_image and port not in images and _is_channels_last(port, image):
                    _make_channels_first(model, port)


def _is_channels_last(port: ir.Value, image: ir.Value) -> bool:
    own, other = dims(port) or (), dims(image) or ()
    if metadata.perm(port) or len(own) < 3 or len(own) != len(other) or own[-1] != other[1]:
        return False
    return own[1] != other[1] or metadata.perm(image) == to_first(len(own))


def _make_channels_first(model: ir.Model, port: ir.Value) -> None:
    graph, sizes = model.graph, dims(port) or ()
    perm = to_first(len(sizes))
    if port.is_graph_input():
        uses = list(port.uses())
        set_dims(port, [sizes[axis] for axis in perm])
        turned = Builder(model, graph[0]).Transpose(port, perm=to_last(len(sizes)))
        for node, index in uses:
            node.replace_input_with(index, turned)
    else:
        name, place, port.name = port.name, graph.outputs.index(port), f"{port.name}_permuted"
        graph.outputs[place] = port = Builder(model).Transpose(port, perm=perm)
        port.name = name
    metadata.set_perm(port, perm)
