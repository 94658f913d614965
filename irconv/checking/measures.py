"""How far two tensors are apart, and how far they may be."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.decisions import is_choice, is_random
from irconv.checking.subject import Tensors, fits_numpy, is_float
from irconv.graph.dataflow import downstream
from irconv.graph.moves import MOVES, origin
from irconv.graph.read import Array, is_op, is_stored

SINGLE, HALF, INT8 = 1e-4, 1e-2, 0.25
_SHORT_FLOATS = {ir.DataType.FLOAT16: HALF, ir.DataType.BFLOAT16: 8 * HALF}
_PIECE, _GLANCE = 1 << 14, 31
_EXPONENTS = range(-100, 129)
"""Of the powers of two that group values by size. Smaller values count to the first."""
_SMALL = 5
"""A value is small beside one whose exponent is larger by this."""
_MIXING = ("Concat", "Mul", "Add", "Gemm", "MatMul")
"""Operators whose columns may have units of their own. After others, small ones are just off."""
_COLUMN = 16
"""So many values must be small before their column counts as small."""
_LEAST_SPREAD = 0.05
"""A tensor is taken to vary by this part of its size at least, since int8's range includes zero."""


@dataclasses.dataclass(frozen=True)
class Difference:
    error: float
    """Infinite where no tolerance makes up for it."""
    reason: str = ""
    """What is wrong, where the error does not tell."""
    small: Mapping[int, float] = dataclasses.field(default_factory=dict)
    """For small values that differ too much: by their exponent, the largest gap."""

    @property
    def worst(self) -> float:
        """The error, or that of some small values relative to their own size."""
        return max([self.error, *(gap / 2.0**exponent for exponent, gap in self.small.items())])


class Measure:
    """For floats: `max abs(candidate - reference) / max abs(reference)`.

    A tensor may have the error that suits the shortest float which it is computed in.
    """

    is_pooled = False
    """Whether the error is one over all samples. It is then taken as it is, with no excuse."""
    covers = True
    """Whether the two sides should agree on any values, and not just on typical ones."""
    skipped: Collection[str] = ()
    """The tensors that it cannot judge."""

    def __init__(self, *models: ir.Model, tolerance: float | None = None) -> None:
        """`tolerance` is the user's, and holds for every tensor."""
        self.is_strict = tolerance is not None
        self._least = SINGLE if tolerance is None else tolerance
        self._tolerances: dict[str, float] = {}
        self._probabilities: set[str | None] = set()
        for model in models:
            self.add(model)

    def add(self, model: ir.Model) -> None:
        """Learn the tensors of one more graph."""
        outputs = model.graph.outputs
        self._probabilities |= {v.name for v in outputs if is_op(origin(v), "Softmax")}
        for name, allowed in () if self.is_strict else _short_float_tolerances(model):
            self._tolerances[name] = max(allowed, self.tolerance(name))

    def tolerance(self, name: str) -> float:
        return self._tolerances.get(name, self._least)

    def difference(self, name: str, candidate: Array, reference: Array) -> Difference:
        found, allowed = difference(candidate, reference), self.tolerance(name)
        if not 0 < found.error <= allowed or not isinstance(reference, np.ndarray):
            return found
        small = _small_gaps(candidate, reference, found.error, allowed, name in self._probabilities)
        if not small:
            return found
        worst = max(small, key=lambda exponent: small[exponent] / 2.0**exponent)
        reason = f"differs by {small[worst]:.1e} in values below {2.0**worst:.2g}"
        return Difference(found.error, reason, small)

    def is_fault(self, name: str, found: Difference) -> bool:
        return bool(found.reason) or not found.error <= self.tolerance(name)


class HalfMeasure(Measure):
    """For `--precision fp16`, whose graph does not show the types. Small values do not count."""

    covers = False

    def __init__(self, *, tolerance: float | None = None) -> None:
        super().__init__(tolerance=HALF if tolerance is None else tolerance)

    def difference(self, name: str, candidate: Array, reference: Array) -> Difference:
        return difference(candidate, reference)


