"""What gets filled: the user's model, a file of weights alone, or tensors that a recipe names."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv import events, pipeline, registry
from irconv.errors import InputError, NoShapesError, UnsupportedError
from irconv.graph.dims import static_dims
from irconv.graph.metadata import Role, role
from irconv.graph.tensors import lazy
from irconv.graph.weights_alone import is_weights_alone
from irconv.options import Reading
from irconv.registry import Imported
from irconv.transplanting import entries
from irconv.transplanting.entries import Entry
from irconv.transplanting.formats import Convention, Target, WeightFormat, weight_formats
from irconv.transplanting.layers import DENSE, NORM, Layer, Network, network_of
from irconv.transplanting.matching.pairs import Matching
from irconv.transplanting.placement import mark, mark_initializers
from irconv.transplanting.recipe import Recipe, matches
from irconv.transplanting.sketch import Sketch
from irconv.transplanting.source import is_ordered, named_entries, read_alone, with_inputs_of
from irconv.transplanting.words import TABLES


@dataclasses.dataclass
class Destination:
    network: Network
    variables: dict[str, ir.TensorProtocol]
    counts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """For a mean that is stored as a sum, the key of what it is divided by."""
    buffers: Collection[str] = ()
    """The variables that a graph reads and training does not learn."""


class Into:
    """The model or file that `--into` names."""

    def __init__(self, options: Reading) -> None:
        self._options = options
        name = registry.find_frontend(options).name
        known = weight_formats()
        if name not in known:
            raise InputError(
                f"--into {options.source} is a file of {name}, which irconv cannot fill.\n"
                f"It fills models and weights of {', '.join(known)}."
            )
        self.format = known[name]
        self.target: Target | None = self.format.open(options)
        self.graph: Network | None = None
        self._buffers: set[str] = set()
        self._alone: Imported | None = None
        self._failure: UnsupportedError | NoShapesError | None = None
        if self.target:
            self._trace(self.target, None)
            return
        self._alone = read_alone(options) or pipeline.read(options)
        if not is_weights_alone(self._alone.model):
            raise InputError(
                f"irconv cannot write {options.source} back with other weights.\n"
                "Give --into the code that defines the model, as net.py:Net."
            )

    @property
    def files(self) -> list[Path]:
        return list(holder.files) if (holder := self.target or self._alone) else []

    def destination(self, source: Network | None, given: Reading) -> Destination:
        """A model that does not record its inputs takes the source's, or those `given` for it."""
        if self.target and isinstance(self._failure, NoShapesError):
            inputs = with_inputs_of(source, self._options) if source else given
            if inputs.input_shapes or inputs.sample:
                self._trace(self.target, inputs)
        if self.target is None:
            assert self._alone is not None
            return self._sketch(mark_initializers(self._alone.model), self._alone)
        variables = self.target.variables()
        if self.graph:
            return Destination(self.graph, variables, buffers=self._buffers)
        if self._failure and not variables:
            raise self._failure
        reason = " ".join(str(self._failure).splitlines()[:2])
        reason = reason.replace("--input-shape", "--into-shape")
        events.warn(f"The target is taken as weights alone, for want of a graph. {reason}")
        for key, tensor in variables.items():
            mark(tensor, key)
        return self._sketch(variables, None)

    def _trace(self, target: Target, inputs: Reading | None) -> None:
        try:
            model = target.graph(inputs).model
        except (UnsupportedError, NoShapesError) as error:
            self._failure = error
            return
        for value in model.graph.initializers.values():
            if value.const_value is not None and (key := target.key_of(value)):
                mark(value.const_value, key)
                self._buffers.update([key] if role(value) != Role.PARAMETER else ())
        self.graph = network_of(model, is_source=False)

    def _sketch(self, tensors: dict[str, ir.TensorProtocol], file: Imported | None) -> Destination:
        convention = self.format.convention
        sketch, counts = Sketch(convention), {}
        if file:
            found, others = named_entries(file.model, tensors, convention)
            sketch.network.is_ordered = is_ordered(file, convention)
        else:
            found, others = entries.named_entries(tensors, convention.words)
        if sketch.network.is_ordered:
            found = entries.joined(found, entries.is_scale_of)
        keys = {id(tensor): key for key, tensor in tensors.items()}
        for entry in found:
            if (count := entry.tensors.pop("count", None)) is not None:
                others.append(keys[id(count)])
                counts[keys[id(entry.tensors.get("mean", count))]] = others[-1]
            if entry.tensors:
                sketch.add(entry)
        sketch.network.others = others
        return Destination(sketch.network, tensors, counts)


def described_by(recipe: Recipe, source: Network, to: WeightFormat) -> tuple[Destination, Matching]:
    """With no `--into`: the layers that the recipe names, or all if it names none."""
    convention = dataclasses.replace(to.convention, words={**to.convention.words, **recipe.words})
    sketch, matching = Sketch(convention), Matching("recipe")
    variables: dict[str, ir.TensorProtocol] = {}
    made: dict[str, tuple[Layer, Layer]] = {}
    names_all = not recipe.rename and not recipe.rename_pattern
    if source.unnamed and names_all:
        raise InputError("The source's arrays have no names. Give --into, or a recipe's [rename].")
    for layer in source.all_layers():
        name = layer.name if names_all else recipe.new_name(layer.name)
        if matches(recipe.drop, layer.name):
            matching.dropped.add(layer)
        elif name is not None:
            is_namesake = name in made and made[name][0].norm is layer
            if name in made and not is_namesake:
                if made[name][0].keys != layer.keys:
                    raise InputError(f"Both {made[name][0].name} and {layer.name} become {name}.")
                matching.pairs[made[name][1]] = layer  # a layer that is called twice
                continue
            name += f"{convention.separator}norm" * is_namesake
            target = sketch.add(_blank_entry(layer, name, convention, variables))
            matching.pairs[target], made[name] = layer, (layer, target)
    return Destination(sketch.network, variables), matching


def _blank_entry(
    layer: Layer, name: str, convention: Convention, variables: dict[str, ir.TensorProtocol]
) -> Entry:
    entry = Entry(name, word=TABLES[0] if layer.kind == "Gather" else "")
    for part, value in layer.weights.items():
        if part not in convention.words or layer.kind in ("RNN", "GRU", "LSTM", "Einsum"):
            raise UnsupportedError(
                f"Only a model can tell how its framework keeps the {part} of {layer.name} "
                f"({layer.node.op_type}).\nGive one with --into, or drop the layer in a recipe."
            )
        shape = static_dims(value)
        if part != "weight" and layer.kind in (NORM, "PRelu") and not layer.is_sketch:
            shape = tuple(size for size in shape if size != 1) or (1,)
        elif part == "weight" and len(shape) > 2 and convention.filters == "hwio":
            shape = (*shape[2:], shape[1], shape[0])
        elif part == "weight" and layer.kind == DENSE and convention.dense == "io":
            shape = shape[::-1]
        key = f"{name}{convention.separator}{convention.words[part]}"
        if key in variables:
            raise InputError(f"Two tensors would have the name {key}. See the recipe's [words].")
        dtype = value.dtype or ir.DataType.FLOAT
        if part in ("mean", "variance"):  # sums were divided in float64
            dtype = ir.DataType.FLOAT if dtype == ir.DataType.DOUBLE else dtype
        variables[key] = entry.tensors[part] = _zeros(shape, dtype)
        mark(variables[key], key)
    return entry


def _zeros(shape: tuple[int, ...], dtype: ir.DataType) -> ir.TensorProtocol:
    return lazy(lambda: np.zeros(shape, dtype.numpy()), shape, dtype)
