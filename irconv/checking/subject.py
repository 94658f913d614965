"""One side of a comparison: a graph, a model in its own framework, or recorded tensors."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.graph import metadata, refusals
from irconv.graph.read import Array, all_values
from irconv.registry import Imported
from irconv.runtime.sessions import CannotRunError, Runner, TooLargeError, open_session

Tensors = dict[str, Array]
"""By name, in the source's layout."""

_MAX_COMPARED = 1 << 29


@dataclass(eq=False)
class Sample:
    """Inputs in the model's order and the source's layout."""

    inputs: Sequence[Array]
    description: str
    is_given: bool = False
    """Whether it is the user's, rather than made up."""
    is_further: bool = False
    """Whether it is made to reach an edge of the graph, and so is no ordinary input."""

    def require_fewer(self, results: Iterable[Array], most: int = _MAX_COMPARED) -> None:
        """Limit the elements that a synthetic sample gives. The user's own may give any number."""
        if not self.is_given and (count := _elements(list(results))) > most:
            raise TooLargeError(f"it gives {count:,} elements, and the limit is {most:,}")


class Access(IntEnum):
    """What a subject lets a check do with it."""

    AS_IT_IS = 0
    ANY_GRAPH = 1
    """It takes any piece of its model, as a back end does."""
    OWN_GRAPH = 2
    """That too, and its model is not just like it, but is what it runs."""


class Subject:
    """Something that computes the tensors of `model`. By default, onnxruntime does.

    `load` is given `model` itself, or a copy with inner tensors as further outputs.
    `shown` names the inner tensors that it can give, if not all.
    `prepare` turns a sample's inputs into those that this subject needs.
    """

    def __init__(
        self,
        label: str,
        model: ir.Model,
        load: Callable[[ir.Model], Runner] | None = None,
        *,
        shown: Collection[str] | None = None,
        prepare: Callable[[Sequence[Array]], Sequence[Array]] = list,
        access: Access = Access.AS_IT_IS,
    ) -> None:
        self.label, self.model, self.prepare = label, model, prepare
        self.load = load or open_session
        self.is_graph = load is None
        """Whether it is no more than `model`, so that an altered copy can stand for it."""
        self.access = Access.OWN_GRAPH if self.is_graph else access
        self.outputs = [value.name or "" for value in model.graph.outputs]
        values = named_values(model)
        self.values = values if shown is None else {n: v for n, v in values.items() if n in shown}
        self._known: dict[Sample, Tensors] = {}

    @property
    def has_layers(self) -> bool:
        """False for a model that irconv can run, but not read."""
        return any(node.domain != refusals.DOMAIN for node in self.model.graph)

    @property
    def shows_graph(self) -> bool:
        return self.access == Access.OWN_GRAPH

    def read_back(self) -> Subject:
        """The same thing, with its own graph as its model, if it has one."""
        return self

    def weights(self) -> Mapping[str, ir.TensorProtocol]:
        """Those that it holds itself, as far as it shows them, under any names."""
        graphs = self.model.graphs() if self.shows_graph else ()
        stored = (item for graph in graphs for item in graph.initializers.items())
        return {name: value.const_value for name, value in stored if value.const_value is not None}

    def open(self, inner: Iterable[str] = ()) -> Callable[[Sample], Tensors]:
        """Load it, to compute its outputs and these inner tensors. Dropping the result frees it."""
        model, outputs = self.model, set(self.outputs)
        if extra := [name for name in dict.fromkeys(inner) if name not in outputs]:
            model = model.clone()
            values = named_values(model)
            model.graph.outputs.extend(values[name] for name in extra)
        runner, graph = self.load(model), model.graph

        def run(sample: Sample) -> Tensors:
            results = runner(list(map(in_own_layout, graph.inputs, self.prepare(sample.inputs))))
            if len(results) != len(graph.outputs):
                raise CannotRunError(f"it gives {len(results)} of {len(graph.outputs)} outputs")
            sample.require_fewer(results)
            return {
                value.name or "": in_source_layout(value, result)
                for value, result in zip(graph.outputs, results, strict=True)
            }

        return run

    def run(self, samples: Sequence[Sample], inner: Iterable[str] = ()) -> list[Tensors]:
        """The outputs, and these inner tensors, for each sample. Nothing is computed twice."""
        known = [self._known.setdefault(sample, {}) for sample in samples]

        def lacking(names: Iterable[str]) -> list[str]:
            return [name for name in names if any(name not in tensors for tensors in known)]

        def compute(names: Sequence[str]) -> None:
            run = self.open(names)
            for sample, tensors in zip(samples, known, strict=True):
                tensors.update(run(sample) | tensors)

        if not self.is_graph and lacking(self.outputs):
            compute(())  # the outputs must come from the thing itself, not from a copy
        if names := lacking([*self.outputs, *inner]):
            compute(names)
        return known

    def has_run(self, sample: Sample) -> bool:
        return bool(self._known.get(sample))

    def remember(self, sample: Sample, tensors: Tensors) -> None:
        self._known.setdefault(sample, {}).update(tensors)

    def forget(self) -> None:
        """Free the results, once no comparison needs them."""
        self._known.clear()

    def described_by(self, model: ir.Model) -> Subject:
        """The same thing, with a copy of its graph in which only sizes differ."""
        twin = copy.copy(self)
        twin.model = model
        return twin


