"""How far onnxruntime itself can be trusted on a sample."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np

from irconv.graph.edit import remove_unused
from irconv.graph.read import Array, attr, is_op, required
from irconv.graph.runtime import CannotRunError
from irconv.verify.measure import difference, magnitude
from irconv.verify.subject import Sample, Subject, Tensors


def rounding_noise(
    run: Callable[[Sample], Tensors], sample: Sample, names: Iterable[str], outputs: Tensors
) -> dict[str, float]:
    """How far outputs move when each input moves by its last bit, which rerolls all rounding."""
    if not names or not any(array.dtype.kind == "f" for array in sample.inputs):
        return {}
    try:
        moved = run(Sample([_nudged(array) for array in sample.inputs], sample.description))
    except CannotRunError:
        return {}
    errors = {name: difference(moved[name], outputs[name]).error for name in names}
    return {name: error for name, error in errors.items() if math.isfinite(error)}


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
