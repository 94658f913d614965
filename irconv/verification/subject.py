"""One side of a comparison: a graph, a source in its framework, an artifact, or a recording."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from irconv.graph import metadata
from irconv.graph.read import Array
from irconv.graph.runtime import CannotRunError, Runner, TooLargeError, open_session
from irconv.registry import Imported

Tensors = dict[str, Array]
"""By name, in the source's layout."""

_GENERATED = re.compile(r"val_\d+")
_NUMPY_KINDS = "biufO"
_MAX_COMPARED = 1 << 29


@dataclass(eq=False)
class Sample:
    """Inputs in the model's order and the source's layout."""

    inputs: Sequence[Array]
    description: str
    is_given: bool = False
    """Whether it is the user's, rather than made up."""

    def require_fewer(self, results: Iterable[Array], most: int = _MAX_COMPARED) -> None:
        """Limit the elements that a made-up sample gives. The user's own may give any number."""
        if not self.is_given and (count := _elements(list(results))) > most:
            raise TooLargeError(f"it gives {count:,} elements, and the limit is {most:,}")


class Subject:
    """Something that computes the tensors of `model`, in whatever layout that has them.

    `start` loads it. It is given `model` itself, or a copy with inner tensors as further outputs.
    `prepare` turns a sample's inputs into those that this subject needs.
    """

    def __init__(
        self,
        label: str,
        model: ir.Model,
        start: Callable[[ir.Model], Runner] | None = None,
        prepare: Callable[[Sequence[Array]], Sequence[Array]] = list,
    ) -> None:
        self.label = label
        self.model = model
        self.prepare = prepare
        self.is_graph = start is None
        """Whether onnxruntime runs `model` itself, so that a check may alter it."""
        self.outputs = [value.name or "" for value in model.graph.outputs]
        self.values = named_values(model)
        self._start = start or open_session
        self._known: dict[Sample, Tensors] = {}

    def open(self, inner: Iterable[str] = ()) -> Callable[[Sample], Tensors]:
        """Load it, to compute its outputs and these inner tensors. Dropping the result frees it."""
        model = self.model
        if extra := [name for name in dict.fromkeys(inner) if name not in self.outputs]:
            model = model.clone()
            values = named_values(model)
            model.graph.outputs.extend(values[name] for name in extra)
        runner, graph = self._start(model), model.graph

        def run(sample: Sample) -> Tensors:
            feeds = zip(graph.inputs, self.prepare(sample.inputs), strict=True)
            results = runner([_in_own_layout(*feed) for feed in feeds])
            if len(results) != len(graph.outputs):
                raise CannotRunError(f"it gives {len(results)} of {len(graph.outputs)} outputs")
            sample.require_fewer(results)
            return {
                value.name or "": _in_source_layout(value, result)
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

    def remember(self, sample: Sample, tensors: Tensors) -> None:
        self._known.setdefault(sample, {}).update(tensors)

    def shared_with(self, other: Subject) -> list[str]:
        """The inner tensors that mean the same in both, in the order in which they are computed."""

        def is_same(name: str, mine: ir.Value, theirs: ir.Value) -> bool:
            is_numbered = _GENERATED.fullmatch(name)  # a pass may give such a name out again
            return mine.dtype == theirs.dtype and (
                not is_numbered or _maker(mine) == _maker(theirs)
            )

        return [
            name
            for name, value in self.values.items()
            if name in other.values and is_same(name, value, other.values[name])
        ]

    def layer_of(self, name: str) -> str:
        node = self.values[name].producer() if name in self.values else None
        return metadata.layer_name(node) if node else name


def in_its_framework(label: str, imported: Imported) -> Subject | None:
    """A source as its own framework runs it, if irconv can have it do so."""
    if imported.reference is None:
        return None
    subject = Subject(label, imported.model, imported.reference)
    if (shown := imported.traceable) is not None:
        subject.values = {name: value for name, value in subject.values.items() if name in shown}
    return subject


class Recording(Subject):
    """Tensors of `model` that were saved for one sample."""

    def __init__(self, label: str, model: ir.Model, tensors: Tensors) -> None:
        super().__init__(label, model)
        self.is_graph = False
        self.outputs = list(tensors)
        self.values = {name: value for name, value in self.values.items() if name in tensors}
        self._tensors = tensors

    def open(self, inner: Iterable[str] = ()) -> Callable[[Sample], Tensors]:
        return lambda sample: dict(self._tensors)


def _elements(result: object) -> int:
    return sum(map(_elements, result)) if isinstance(result, list) else getattr(result, "size", 0)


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
    if not isinstance(value.type, ir.TensorType):
        return False
    dtype = value.type.dtype.numpy()
    return dtype.kind in _NUMPY_KINDS and dtype.isbuiltin == 1


def is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def _maker(value: ir.Value) -> tuple[str, str | None]:
    node = value.producer()
    assert node is not None
    return node.op_type, node.metadata_props.get(metadata.LAYER)


def _in_own_layout(value: ir.Value, array: Array) -> Array:
    """Always a copy: a framework may write to its input."""
    perm = metadata.perm(value)
    return np.array(array.transpose(perm) if perm else array, order="C")


def _in_source_layout(value: ir.Value, array: Array) -> Array:
    if isinstance(array, np.generic):
        return np.asarray(array)
    perm = metadata.perm(value)
    return array.transpose(np.argsort(perm)) if perm and array.ndim == len(perm) else array