class QuantisedMeasure(Measure):
    """For int8: `rms(candidate - reference) / std(reference)`, over all samples.

    The largest gap tells little: at a near tie, sound quantisation moves a probability by a half.
    A tensor that has lost the signal scores 1 or more. What follows a choice is not judged.
    Columns of an output that are small on every sample, as scores beside boxes, are judged apart.
    Probabilities go together: one that is near zero throughout is off, and has no unit of its own.
    """

    is_pooled, covers = True, False

    def __init__(self, model: ir.Model, *, tolerance: float | None = None) -> None:
        super().__init__(tolerance=INT8 if tolerance is None else tolerance)
        outputs = model.graph.outputs
        self.skipped = downstream(model, lambda node: is_choice(node) or is_random(node))
        self.skipped |= {v.name or "" for v in outputs if not (fits_numpy(v) and is_float(v))}
        self._mixed = {port.name for port in outputs if is_op(origin(port), *_MIXING)}
        self._probabilities = {port.name for port in outputs if _joins_probabilities(port)}

    def difference(self, name: str, candidate: Array, reference: Array) -> Difference:
        if reference.dtype.kind != "f" or candidate.shape != reference.shape:
            return difference(candidate, reference)
        finite = np.isfinite(reference)
        if not np.isfinite(candidate[finite]).all():
            return Difference(math.inf, "has NaN or infinity in other places")
        parts = [finite]
        sizes = np.where(finite, np.abs(reference), 0)
        axes = [n for n, size in enumerate(reference.shape) if reference.size >= _COLUMN * size]
        limit = sizes.max(initial=0) / 2**_SMALL
        has_units = name in self._mixed and (limit > 1 or name not in self._probabilities)
        for axis in filter(None, axes) if has_units else ():
            others = tuple(other for other in range(reference.ndim) if other != axis)
            largest = sizes.max(others, keepdims=True, initial=0)
            parts.append(finite & (largest > 0) & (largest < limit))
        return Difference(max(_noise(candidate[part], reference[part]) for part in parts))


def pooled(results: Sequence[Tensors], names: Sequence[str]) -> Tensors:
    """Each tensor over all samples."""

    def stacked(arrays: Sequence[Array]) -> Array:
        is_even = len({array.shape for array in arrays}) == 1
        return np.stack(arrays) if is_even else np.concatenate([array.ravel() for array in arrays])

    return {name: stacked([tensors[name] for tensors in results]) for name in names}


def _joins_probabilities(value: ir.Value) -> bool:
    node = origin(value)
    if node and is_op(node, "Concat"):
        return any(map(_joins_probabilities, filter(None, node.inputs)))
    return is_op(node, "Sigmoid", "Softmax")


def default_tolerance(model: ir.Model) -> float:
    """The largest that any tensor of the graph has."""
    return max((allowed for _, allowed in _short_float_tolerances(model)), default=SINGLE)


def _short_float_tolerances(model: ir.Model) -> Iterator[tuple[str, float]]:
    """Weights that are only stored in a short float do not make a graph compute in it."""
    types = {value.dtype for node in model.graph.all_nodes() for value in node.outputs}
    for dtype in (dtype for dtype in _SHORT_FLOATS if dtype in types):

        def computes_in_it(node: ir.Node, dtype: ir.DataType = dtype) -> bool:
            moves_weight = is_op(node, *MOVES) and all(map(is_stored, node.inputs))
            return not moves_weight and any(value.dtype == dtype for value in node.outputs)

        yield from ((name, _SHORT_FLOATS[dtype]) for name in downstream(model, computes_in_it))


def difference(candidate: Array, reference: Array) -> Difference:
    """Floats by their error. Shapes, types, integers and what is not finite must be equal."""
    if not isinstance(candidate, np.ndarray) or not isinstance(reference, np.ndarray):
        return _of_sequences(candidate, reference)
    if candidate.shape != reference.shape:
        shapes = list(candidate.shape), list(reference.shape)
        return Difference(math.inf, "has the shape {}, not {}".format(*shapes))
    is_text = {candidate.dtype.kind, reference.dtype.kind} <= set("OU")
    if candidate.dtype != reference.dtype and not is_text:
        return Difference(math.inf, f"has the type {candidate.dtype}, not {reference.dtype}")
    if reference.dtype.kind != "f":
        count = np.count_nonzero(candidate != reference)
        reason = f"differs in {count:,} of {reference.size:,} elements"
        return Difference(math.inf, reason) if count else Difference(0.0)
    gap = _largest_gap(candidate, reference)
    if not math.isfinite(gap):
        finite = np.isfinite(reference) & np.isfinite(candidate)
        if not np.array_equal(candidate[~finite], reference[~finite], equal_nan=True):
            return Difference(math.inf, "has NaN or infinity in other places")
        gap = _largest_gap(candidate[finite], reference[finite])
    return Difference(gap and gap / magnitude(reference))


