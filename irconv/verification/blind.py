"""An output that is constant, NaN, empty, saturated or an index hides faults: look before it."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv.graph.metadata import is_watched
from irconv.graph.moves import MOVES
from irconv.graph.read import Array, is_op, producer, reads
from irconv.verification.locate import in_batches
from irconv.verification.measure import behind, finite_part, in_pieces, magnitude
from irconv.verification.steps import is_random, is_step
from irconv.verification.subject import Sample, Subject, is_float

_STILL = 0.01
"""A tensor that other inputs move by less than this part of its size is as good as constant."""
_NEAR = 1e-3
_MOSTLY = 0.75
_LOG_ROUNDING = 2e-6


def earlier_tensors(graph: Subject, samples: Sequence[Sample], among: Collection[str]) -> list[str]:
    """For the outputs that hide faults, the last tensors before them that do not."""
    results = graph.run(samples)
    drawn = behind(graph.model, is_random)

    def is_telling(value: ir.Value, arrays: Sequence[Array]) -> bool:
        return value.name not in drawn and _is_telling(value, arrays)

    outputs = graph.model.graph.outputs
    blind = [
        v for v in outputs if not is_telling(v, [tensors[v.name or ""] for tensors in results])
    ]
    wanted = set(blind)
    found: list[str] = []
    ancestors = [v.name or "" for v in _ancestors(graph.model, blind) if is_float(v)]
    batches = in_batches(graph, [name for name in ancestors if name in among], samples, first=8)
    seen: dict[str, list[Array]] = {}
    for node in reversed(graph.model.graph):
        for value in reversed([value for value in node.outputs if value in wanted]):
            name = value.name or ""
            if value not in blind and is_float(value) and name in among:
                while name not in seen:
                    seen = _trace(graph, samples, next(batches))
                # Once inner tensors are needed, more cost little: each sample should tell.
                if is_telling(value, seen[name]) and all(
                    is_telling(value, [a]) for a in seen[name]
                ):
                    found.append(name)
                    for sample, array in zip(samples, seen[name], strict=True):
                        graph.remember(sample, {name: array})
                    continue
            wanted.update(_sources(node))
    watched = [name for name, value in graph.values.items() if is_watched(value) and name in among]
    return [name for name in dict.fromkeys([*watched, *found[::-1]]) if name not in graph.outputs]


def hidden_by_softmax(value: ir.Value, got: Array, want: Array, tolerance: float) -> str | None:
    """The logits, if unlikely classes differ in a way that is too small for the error to show."""
    node = _maker(value)
    if node is None or not is_op(node, "Softmax") or got.shape != want.shape:
        return None
    tiny = np.finfo(want.dtype).tiny
    mine, theirs = (np.log(np.fmax(p, tiny), dtype=float) for p in (got, want))
    slack = max(tolerance * float(np.ptp(theirs)) / 2, _LOG_ROUNDING) if want.size else 0
    logits = node.inputs[0]
    return logits.name if logits and np.abs(mine - theirs).max(initial=0) > slack else None


def _trace(graph: Subject, samples: Sequence[Sample], names: list[str]) -> dict[str, list[Array]]:
    results = list(map(graph.open(names), samples))
    return {name: [tensors[name] for tensors in results] for name in names}


def _sources(node: ir.Node) -> Iterator[ir.Value]:
    return iter(()) if is_op(node, "Shape", "Size") else reads(node)


def _ancestors(model: ir.Model, ends: Sequence[ir.Value]) -> Iterator[ir.Value]:
    """The last first."""
    reached = set(ends)
    for node in reversed(model.graph):
        if outputs := [value for value in node.outputs if value in reached]:
            yield from reversed(outputs)
            reached.update(_sources(node))


def _maker(value: ir.Value) -> ir.Node | None:
    """The node that computed a tensor's elements, however they were arranged since."""
    while (node := producer(value, *MOVES - {"Concat", "Cast"})) and node.inputs[0]:
        value = node.inputs[0]
    return value.producer()


def _is_telling(value: ir.Value, arrays: Sequence[Array]) -> bool:
    if not isinstance(value.type, ir.TensorType):
        return True
    node = _maker(value)
    if not is_float(value) or (node and is_step(node) and not is_op(node, "RoiAlign")):
        return False
    alive = [array for array in arrays if array.size and finite_part(array) > 0.5]
    if all(_is_saturated(node, array) for array in alive):
        return False
    return len(alive) == 1 or any(_moves(*pair) for pair in itertools.pairwise(alive))


def _is_saturated(node: ir.Node | None, array: Array) -> bool:
    if is_op(node, "Softmax"):  # short of underflow, `hidden_by_softmax` sees every class
        return bool((array < np.finfo(array.dtype).tiny).any())
    values = array if finite_part(array) == 1 else array[np.isfinite(array)]
    limits = [0, 1, -1, *([values.min(), values.max()] if values.size > 4 else [])]
    reach, free = _NEAR * magnitude(values), 0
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
