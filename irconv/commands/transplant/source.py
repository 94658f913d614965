"""The source as a `Network`: from its graph, or from its tensors and the recipe."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import onnx_ir as ir

from irconv import events, registry
from irconv.commands import load
from irconv.commands.transplant import entries
from irconv.commands.transplant.entries import Entry
from irconv.commands.transplant.layers import Network, network_of
from irconv.commands.transplant.parts.stated import cut_joints, reorder
from irconv.commands.transplant.placement import mark_initializers
from irconv.commands.transplant.recipe import Recipe
from irconv.commands.transplant.sketch import Sketch
from irconv.errors import Error, InputError, NoShapesError
from irconv.files.diagnose import is_hdf5
from irconv.graph import weights_alone
from irconv.graph.dims import dims, is_anonymous
from irconv.graph.metadata import EPSILON
from irconv.graph.tensors import lazy
from irconv.options import Reading
from irconv.registry import Imported
from irconv.weight_formats import Convention, weight_formats
from irconv.wording import some_of

T = TypeVar("T")
_ARRANGEMENTS = (("oihw", "oi"), ("oihw", "io"), ("hwio", "io"))


def read_alone(options: Reading) -> Imported | None:
    """A file's tensors under its own names, though it may hold a graph too."""
    frontend = registry.find_frontend(options)
    if imported := frontend.read_weights(options):
        imported.details = {"format": frontend.name, **imported.details}
    return imported


def with_inputs_of(model: ir.Model, options: Reading) -> Reading:
    """The options, with the other side's inputs for a model that does not record its own."""
    shapes, types = {}, {}
    for port in model.graph.inputs:
        name = port.name or ""
        shapes[name] = tuple(
            size if isinstance(size, int) else _axis_name(size, axis)
            for axis, size in enumerate(dims(port) or ())
        )
        if port.dtype and not port.dtype.is_floating_point():
            types[name] = port.dtype.numpy().name.replace("int32", "int64")
    return dataclasses.replace(
        options, input_shapes=shapes, input_types=types, are_shapes_borrowed=True
    )


def in_either_layout(other: Network, options: Reading, read: Callable[[Reading], T]) -> T:
    """Read a model with the other side's inputs: images channels-first, else as they are there.

    A sequence that only 1x1 convolutions read need be no image in this model.
    """
    first, second = (
        with_inputs_of(x, options) for x in (other.model, other.as_read or other.model)
    )
    if not any(math.prod(layer.shape[2:]) > 1 for layer in other.layers if layer.kind == "Conv"):
        first, second = second, first
    try:
        return read(first)
    except InputError:
        if first.input_shapes == second.input_shapes:
            raise
    return read(second)


def _axis_name(size: str, axis: int) -> str:
    return "batch" if not axis else f"axis_{axis}" if is_anonymous(size) else size


def read_source(options: Reading, recipe: Recipe, target: Network | None) -> Source:
    """With its graph if there is one that can be read, else as weights alone."""
    if recipe.weights_alone and (alone := read_alone(options)):
        return Source(alone, recipe)
    try:
        return Source(load.read(options), recipe)
    except NoShapesError:
        if target is None or options.input_shapes:
            raise
        return Source(in_either_layout(target, options, load.read), recipe)
    except Error as error:
        if options.weights or options.inputs or options.outputs:
            raise
        if not (alone := read_alone(options)):
            if options.input_shapes and (alone := _without_shapes(options)):
                return Source(alone, recipe)
            raise
        reason = str(error).splitlines()[:2]
        events.warn(f"The source has no graph, so only its weights are read. {' '.join(reason)}")
        return Source(alone, recipe)


def _without_shapes(options: Reading) -> Imported | None:
    """A file of weights alone has no inputs, so `--input-shape` is meant for the target."""
    with suppress(Error):
        if isinstance(options.source, Path):
            imported = load.read(dataclasses.replace(options, input_shapes={}, input_types={}))
            return imported if weights_alone.is_weights_alone(imported.model) else None
    return None


