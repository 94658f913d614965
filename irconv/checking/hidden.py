"""An output that is constant, NaN, empty, saturated or an index hides faults: look before it."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.decisions import is_random, is_step
from irconv.checking.measures import finite_part, in_pieces, magnitude
from irconv.checking.segments import in_batches
from irconv.checking.subject import Sample, Subject, is_float
from irconv.graph.dataflow import data_inputs, downstream, upstream
from irconv.graph.moves import origin
from irconv.graph.read import Array, is_op

_STILL = 0.01
"""A tensor that other inputs move by less than this part of its size is as good as constant."""
_NEAR = 1e-3
_MOSTLY = 0.75
_BOUNDED = ("Sigmoid", "Tanh", "HardSigmoid", "LSTM", "GRU", "RNN")


def uninformative_outputs(subject: Subject, samples: Sequence[Sample]) -> list[str]:
    """The outputs that would agree on these samples however wrong the layers before them are."""
    results, drawn = subject.run(samples), downstream(subject.model, is_random)
    return [
        name
        for port in subject.model.graph.outputs
        if (name := port.name or "") in results[0]
        if name in drawn or not _is_informative(port, [tensors[name] for tensors in results])
    ]


def earlier_tensors(
    graph: Subject, samples: Sequence[Sample], outputs: Collection[str], among: Collection[str]
) -> list[str]:
    """The last informative tensors before these outputs."""
    ends = [port for port in graph.model.graph.outputs if port.name in outputs]
    nodes, drawn = upstream(ends).nodes[::-1], downstream(graph.model, is_random)
    usable = {
        value: value.name
        for node in nodes
        for value in reversed(node.outputs)
        if value.name and value.name in among and is_float(value)
        if value.name not in drawn and value.name not in outputs
    }
    batches = in_batches(graph, list(usable.values()), samples, first=8)
    wanted, found, seen = set(ends), list[str](), dict[str, list[Array]]()
    for node in nodes:
        for value in reversed([value for value in node.outputs if value in wanted]):
            while (name := usable.get(value)) and name not in seen:
                seen = _trace(graph, samples, next(batches))
            # Once inner tensors are needed, more cost little: each sample should be informative.
            if name and all(_is_informative(value, x) for x in (seen[name], *zip(seen[name]))):
                found.append(name)
                for sample, array in zip(samples, seen[name], strict=True):
                    graph.remember(sample, {name: array})
            else:
                wanted.update(data_inputs(node))
    return found[::-1]


def has_no_number(arrays: Iterable[Array]) -> bool:
    """Whether a tensor has elements on some sample, and all of them are NaN or infinite."""
    full = [array for array in arrays if isinstance(array, np.ndarray) and array.size]
    return bool(full) and all(x.dtype.kind == "f" and not finite_part(x) for x in full)


def _trace(graph: Subject, samples: Sequence[Sample], names: list[str]) -> dict[str, list[Array]]:
    results = list(map(graph.open(names), samples))
    return {name: [tensors[name] for tensors in results] for name in names}


def _is_informative(value: ir.Value, arrays: Sequence[Array]) -> bool:
    if not isinstance(value.type, ir.TensorType):
        return True
    node = origin(value)
    if not is_float(value) or (node and is_step(node) and not is_op(node, "RoiAlign")):
        return False
    alive = [array for array in arrays if array.size and finite_part(array) > 0.5]
    if all(_is_saturated(node, array) for array in alive):
        return False
    return len(alive) == 1 or any(_moves(*pair) for pair in itertools.pairwise(alive))


def _is_saturated(node: ir.Node | None, array: Array) -> bool:
    if is_op(node, "Softmax"):  # short of underflow, every class counts in the measure
        return bool((array < np.finfo(array.dtype).tiny).any())
    values = array if finite_part(array) == 1 else array[np.isfinite(array)]
    limits = [0, 1, -1, *([values.min(), values.max()] if values.size > 4 else [])]
    reach, free = _NEAR * (1 if is_op(node, *_BOUNDED) else magnitude(values)), 0
    for [piece] in in_pieces(values):
        is_near = np.logical_or.reduce([np.abs(piece - limit) <= reach for limit in limits])
        free += int(np.count_nonzero(~is_near))
        if free >= (1 - _MOSTLY) * values.size:
            return False
    return True


def _moves(first: Array, second: Array) -> bool:
    if first.ndim != second.ndim:
        return True
    both = tuple(slice(min(sizes)) for sizes in zip(first.shape, second.shape, strict=True))
    still = _STILL * magnitude(first)
    with np.errstate(all="ignore"):
        return any((np.abs(x - y) > still).any() for x, y in in_pieces(first[both], second[both]))