def _small_gaps(
    candidate: Array, reference: Array, error: float, tolerance: float, is_probability: bool
) -> dict[int, float]:
    """The small values that are off by more than the tolerance, relative to their own size.

    A sum that happens to be near zero has the gap of its large neighbours, and is left out. No
    probability is such a sum, but its relative error grows with the logit behind it.
    """
    size = magnitude(reference)
    top, floor = math.frexp(size)[1], float(np.finfo(reference.dtype).tiny)

    def too_large(gaps: Mapping[int, float], others: Mapping[int, float]) -> dict[int, float]:
        return {
            exponent: gap
            for exponent, gap in gaps.items()
            if exponent <= top - _SMALL
            if gap > max(tolerance * (top - exponent) * 2.0**exponent, floor)
            if is_probability
            or gap > tolerance / 8 * 2.0**top
            or all(gap > 2 * others[larger] for larger in others if larger >= exponent + _SMALL)
        }

    # Mostly, a few elements show that large values are as far off as any small one can be.
    if reference.size > _GLANCE * _PIECE:
        some = (array.flat[::_GLANCE] for array in (candidate, reference))
        if not too_large(dict.fromkeys(_EXPONENTS, error * size), gaps_by_exponent(*some)):
            return {}
    gaps = gaps_by_exponent(candidate, reference)
    return too_large(gaps, gaps)


def gaps_by_exponent(candidate: Array, reference: Array) -> dict[int, float]:
    """The largest gap among the values of each size. Zeros count as a thousandth of the largest."""
    gaps, zero = np.zeros(len(_EXPONENTS)), magnitude(reference) / 1024
    with np.errstate(all="ignore"):
        for x, y in in_pieces(candidate, reference):
            exponents = np.frexp(np.where(y == 0, zero, y))[1] - _EXPONENTS[0]
            gap = np.nan_to_num(np.abs(x - y), posinf=0).astype(float)
            np.maximum.at(gaps, exponents.clip(0, len(gaps) - 1), gap)
    return {exponent: float(gap) for exponent, gap in zip(_EXPONENTS, gaps, strict=True) if gap}


def in_pieces(*arrays: Array) -> Iterator[Sequence[Array]]:
    """Floats of one shape side by side, in float32 at least, and so few that they fit the cache."""
    wide = [np.promote_types(array.dtype, np.float32) for array in arrays]
    for pieces in np.nditer(
        arrays, ("external_loop", "buffered", "zerosize_ok"), op_dtypes=wide, buffersize=_PIECE
    ):
        yield pieces if isinstance(pieces, tuple) else [pieces]


def magnitude(array: Array) -> float:
    """What errors are relative to: the largest finite element, or 1 if all are zero."""
    largest = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    if not math.isfinite(largest):
        largest = float(np.abs(array).max(initial=0, where=np.isfinite(array)))
    # Below this, frameworks that flush subnormal numbers to zero part from those that do not.
    floor = float(np.finfo(np.promote_types(array.dtype, np.float32)).tiny) / SINGLE**2
    return max(largest, floor) if largest else 1.0


def finite_part(array: Array) -> float:
    """The part of a float tensor's elements that are neither NaN nor infinite."""
    return np.count_nonzero(np.isfinite(array)) / array.size


def _largest_gap(first: Array, second: Array) -> float:
    """Not finite if any element is not."""
    with np.errstate(all="ignore"):
        return float(np.max([np.abs(x - y).max() for x, y in in_pieces(first, second)], initial=0))


def _of_sequences(candidate: object, reference: object) -> Difference:
    if candidate is None and reference is None:
        return Difference(0.0)
    if (
        isinstance(candidate, list | tuple)
        and isinstance(reference, list | tuple)
        and len(candidate) == len(reference)
    ):
        parts = map(difference, candidate, reference)
        return max(parts, key=lambda part: part.error, default=Difference(0.0))
    return Difference(math.inf, "is a sequence of another length, or none")


def _noise(candidate: Array, reference: Array) -> float:
    mean = reference.sum(dtype=float) / max(reference.size, 1)
    spread = max(_rms(reference - mean), _LEAST_SPREAD * _rms(reference))
    return _rms(candidate - reference) / (spread or 1)


def _rms(array: Array) -> float:
    return math.sqrt(np.square(array, dtype=np.float64).sum() / max(array.size, 1))
