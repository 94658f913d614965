"""Cut a graph into segments, each of which runs by itself on tensors that it is given."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from irconv.checking.decisions import deciding_tensors
from irconv.checking.subject import Sample, Subject, Tensors, is_float, named_values
from irconv.graph import metadata
from irconv.graph.dims import Dim, dims, set_dims
from irconv.graph.edit import remove_unused
from irconv.graph.moves import MOVES
from irconv.graph.read import all_values, attr, is_op

_ARRANGING = MOVES - {"Concat"} | {"Pad"}
"""Frameworks spell these in too many ways to pair them. They count to the layer after them."""
_BATCH_ELEMENTS = 1 << 26
_GROWTH = 32
"""A guess at how much larger than the input a tensor of unknown size is."""


@dataclass(frozen=True)
class Segment:
    """A piece of one side's graph, with inputs on which the other side gave `observed`.

    The arrays are in the piece's own layout, under the names of its inputs and outputs.
    """

    model: ir.Model
    inputs: Tensors
    observed: Tensors
    is_reference: bool
    """Whether the piece is of the reference, rather than of the candidate."""


def layer_results(model: ir.Model) -> list[str]:
    """The tensors at which it is worth cutting, in the order in which they are computed."""
    wanted = {*deciding_tensors(model), *(port.name for port in model.graph.outputs)}
    return [
        name
        for name, value in named_values(model).items()
        if name in wanted or (is_float(value) and not is_op(value.producer(), *_ARRANGING))
    ]


def cut(model: ir.Model, ends: Sequence[str], given: Sequence[str]) -> ir.Model:
    """A copy that computes `ends`. What read a `given` tensor reads a further input instead.

    Before: x -> a -> b -> c        ends: a, c        given: a
    After:  x -> a      a (given) -> b -> c
    """
    model = model.clone()
    graph = model.graph
    values = named_values(model) | {
        port.name or "": port for port in (*graph.inputs, *graph.outputs)
    }
    graph.outputs.clear()
    graph.outputs.extend(values[name] for name in ends)
    for name in given:
        value = values[name]
        graph.inputs.append(start := ir.Value(name=given_name(name), type=value.type))
        start.shape = value.shape
        metadata.set_perm(start, metadata.perm(value))
        for reader, index in value.uses():
            reader.replace_input_with(index, start)
    remove_unused(model)
    return model


def given_name(name: str) -> str:
    return f"{name} (given)"


def without_sizes(model: ir.Model) -> ir.Model:
    """Forget, in place, the sizes that other tensors or attributes may prove wrong."""
    bodies = (attr(node, "body") for node in model.graph.all_nodes() if is_op(node, "Scan"))
    ranked = {port for body in bodies for port in body.outputs}  # onnxruntime asks for these
    for value in all_values(model.graph):
        sizes = dims(value) if value in ranked else None
        set_dims(value, None if sizes is None else [None] * len(sizes))
    return model


def in_batches(
    graph: Subject, names: Collection[str], samples: Sequence[Sample], first: int | None = None
) -> Iterator[list[str]]:
    """As many tensors at a time as fit in memory together; in the first batch, `first` at most."""
    inputs = graph.prepare(max(samples, key=lambda x: sum(a.size for a in x.inputs)).inputs)
    bound: dict[Dim, int] = {}
    for port, array in zip(graph.model.graph.inputs, inputs, strict=False):
        perm = metadata.perm(port) or range(array.ndim)
        bound.update(zip(dims(port) or (), (array.shape[axis] for axis in perm), strict=False))
    guess = _GROWTH * sum(array.size for array in inputs)

    batch: list[str] = []
    total = 0
    for name in names:
        axes = (dims(graph.values[name]) if name in graph.values else None) or ()
        sizes = [axis if isinstance(axis, int) else bound.get(axis) for axis in axes]
        known = math.prod(size for size in sizes if size is not None)
        count = len(samples) * (max(known, guess) if None in sizes or not axes else known)
        if batch and (total + count > _BATCH_ELEMENTS or len(batch) == first):
            yield batch
            batch, total, first = [], 0, None
        batch.append(name)
        total += count
    if batch:
        yield batch
