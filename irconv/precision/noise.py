"""Measure the noise that int8 adds.

The largest error of one element tells little here: at a near tie, sound quantisation moves a
probability by a half. So the error is the root mean square over all samples, relative to the
tensor's standard deviation. An artifact that has lost the signal scores 1 or more.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.errors import MismatchError
from irconv.graph.read import Array, is_op, reads
from irconv.report import Check
from irconv.verification.measure import behind, difference
from irconv.verification.steps import is_random
from irconv.verification.subject import Sample, Subject, is_float

INT8 = 0.25
_LEAST_SPREAD = 0.05
"""A tensor is taken to vary by this part of its size at least, since int8's range includes zero."""
_CHOICES = ("ArgMax", "ArgMin", "Hardmax", "TopK", "NonMaxSuppression", "NonZero", "Compress")


def measure_noise(
    got: Subject, want: Subject, samples: Sequence[Sample], tolerance: float | None
) -> Check:
    """Raises `MismatchError` if any tensor is too noisy."""
    name, data = f"{got.label} against {want.label}", samples[0].description
    events.step(f"Checking the {name}")
    tolerance = INT8 if tolerance is None else tolerance
    tensors = smooth_tensors(want)
    mine, theirs = got.run(samples, tensors), want.run(samples, tensors)
    if not tensors:
        return Check(name, detail="no output follows smoothly from a float tensor")
    pairs = {key: ([x[key] for x in mine], [x[key] for x in theirs]) for key in tensors}
    errors = {key: _noise(*pair) for key, pair in pairs.items()}
    worst = max(errors, key=errors.__getitem__)
    if not errors[worst] <= tolerance:
        raise MismatchError(
            f"The {got.label} differs from the {want.label}: {worst} has an error of "
            f"{errors[worst]:.2g} (root mean square), and {tolerance:g} is allowed.\n"
            f"Checked on {data}. In float32 they agree. Nothing was written.\n"
            "Calibrate with typical inputs in the model's value range, use --precision fp16, "
            "or accept the error with --tolerance.",
            want.layer_of(worst),
        )
    peak = max(difference(_joined(a), _joined(b)).error for a, b in pairs.values())
    count = f"{len(samples)} sample{'s' * (len(samples) > 1)}"
    detail = f"root mean square on {count} of {data}, {tolerance:g} allowed; at most {peak:.1e}"
    if inner := [key for key in tensors if key not in want.outputs]:
        detail += f"; measured at {', '.join(inner)}, before the model chooses"
    return Check(name, errors[worst], tolerance, detail)


def smooth_tensors(graph: Subject) -> list[str]:
    """The float outputs. For one that hangs on a choice, the floats that it is chosen by."""
    jumpy = behind(graph.model, lambda node: is_op(node, *_CHOICES) or is_random(node))
    wanted: set[ir.Value] = set(graph.model.graph.outputs)
    found = []
    for node in reversed(graph.model.graph):
        for value in (value for value in node.outputs if value in wanted):
            if is_float(value) and value.name not in jumpy and value.name in graph.values:
                found.append(value.name)
            elif not is_op(node, "Shape", "Size"):
                wanted.update(reads(node))
    return found[::-1]


def _noise(got: Sequence[Array], want: Sequence[Array]) -> float:
    if [(x.shape, x.dtype) for x in got] != [(x.shape, x.dtype) for x in want]:
        return math.inf
    mine, theirs = _joined(got), _joined(want)
    finite = np.isfinite(theirs)
    mine, theirs = mine[finite], theirs[finite]
    if not np.isfinite(mine).all():
        return math.inf
    spread = max(_rms(theirs - theirs.mean()), _LEAST_SPREAD * _rms(theirs)) if theirs.size else 0
    return _rms(mine - theirs) / (spread or 1)


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays])


def _rms(array: Array) -> float:
    return math.sqrt(np.square(array, dtype=np.float64).sum() / max(array.size, 1))
