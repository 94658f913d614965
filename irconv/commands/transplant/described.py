"""With no `--into`, what gets filled is made up from the source's layers and the recipe."""

from __future__ import annotations

import dataclasses
from collections import defaultdict

import numpy as np
import onnx_ir as ir

from irconv.commands.transplant.destination import Destination
from irconv.commands.transplant.entries import Entry
from irconv.commands.transplant.layers import DENSE, NORM, RECURRENT, Network, WeightLayer
from irconv.commands.transplant.matching.pairs import Matching
from irconv.commands.transplant.parts.cutting import cut, feature_axis
from irconv.commands.transplant.parts.stated import rows_of
from irconv.commands.transplant.patterns import matches
from irconv.commands.transplant.placement import mark
from irconv.commands.transplant.recipe import Joint, Recipe
from irconv.commands.transplant.sketch import Sketch
from irconv.commands.transplant.words import TABLES
from irconv.errors import InputError, UnsupportedError
from irconv.graph.dims import static_dims
from irconv.graph.tensors import lazy
from irconv.weight_formats import Convention, WeightFormat


def described_by(recipe: Recipe, source: Network, to: WeightFormat) -> tuple[Destination, Matching]:
    """The layers that the recipe names, or all if it names none."""
    convention = dataclasses.replace(to.convention, words={**to.convention.words, **recipe.words})
    sketch, matching = Sketch(convention), Matching("recipe")
    variables: dict[str, ir.TensorProtocol] = {}
    made: dict[str, tuple[WeightLayer, WeightLayer]] = {}
    joined: dict[tuple[str, int], dict[str, WeightLayer]] = defaultdict(dict)
    names_all = not recipe.rename and not recipe.rename_pattern
    if source.unnamed and names_all:
        raise InputError("The source's arrays have no names. Give --into, or a recipe's [rename].")
    for layer in source.all_layers():
        name = layer.name if names_all else recipe.new_name(layer.name)
        if matches(recipe.drop, layer.name):
            matching.dropped.add(layer)
        elif name is not None and (number := _joint_of(recipe, name)):
            joined[name.rpartition(":")[0], number][name.rpartition(":")[2]] = layer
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
    for number, joint in enumerate(recipe.join, 1):
        if all(own != number for _, own in joined):
            raise InputError(
                f"The recipe renames no layer to a part of {joint.layers[0]}, in [[join]]."
            )
    for (name, number), members in joined.items():
        joint = _sized(recipe.join[number - 1], name, members)
        fullest = max(members.values(), key=lambda layer: len(layer.weights))
        whole = sketch.add(_blank_entry(fullest, name, convention, variables, sum(joint.sizes)))
        pieces = cut(sketch.network, whole, rows_of(joint, name, sum(joint.sizes)), name)
        matching.pairs |= {piece: members[part] for part, piece in pieces.items()}
    return Destination(sketch.network, variables), matching


def _joint_of(recipe: Recipe, name: str) -> int | None:
    """The number of the [[join]] that has a part of this name, counting from 1."""
    whole, _, part = name.rpartition(":")
    numbered = enumerate(recipe.join, 1)
    return next((n for n, x in numbered if part in x.parts and matches(x.layers, whole)), None)


def _sized(joint: Joint, name: str, members: dict[str, WeightLayer]) -> Joint:
    if absent := [part for part in joint.parts if part not in members]:
        raise InputError(f"The recipe renames no layer to {name}:{absent[0]}.")
    layers = [members[part] for part in joint.parts]
    if len({x.shape[1:] for x in layers}) > 1 or not all(map(feature_axis, layers)):
        raise InputError(f"{name} cannot be joined from {', '.join(map(str, layers))}.")
    return dataclasses.replace(joint, sizes=[layer.shape[0] for layer in layers])


def _blank_entry(
    layer: WeightLayer,
    name: str,
    convention: Convention,
    variables: dict[str, ir.TensorProtocol],
    rows: int = 0,
) -> Entry:
    entry = Entry(name, word=TABLES[0] if layer.kind == "Gather" else "")
    for part, value in layer.weights.items():
        if part not in convention.words or layer.kind in (*RECURRENT, "Einsum"):
            raise UnsupportedError(
                f"Only a model shows how its framework stores the {part} of {layer.name} "
                f"({layer.node.op_type}).\nGive one with --into, or drop the layer in a recipe."
            )
        shape = (rows, *static_dims(value)[1:]) if rows else static_dims(value)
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