class Source:
    def __init__(self, imported: Imported, recipe: Recipe) -> None:
        self.imported, self._recipe = imported, recipe
        self.has_graph = not weights_alone.is_weights_alone(imported.model)
        self.variables = mark_initializers(imported.model)
        self.format = imported.details["format"]
        own = weight_formats().get(self.format)
        self.convention = own.convention if own else None

    @cached_property
    def graph(self) -> Network:
        return network_of(self.imported.model, is_source=True)

    def networks(self) -> Iterator[tuple[Convention | None, Network]]:
        """One, or one for each way in which the file may arrange its weights."""
        recipe = self._recipe
        if self.has_graph:
            cut_joints(self.graph, recipe.split, "split")
            self._check_rules([(x.name, len(x.shape)) for x in self.graph.all_layers()])
            reorder(self.graph, recipe.edit)
            yield None, self.graph
            return
        own = self.convention
        choices = [(own.filters, own.dense)] if own else _ARRANGEMENTS
        stated = [(recipe.filters or f, recipe.dense or d) for f, d in choices]
        for filters, dense in dict.fromkeys(stated):
            convention = dataclasses.replace(own or Convention(), filters=filters, dense=dense)
            yield convention, self._sketch(convention)

    def _sketch(self, convention: Convention) -> Network:
        model, recipe, sketch = self.imported.model, self._recipe, Sketch(convention)
        network = sketch.network
        if found := entries.listed_entries(model, recipe.groups):
            network.unnamed = True
            network.others = [
                key
                for key, value in model.graph.initializers.items()
                if weights_alone.position(value) is None
            ]
        else:
            found, network.others = named_entries(model, self.variables, convention)
            network.is_ordered = is_ordered(self.imported, convention)
        self._check_rules(
            [
                (name, x.rank)
                for x in found
                for name in dict.fromkeys([x.name, *recipe.names_after_split(x.name)])
            ]
        )
        network.names_in_file = {entry.name for entry in found}
        for entry in self._joined(found, network):
            epsilon = entries.plain_statistics(entry, self._epsilon(entry))
            sketch.add(self._transposed(entry), epsilon)
        cut_joints(network, recipe.split, "split")
        reorder(network, recipe.edit)
        return network

    def _joined(self, found: list[Entry], network: Network) -> list[Entry]:
        """Layers that the recipe gives one name, and with `fuse_bn` a layer and its norm."""
        recipe = self._recipe
        names = {entry.name: recipe.new_name(entry.name) or entry.name for entry in found}
        firsts = {name: index for index, name in reversed(list(enumerate(names.values())))}
        found = sorted(found, key=lambda entry: firsts[names[entry.name]])
        found = entries.joined(found, lambda a, b: names[a.name] == names[b.name])
        if network.is_ordered:
            found = entries.joined(found, entries.is_scale_of)
        if not recipe.fuse_bn:
            return found
        if network.is_ordered:
            return entries.joined(found, entries.is_norm_of)
        return entries.joined(
            sorted(found, key=lambda entry: entry.name.split("/")),
            lambda a, b: b.name.startswith(f"{a.name}/") and entries.is_norm_of(a, b),
        )

    def _epsilon(self, entry: Entry) -> float | None:
        """The recipe's, else the one that the file holds."""
        if self._recipe.epsilon is not None or "variance" not in entry.tensors:
            return self._recipe.epsilon
        return entry.tensors["variance"].meta.get(EPSILON)

    def _transposed(self, entry: Entry) -> Entry:
        for edit in self._recipe.edit:
            if edit.transpose and entry.rank > 1 and edit.applies(entry.name, entry.rank):
                if len(edit.transpose) != entry.rank:
                    raise InputError(
                        f"The recipe transposes {entry.name} by {list(edit.transpose)}, and its "
                        f"weight has {entry.rank} axes. Narrow the edit with `axes`."
                    )
                entry.tensors["weight"] = _transposed(entry.tensors["weight"], edit.transpose)
        return entry

    def _check_rules(self, layers: Sequence[tuple[str, int]]) -> None:
        for rule, changes_weights in self._recipe.idle_rules(layers):
            if changes_weights:
                raise InputError(
                    f"A rule of the recipe matches nothing, so its change would be lost: {rule}\n"
                    f"Correct or remove it. The source has {some_of([x for x, _ in layers], 8)}."
                )
            events.warn(f"A rule of the recipe matches nothing: {rule}")


def named_entries(
    model: ir.Model, tensors: Mapping[str, ir.TensorProtocol], convention: Convention
) -> tuple[list[Entry], list[str]]:
    stored = model.graph.initializers.items()
    aliases = {key: x.metadata_props.get(weights_alone.ALIAS, key) for key, x in stored}
    return entries.named_entries(tensors, convention.words, aliases)


def is_ordered(imported: Imported, convention: Convention) -> bool:
    """HDF5 and safetensors list tensors alphabetically, whichever framework wrote them."""
    is_sorted = is_hdf5(imported.files[0]) or imported.files[0].suffix == ".safetensors"
    return convention.keeps_order and not is_sorted


def _transposed(tensor: ir.TensorProtocol, perm: Sequence[int]) -> ir.TensorProtocol:
    shape = [tensor.shape.numpy()[axis] for axis in perm]
    result = lazy(lambda: tensor.numpy().transpose(perm), shape, tensor.dtype)
    result.meta.update(tensor.meta)
    return result
