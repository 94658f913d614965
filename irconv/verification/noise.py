"""How far onnxruntime itself can be trusted on a sample."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.edit import remove_unused
from irconv.graph.moves import MOVES
from irconv.graph.read import Array, attr, is_op, required
from irconv.graph.runtime import CannotRunError
from irconv.verification.measure import behind, difference, magnitude
from irconv.verification.steps import is_step
from irconv.verification.subject import Sample, Subject, Tensors

_TRIALS = 4
_ROUNDING = {ir.DataType.FLOAT: 2.0**-23, ir.DataType.FLOAT16: 2.0**-11}


def rounding_noise(graph: Subject, sample: Sample, names: Collection[str]) -> dict[str, float]:
    """How far tensors move when every operand in the graph is off by about its rounding.

    No other runtime can be expected to come closer than this.
    """
    model = graph.model.clone()
    ports = set(model.graph.inputs)
    data = behind(model, lambda n: not is_op(n, "Shape", "Size") and not ports.isdisjoint(n.inputs))
    for seed, node in enumerate(list(model.graph)):
        if is_step(node) or is_op(node, *MOVES, "Shape", "Size"):
            continue
        b = Builder(model, node)
        for index, x in enumerate(node.inputs):
            if x and x.dtype in _ROUNDING and (x in ports or x.name in data):
                wide, size = b.Cast(x, to=ir.DataType.FLOAT), _ROUNDING[x.dtype]
                span = {"low": -size, "high": size, "seed": float(4 * seed + index)}
                noisy = b.Mul(wide, b.Add(b.RandomUniformLike(wide, **span), 1.0))
                node.replace_input_with(index, b.Cast(noisy, to=x.dtype))
    [exact] = graph.run([sample], names)
    run = Subject(graph.label, model, prepare=graph.prepare).open(names)
    trials = [run(sample) for _ in range(_TRIALS)]
    return {name: _largest((trial[name], exact[name]) for trial in trials) for name in names}


def nudge_noise(
    run: Callable[[Sample], Tensors], sample: Sample, names: Collection[str], outputs: Tensors
) -> float:
    """A cheap guess at it: how far outputs move when each input moves by its last bit."""
    if not names or not any(array.dtype.kind == "f" for array in sample.inputs):
        return 0
    try:
        moved = run(Sample([_nudged(array) for array in sample.inputs], sample.description))
    except CannotRunError:
        return 0
    return _largest((moved[name], outputs[name]) for name in names)


def _largest(pairs: Iterable[tuple[Array, Array]]) -> float:
    return max(filter(math.isfinite, (difference(*pair).error for pair in pairs)), default=0)


def _nudged(array: Array) -> Array:
    if array.dtype.kind != "f":
        return array
    is_up = np.random.default_rng(0).integers(2, size=array.shape, dtype=bool)
    return np.asarray(np.nextafter(array, np.where(is_up, array * 2, array / 2)))


def lrn_drift(subject: Subject) -> Callable[[Sample], float]:
    """Estimates an error that no nudge shows.

    onnxruntime's LRN keeps a running sum over the channels, and what a large one leaves behind in
    it spoils the small ones that follow.
    """
    if not any(is_op(node, "LRN") for node in subject.model.graph):
        return lambda sample: 0.0
    model = subject.model.clone()
    nodes = [node for node in model.graph if is_op(node, "LRN")]
    model.graph.outputs.clear()
    model.graph.outputs.extend(dict.fromkeys(v for n in nodes for v in (required(n), *n.outputs)))
    remove_unused(model)
    run = Subject(subject.label, model, prepare=subject.prepare).open()

    def drift(sample: Sample) -> float:
        tensors, errors = run(sample), [0.0]
        for node in nodes:
            x, y = (tensors[value.name or ""] for value in (required(node), node.outputs[0]))
            gain = attr(node, "alpha", 1e-4) / attr(node, "size")
            divisors = attr(node, "bias", 1.0) + gain * np.square(x, dtype=float)
            residue = np.finfo(np.float32).eps * divisors.max(1, keepdims=True, initial=0)
            errors.append(float((np.abs(y) * residue / divisors).max(initial=0)) / magnitude(y))
        return max(errors)

    return drift
