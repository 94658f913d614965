"""Tell a near tie from a fault.

Where the other side shows its inner tensors, the graph follows it: each step function reads the
other side's input in place of its own. The two inputs are compared as any floats are, both sides
then decide alike, and so all that comes after can be compared too.

Where it does not, the graph is shaken, to see which outputs hang on a near tie.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv.graph import metadata
from irconv.graph.build import Builder
from irconv.graph.read import Array, array, is_op, is_stored
from irconv.verification.measure import difference, magnitude
from irconv.verification.steps import (
    QUANTISERS,
    is_fair_choice,
    is_random,
    is_step,
    open_choices,
)
from irconv.verification.subject import Sample, Subject, Tensors, fits_numpy, is_float

_SHAKES = (1, 0.1, 0.01) * 10
_MANY_OUTCOMES = 4


def deciding_tensors(graph: Subject, shared: Collection[str]) -> list[str]:
    """What must be known of the other side in order to follow it."""
    names: list[str | None] = []
    for node in graph.model.graph:
        if is_step(node):
            names += [value.name for value in _float_inputs(node)]
        if is_op(node, "NonMaxSuppression", "TopK"):
            names += [value.name for value in node.inputs if value]
        names += [value.name for value in open_choices(node)]
    return [name for name in dict.fromkeys(names) if name and name in shared]


def cannot_follow(node: ir.Node, model: ir.Model, known: Collection[str]) -> bool:
    """Whether a step function or a random operator is left to decide by itself."""
    if not is_step(node) and not is_random(node):
        return False
    computed = [value for value in _float_inputs(node) if value.producer() and is_step(node)]
    needed = (*computed, *open_choices(node))
    return node.graph is not model.graph or any(value.name not in known for value in needed)


class Follower(Subject):
    """A graph whose step functions decide as they did in `theirs`, on one sample."""

    def __init__(self, graph: Subject, sample: Sample, theirs: Tensors) -> None:
        model, fed = graph.model.clone(), dict[ir.Value, ir.Value]()
        self._choosers: dict[str, ir.Node] = {}

        def stand_in(value: ir.Value) -> ir.Value:
            if value not in fed:
                fed[value] = ir.Value(name=f"{value.name} (followed)", type=value.type)
                metadata.set_perm(fed[value], metadata.perm(value))
                model.graph.inputs.append(fed[value])
            return fed[value]

        for node, original in zip(model.graph, graph.model.graph, strict=True):
            for index, value in enumerate(node.inputs if is_step(node) else ()):
                if value and value.producer() and is_float(value) and value.name in theirs:
                    node.replace_input_with(index, stand_in(value))
            for value in open_choices(node):
                if value.name in theirs:
                    self._choosers[value.name] = original
                    for reader, index in value.uses():
                        reader.replace_input_with(index, stand_in(value))

        extra = [theirs[value.name or ""] for value in fed]
        super().__init__(graph.label, model, prepare=lambda x: [*graph.prepare(x), *extra])
        self.is_changed = bool(fed or self._choosers)
        ports = zip(graph.model.graph.inputs, graph.prepare(sample.inputs), strict=True)
        self._operands = {port.name or "": given for port, given in ports} | theirs

    def allows(self, name: str, mine: Array, theirs: Array) -> bool:
        """Whether a tensor is an open choice, and the other side chose fairly."""
        if (node := self._choosers.get(name)) is None:
            return False
        operands: Tensors = {}
        for value in node.inputs if is_op(node, "NonMaxSuppression", "TopK") else ():
            if value and value.name:
                known = array(value) if is_stored(value) else self._operands.get(value.name)
                operands |= {} if known is None else {value.name: _permuted(value, known)}
        output = self.values[name]
        return is_fair_choice(node, _permuted(output, mine), _permuted(output, theirs), operands)


def hang_on_ties(graph: Subject, sample: Sample, theirs: Tensors, tolerance: float) -> bool:
    """Whether noise within the tolerance, before each step function, accounts for `theirs`."""
    [mine] = graph.run([sample], theirs)
    trials = list(_shaken(graph, sample, theirs, tolerance))
    # Behind a quantiser, every element may be a level off, also one that no trial has moved.
    is_coarse = any(is_op(node, *QUANTISERS) for node in graph.model.graph.all_nodes())

    def is_explained(name: str) -> bool:
        outcomes = [trial[name] for trial in trials]
        if any(difference(theirs[name], outcome).error <= tolerance for outcome in outcomes):
            return True
        return _is_within_reach(theirs[name], mine[name], outcomes, tolerance, is_coarse=is_coarse)

    return all(map(is_explained, theirs))


def _is_within_reach(
    theirs: Array, mine: Array, outcomes: Sequence[Array], tolerance: float, *, is_coarse: bool
) -> bool:
    """Whether each element is one of its outcomes or, if it has many, about as far off as they."""
    if not isinstance(mine, np.ndarray) or mine.dtype.kind not in "biuf":
        return False
    if (theirs.shape, theirs.dtype) != (mine.shape, mine.dtype):
        return False
    slack = tolerance * magnitude(mine) if mine.dtype.kind == "f" else 0
    seen = np.array(
        [mine, *(outcome for outcome in outcomes if outcome.shape == mine.shape)], float
    )
    is_seen = np.isclose(seen, theirs, rtol=0, atol=slack, equal_nan=True).any(0)
    with np.errstate(invalid="ignore"):
        has_many = (np.diff(np.sort(seen, 0), axis=0) > slack).sum(0) >= _MANY_OUTCOMES
        is_near = np.abs(theirs - seen[0]) <= 2 * magnitude(seen - mine) * (seen != mine).any()
    return bool((is_seen | (is_near & (has_many | is_coarse))).all())


def _shaken(
    graph: Subject, sample: Sample, names: Collection[str], tolerance: float
) -> Iterator[Tensors]:
    model = graph.model.clone()
    strength = Builder(model).input("strength of the shake", ())
    for seed, node in enumerate(filter(is_step, list(model.graph.all_nodes()))):
        b = Builder(model, node)
        for index, x in enumerate(node.inputs):
            if x and x.producer() and is_float(x) and fits_numpy(x):
                size = b.Abs(wide := b.Cast(x, to=ir.DataType.FLOAT))
                finite = b.Where(b.Less(size, math.inf), size, 0.0)
                # An exact zero, such as a ReLU gives, is no near tie.
                reach = b.Mul(b.Sign(finite), b.Mul(b.ReduceMax(finite, keepdims=0), strength))
                noise = b.RandomUniformLike(wide, low=-1.0, high=1.0, seed=float(4 * seed + index))
                node.replace_input_with(index, b.Cast(b.Add(wide, b.Mul(noise, reach)), to=x.dtype))
    shaken = Subject(graph.label, model, prepare=lambda x: [*graph.prepare(x[:-1]), x[-1]])
    run = shaken.open(names)
    for part in _SHAKES:
        yield run(Sample([*sample.inputs, np.array(part * tolerance, np.float32)], "shaken"))


def _float_inputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None and is_float(value)]


def _permuted(value: ir.Value, tensor: Array) -> Array:
    """In the layout that the node's attributes refer to."""
    perm = metadata.perm(value)
    return tensor.transpose(perm) if perm and not is_stored(value) else tensor