class Recording(Subject):
    """Tensors of `model` that were saved for one sample."""

    def __init__(self, label: str, model: ir.Model, tensors: Tensors) -> None:
        super().__init__(label, model, shown=tensors)
        self.is_graph, self.outputs, self.tensors = False, list(tensors), tensors

    def open(self, inner: Iterable[str] = ()) -> Callable[[Sample], Tensors]:
        return lambda sample: dict(self.tensors)


def in_its_framework(label: str, imported: Imported) -> Subject | None:
    """A source as its own framework runs it, if irconv can have it do so."""
    return _Source(label, imported) if imported.reference else None


class _Source(Subject):
    def __init__(self, label: str, imported: Imported) -> None:
        super().__init__(label, imported.model, imported.reference, shown=imported.traceable)
        self._own_graph = imported.own_graph

    def read_back(self) -> Subject:
        if self._own_graph is None:
            return self
        graph = labelled_like(self._own_graph(self.model), self.model)
        return Subject(
            self.label, graph, open_session, prepare=self.prepare, access=Access.OWN_GRAPH
        )


def labelled_like(graph: ir.Model, model: ir.Model) -> ir.Model:
    """Tell a graph from a file, in place, the types and layouts of its namesakes in the IR."""
    known = {value.name: value for value in all_values(model.graph)}
    for value in all_values(graph.graph):
        if twin := known.get(value.name):
            value.type = value.type or twin.type
            metadata.set_perm(value, metadata.perm(twin))
    return graph


def named_values(model: ir.Model) -> dict[str, ir.Value]:
    """What the main graph computes, as far as a name tells it and numpy can hold it."""
    values = [value for node in model.graph for value in node.outputs]
    counts = Counter(value.name for value in values)
    return {
        value.name: value
        for value in values
        if value.name and counts[value.name] == 1 and fits_numpy(value)
    }


def fits_numpy(value: ir.Value) -> bool:
    """Whether every framework can give it as an array. Only an output may be of a shorter float."""
    if not isinstance(value.type, ir.TensorType):
        return False
    dtype = value.type.dtype.numpy()
    return (dtype.kind in "biufO" and dtype.isbuiltin == 1) or (
        value.is_graph_output() and is_float(value)
    )


def is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def sample_type(port: ir.Value) -> np.dtype[Any]:
    """The type that a sample has for this input: float32 for floats that numpy lacks."""
    assert port.dtype is not None
    dtype = port.dtype.numpy()
    return np.dtype(np.float32) if is_float(port) and dtype.isbuiltin != 1 else dtype


def as_type(array: Array, dtype: np.dtype[Any]) -> Array:
    """In another type of number, if that loses no more than rounding does."""
    if not {array.dtype.kind, dtype.kind} <= set("biuf"):
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, copy=False)
    return converted if dtype.kind == "f" or np.array_equal(converted, array) else array


def in_own_layout(value: ir.Value, array: Array) -> Array:
    """Always a copy: a framework may write to its input."""
    perm = metadata.perm(value)
    dtype = value.dtype.numpy() if value.dtype and value.dtype != ir.DataType.STRING else None
    return np.array(array.transpose(perm) if perm else array, dtype, order="C")


def in_source_layout(value: ir.Value, array: Array) -> Array:
    if not isinstance(array, np.ndarray | np.generic):
        return array  # a sequence, or nothing
    array, perm = np.asarray(array), metadata.perm(value)
    if array.dtype.isbuiltin == 2 and is_float(value):
        array = array.astype(np.float32)
    return array.transpose(np.argsort(perm)) if perm and array.ndim == len(perm) else array


def _elements(result: object) -> int:
    return sum(map(_elements, result)) if isinstance(result, list) else getattr(result, "size", 0)
