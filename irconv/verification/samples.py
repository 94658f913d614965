"""Find inputs on which a model runs, and gives numbers that are worth comparing."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from irconv import events
from irconv.errors import InputError
from irconv.graph.read import Array
from irconv.graph.runtime import Allowance, CannotRunError, TooLargeError, weight_bytes
from irconv.limits import LimitError
from irconv.verification.measure import behind, finite_part
from irconv.verification.noise import lrn_drift, nudge_noise
from irconv.verification.ranges import draw, ranges_to_try
from irconv.verification.sizes import MAX_ELEMENTS, Shapes, has_dynamic_axes, shapes_to_try
from irconv.verification.steps import is_random, is_step
from irconv.verification.subject import Sample, Subject, Tensors

_MAX_FAILURES = 600
_MAX_FLAWED = 8
_HEADROOM = 8
"""A sample is steady if rounding moves the outputs by no more than this part of the tolerance."""


def find_samples(subject: Subject, tolerance: float, given: Sample | None = None) -> list[Sample]:
    """Two samples, of different sizes if the model allows it. The first is `given`, if any.

    Raises `CannotRunError` if the subject does not load, and `InputError` if nothing runs.
    """
    search = _Search(subject, tolerance)
    is_dynamic = has_dynamic_axes(subject.model)
    first = search.accept(given) if given else search.best(search.drawn(turn=0))
    if first is None:
        raise _no_sample(search.failure)
    taken = _shapes(first)
    second = None
    if is_dynamic:
        others = search.resized(given) if given else search.drawn(turn=1, avoid=taken)
        if (second := search.best(others)) is None:
            events.warn(
                f"The inputs have dynamic axes, but the source ran only at {describe(taken)}. "
                "No other size was checked."
            )
    if second is None and not given and first.inputs:
        second = search.best(search.drawn(turn=1, only=taken))
    return [first, second] if second else [first]


def describe(shapes: Shapes) -> str:
    return ", ".join(str(list(shape)) for shape in shapes)


def _no_sample(failure: CannotRunError | None) -> InputError:
    """`failure` is that of the first sample that was tried, if one was small enough to try."""
    advice = "give some with --sample, or skip the checks with --no-verify"
    if failure is None:
        excess = f"the inputs have over {MAX_ELEMENTS:,} elements"
        return LimitError.past(
            "samples", f"{excess}.\nMake them smaller with --input-shape, {advice}"
        )
    if isinstance(failure, TooLargeError):
        excess = f"on made-up inputs, {failure}"
        return LimitError.past("memory for one run", f"{excess}.\nIf smaller ones do, {advice}")
    return InputError(
        f"irconv found no inputs on which the source runs: {failure}\n"
        "Give some with --sample FILE.npz, or skip the checks with --no-verify."
    )


def _shapes(sample: Sample) -> Shapes:
    return tuple(array.shape for array in sample.inputs)


class _Search:
    def __init__(self, subject: Subject, tolerance: float) -> None:
        self._subject = subject
        self._tolerance = tolerance
        self._run = subject.open()
        self._jumpy = behind(subject.model, lambda node: is_step(node) or is_random(node))
        self._drift = lrn_drift(subject)
        self.failure: CannotRunError | None = None

    def accept(self, given: Sample) -> Sample:
        try:
            self._subject.remember(given, self._run(given))
        except CannotRunError as error:
            raise InputError(f"The source does not run on {given.description}: {error}") from None
        return given

    def best(self, candidates: Iterable[Sample]) -> Sample | None:
        """The first sample without a flaw, else the least flawed of the first few that run."""
        allowance = Allowance(weight_bytes(self._subject.model))
        best: tuple[tuple[float, ...], Sample, Tensors] | None = None
        tried = 0
        for sample in itertools.islice(candidates, _MAX_FAILURES):
            if outputs := self._try(sample):
                flaws, tried = self._flaws(sample, outputs), tried + 1
                if best is None or flaws < best[0]:
                    best = flaws, sample, outputs
                if not any(flaws) or tried == _MAX_FLAWED:
                    break
            elif allowance.is_spent:
                break
        if best is None:
            return None
        _, sample, outputs = best
        self._subject.remember(sample, outputs)
        return sample

    def _try(self, sample: Sample) -> Tensors | None:
        try:
            outputs = self._run(sample)
            sample.require_fewer(outputs.values(), MAX_ELEMENTS)
        except CannotRunError as error:
            self.failure = self.failure or error.with_traceback(None)
            return None
        return outputs

    def drawn(
        self, *, turn: int, avoid: Shapes | None = None, only: Shapes | None = None
    ) -> Iterator[Sample]:
        """Every size with the likeliest ranges, then every size with the others."""
        model = self._subject.model
        sizes = [only] if only else [s for s in shapes_to_try(model, turn=turn) if s != avoid]
        ranges = list(ranges_to_try(model, turn=turn))
        for some in ranges[:4], ranges[4:]:
            for shapes, bounds in itertools.product(sizes, some):
                ports = enumerate(zip(model.graph.inputs, shapes, bounds, strict=True))
                inputs = [draw(*port, seed=(turn, index)) for index, port in ports]
                spans = ", ".join(f"{low:g}..{high:g}" for low, high in bounds)
                yield Sample(inputs, f"random inputs {describe(shapes)} in {spans}")

    def resized(self, given: Sample) -> Iterator[Sample]:
        """The given sample, cropped or repeated to other sizes."""
        for shapes in shapes_to_try(self._subject.model, turn=0):
            pairs = list(zip(given.inputs, shapes, strict=True))
            if shapes != _shapes(given) and all(x.size and x.ndim == len(s) for x, s in pairs):
                inputs = [_resize(array, shape) for array, shape in pairs]
                yield Sample(inputs, f"{given.description}, resized to {describe(shapes)}")

    def _flaws(self, sample: Sample, outputs: Tensors) -> tuple[float, ...]:
        """Zeros for a good sample."""
        arrays = [array for array in outputs.values() if isinstance(array, np.ndarray)]
        floats = [array for array in arrays if array.dtype.kind == "f" and array.size]
        not_finite = max((1 - finite_part(array) for array in floats), default=0)
        is_empty = any(not array.size for array in arrays)
        smooth = outputs.keys() - self._jumpy
        noise = max(self._drift(sample), nudge_noise(self._run, sample, smooth, outputs))
        return not_finite, is_empty, noise if noise > self._tolerance / _HEADROOM else 0


def _resize(array: Array, shape: Sequence[int]) -> Array:
    for axis, size in enumerate(shape):
        array = array.take(np.arange(size), axis, mode="wrap")
    return array
