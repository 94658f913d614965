"""An output that is constant, NaN, empty, saturated or an index hides faults: look before it."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.decisions import QUANTISERS, is_random, is_step
from irconv.checking.measures import finite_part, in_pieces, magnitude
from irconv.checking.segments import in_batches
from irconv.checking.subject import Sample, Subject, is_float
from irconv.graph.dataflow import data_inputs, downstream, upstream
from irconv.graph.moves import MOVES, origin
from irconv.graph.read import Array, is_op

_STILL = 0.01
"""A tensor that other inputs move by less than this part of its size is as good as constant."""
_NEAR, _MOSTLY = 1e-3, 0.75
"""A tensor is saturated if this part of its elements is this near a limit."""
_ROUNDED = 1e-5
"""So near a limit, a Sigmoid or Tanh shows next to nothing of its input."""
_BOUNDED = ("Sigmoid", "Tanh", "HardSigmoid", "LSTM", "GRU", "RNN")


def uninformative_outputs(subject: Subject, samples: Sequence[Sample]) -> set[str]:
    """The outputs that would agree on these samples however wrong some layer before them is."""
    samples = [sample for sample in samples if not sample.is_further]  # those may be extreme
    results, drawn = subject.run(samples), downstream(subject.model, is_random)
    ports = {v.name or "": v for v in subject.model.graph.outputs if v.name in results[0]}

    def hides_faults(name: str) -> bool:
        port, arrays = ports[name], [tensors[name] for tensors in results]
        return not _is_informative(port, arrays) or _is_partly_saturated(port, arrays)

    return {name for name in ports if name in drawn or hides_faults(name)}


def has_hiding_step(model: ir.Model) -> bool:
    """Whether some floats reach the outputs only through a step function."""
    visible = set(model.graph.outputs)
    for node in reversed(model.graph):
        if not visible.isdisjoint(node.outputs) and not _hides(node):
            visible.update(data_inputs(node))
    return any(
        value and value.producer() and is_float(value) and value not in visible
        for node in filter(_hides, model.graph)
        for value in node.inputs
    )


def silent_outputs(graph: Subject, samples: Sequence[Sample], skipped: Collection[str]) -> set[str]:
    """Those that cannot show a fault, or that the measure cannot judge."""
    return uninformative_outputs(graph, samples) | set(skipped).intersection(graph.outputs)


def earlier_tensors(
    graph: Subject, samples: Sequence[Sample], outputs: Collection[str], among: Collection[str]
) -> list[str]:
    """The last informative tensors before these outputs, and before the step functions."""
    ports = graph.model.graph.outputs
    nodes, drawn = upstream(ports).nodes[::-1], downstream(graph.model, is_random)
    floats = (value.name for node in nodes for value in reversed(node.outputs) if is_float(value))
    names = [name for name in floats if name and name in among and name not in drawn]
    hidden = {port for port in ports if port.name in outputs}
    visible, found, seen = set(ports) - hidden, list[str](), dict[str, list[Array]]()
    for node in nodes:
        for value in (x for x in reversed(node.outputs) if x in hidden and x not in visible):
            if (name := value.name or "") in names and name not in seen:
                # The last few tensors mostly do. If not, opening a session costs more than they.
                later, first = names[names.index(name) :], None if seen else 8
                seen = _trace(graph, samples, next(in_batches(graph, later, samples, first)))
            if name in seen and (_shows_faults(value, seen[name]) or is_all_nan(seen[name])):
                found.append(name)
                visible.add(value)
                for sample, array in zip(samples, seen[name], strict=True):
                    graph.remember(sample, {name: array})
            else:
                hidden.update(data_inputs(node))
        # A quantised network has one after every layer, and looking before the last is enough.
        is_inner_quantiser = is_op(node, *QUANTISERS) and bool(found)
        if not visible.isdisjoint(node.outputs) and not is_inner_quantiser:
            (hidden if _hides(node) else visible).update(data_inputs(node))
    return found[::-1]


def is_all_nan(results: Iterable[Array]) -> bool:
    """Whether a tensor holds NaN, and no finite number on any sample."""
    arrays = [x for each in results for x in (each if isinstance(each, list) else [each])]
    floats = [x for x in arrays if isinstance(x, np.ndarray) and x.size and x.dtype.kind == "f"]
    return not any(map(finite_part, floats)) and any(np.isnan(x).any() for x in floats)


def _trace(graph: Subject, samples: Sequence[Sample], names: list[str]) -> dict[str, list[Array]]:
    results = list(map(graph.open(names), samples))
    return {name: [tensors[name] for tensors in results] for name in names}


def _hides(node: ir.Node) -> bool:
    return is_step(node) and not is_op(node, "RoiAlign", "MaxPool", "GridSample")


def _shows_faults(value: ir.Value, arrays: Sequence[Array]) -> bool:
    """Once inner tensors are needed, more cost little: each sample should be informative."""
    is_informative = all(_is_informative(value, each) for each in (arrays, *zip(arrays)))
    return is_informative and not _is_partly_saturated(value, arrays)


def _is_partly_saturated(value: ir.Value, arrays: Sequence[Array]) -> bool:
    """Whether a Sigmoid or Tanh gives some of its elements, and some are at a limit every time."""

    def moved(node: ir.Node) -> Iterable[ir.Value]:
        return data_inputs(node) if is_op(node, *MOVES, "Mul") else ()

    if not any(is_op(node, "Sigmoid", "Tanh") for node in upstream([value], (), moved).nodes):
        return False
    return all(
        isinstance(x, np.ndarray)
        and x.dtype.kind == "f"
        and (_distance_to_limit(x) < _ROUNDED).any()
        for x in arrays
    )


def _distance_to_limit(array: Array) -> Array:
    """How far each element is from 0, 1 or -1."""
    distances: Array = np.minimum(np.abs(array), np.abs(1 - np.abs(array)))
    return distances


def _is_informative(value: ir.Value, arrays: Sequence[Array]) -> bool:
    if not isinstance(value.type, ir.TensorType):
        return True
    node = origin(value)
    if not is_float(value) or (node and _hides(node)):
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
