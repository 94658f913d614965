"""A part of a graph with its inputs, which can be cut further, and saved."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedOpsetsPass

from irconv.checking.segments import cut
from irconv.checking.subject import (
    Sample,
    Subject,
    Tensors,
    in_own_layout,
    in_source_layout,
    named_values,
)
from irconv.files.npy import write_npz
from irconv.graph import metadata
from irconv.graph.dataflow import from_inputs, upstream
from irconv.graph.inference import infer_shapes
from irconv.graph.read import Array, all_values, is_used, reads
from irconv.runtime.onnx_writer import write_onnx
from irconv.runtime.sessions import CannotRunError


class Files(NamedTuple):
    model: Path
    inputs: Path
    expected: Path

    @classmethod
    def beside(cls, model: Path) -> Files:
        return cls(model, model.with_suffix(".inputs.npz"), model.with_suffix(".expected.npz"))


@dataclass(frozen=True)
class Piece:
    """Standard ONNX. The arrays are in its own layout, under the names of its tensors."""

    model: ir.Model
    inputs: Tensors
    """Empty if no inputs were found on which the graph runs."""
    expected: Tensors
    """What the other side gave, if it takes that to show the fault."""

    @classmethod
    def of(cls, model: ir.Model, inputs: Sequence[Array], expected: Tensors) -> Piece:
        """From any form of the IR, with arrays in its own layout."""
        model = model.clone()
        if model.functions:
            InlinePass()(model)
            model.functions.clear()
            RemoveUnusedOpsetsPass()(model)
            infer_shapes(model)
        for value in all_values(model.graph):
            metadata.set_perm(value, None)
        ports = model.graph.inputs
        arrays = dict(zip(ports, inputs, strict=True)) if inputs else {}
        for port in [port for port in ports if not is_used(port)]:
            ports.remove(port)
        _name_after_their_tensors(model)
        piece = cls(model, {x.name or "": arrays[x] for x in ports if x in arrays}, expected)
        piece._declare_ranks()
        return piece

    @classmethod
    def whole(cls, model: ir.Model, inputs: Sequence[Array], expected: Tensors) -> Piece:
        """From arrays in the source's layout. With `expected`, it ends at those tensors."""
        model = cut(model, list(expected), []) if expected else model
        results = zip(model.graph.outputs, expected.values(), strict=False)
        return cls.of(
            model,
            list(map(in_own_layout, model.graph.inputs, inputs)),
            {port.name or "": in_own_layout(port, array) for port, array in results},
        )

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(map(metadata.layer_name, self.steps.values())))

    @functools.cached_property
    def steps(self) -> dict[str, ir.Node]:
        """The nodes that a part may keep or drop, by their first output.

        The others, which compute sizes, constants or sequences, go with whatever reads them.
        """
        return {
            node.outputs[0].name or "": node
            for node in self.model.graph
            if any(value.name in self._cuts or value.is_graph_output() for value in node.outputs)
        }

    @functools.cached_property
    def _cuts(self) -> set[str]:
        """The tensors that can be fed as inputs."""
        return from_inputs(self.model) & named_values(self.model).keys()

    def part(self, kept: Collection[str]) -> Piece:
        """These steps, fed with what the others compute. Raises `CannotRunError`.

        Before: x -> a -> b -> c -> d        kept: b, c
        After:  a -> b -> c
        """
        own = [x for name, node in self.steps.items() if name in kept for x in node.outputs]
        rest = [x for name, node in self.steps.items() if name not in kept for x in node.outputs]
        handed_on = upstream(rest, self._cuts, reads).starts
        ends = [x for x in own if x.is_graph_output() or x.name in handed_on]
        starts = sorted(upstream(ends, self._cuts - {x.name for x in own}, reads).starts)
        inputs = list(self.inputs.values())
        if inputs and starts:
            computed = self._run(cut(self.model, starts, []))
            inputs += [computed[name] for name in starts]
        return Piece.of(cut(self.model, [x.name or "" for x in ends], starts), inputs, {})

    def _run(self, model: ir.Model) -> Tensors:
        sample = Sample(list(self.inputs.values()), "the piece's inputs", is_given=True)
        return Subject("the piece", model).open()(sample)

    def _declare_ranks(self) -> None:
        """ONNX demands them of inputs and outputs."""
        graph, arrays = self.model.graph, dict(self.inputs)
        if arrays and any(port.shape is None for port in graph.outputs):
            with suppress(CannotRunError):
                arrays |= self._run(self.model)
        for port in *graph.inputs, *graph.outputs:
            if port.shape is None and isinstance(array := arrays.get(port.name or ""), np.ndarray):
                port.shape = ir.Shape([None] * array.ndim)

    def save(self, files: Files, stage: Callable[[Path], Path] = Path) -> None:
        write_onnx(self.model, stage(files.model))
        ports = {port.name: port for port in (*self.model.graph.inputs, *self.model.graph.outputs)}
        for path, tensors in (files.inputs, self.inputs), (files.expected, self.expected):
            if tensors:
                write_npz(stage(path), {n: _storable(ports[n], x) for n, x in tensors.items()})


def _name_after_their_tensors(model: ir.Model) -> None:
    """`cut` calls an input `a (given)`, since the graph may still compute `a`."""
    taken = {value.name for value in all_values(model.graph)}
    for port in model.graph.inputs:
        if (name := (port.name or "").removesuffix(" (given)")) not in taken:
            port.name = name


def _storable(port: ir.Value, array: Array) -> Array:
    """A .npy file holds no bfloat16, and no strings as objects."""
    return array.astype(str) if array.dtype.kind == "O" else in_source_layout(port, array)
