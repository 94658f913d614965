"""Find inputs on which a model runs, and gives numbers that are worth comparing."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from irconv import events
from irconv.checking.decisions import is_random, is_step
from irconv.checking.hidden import is_all_nan
from irconv.checking.measures import default_tolerance, finite_part
from irconv.checking.noise import lrn_drift, nudge_noise
from irconv.checking.samples.ranges import draw, ranges_to_try
from irconv.checking.samples.sizes import MAX_ELEMENTS, Shapes, has_dynamic_axes, shapes_to_try
from irconv.checking.subject import Sample, Subject, Tensors
from irconv.errors import InputError
from irconv.graph.dataflow import downstream
from irconv.graph.metadata import perm
from irconv.graph.read import Array
from irconv.limits import LimitError
from irconv.runtime.partition import weight_bytes
from irconv.runtime.sessions import Allowance, CannotRunError, TooLargeError

_MAX_FAILURES = 600
_MAX_FLAWED = 8
_TINY = 1e-3
_HEADROOM = 8
"""A sample is steady if rounding moves the outputs by no more than this part of the tolerance."""


def find_samples(subject: Subject, given: Sample | None = None) -> list[Sample]:
    """Two samples, of different sizes if the model allows it. The first is `given`, if any.

    A given one that would hide the weights is joined by a made-up one.
    Raises `CannotRunError` if the subject does not load, and `InputError` if nothing runs.
    """
    search = _Search(subject)
    is_dynamic = has_dynamic_axes(subject.model)
    first = search.accept(given) if given else search.best(search.drawn(turn=0))
    if first is None:
        raise _no_sample(search.failure)
    taken = _shapes(first)
    joined = search.best(search.completed(given)) if given else None
    second = None
    if is_dynamic:
        others = search.resized(joined or given) if given else search.drawn(turn=1, avoid=taken)
        if (second := search.best(others)) is None:
            events.warn(
                f"The inputs have dynamic axes, but the source ran only at {describe(taken)}. "
                "No other size was checked."
            )
    if second is None and not given and first.inputs:
        second = search.best(search.drawn(turn=1, only=taken))
    return [sample for sample in (first, joined, second) if sample]


def hides_weights(array: Array) -> bool:
    """Whether an input is unlike varied data: it holds NaN, is tiny, or is even in some part."""
    if not array.size or array.dtype.kind not in "biuf":
        return False
    if array.dtype.kind == "f" and not (np.isfinite(array).all() and array.max() > _TINY):
        return True
    if np.count_nonzero(array) <= array.size * 2 / 3:
        return True
    for axis in (axis for axis, size in enumerate(array.shape) if size > 1):
        slices = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
        is_flat = slices.shape[1] > 1 and (slices == slices[:, :1]).all(1).any()
        if is_flat or (slices == slices[:1]).all():  # as in a black channel, or a grey picture
            return True
    return False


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
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._tolerance = default_tolerance(subject.model)
        self._run = subject.open()
        self._jumpy = downstream(subject.model, lambda node: is_step(node) or is_random(node))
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
        sizes = [only] if only else [shapes for shapes in self._shapes(turn) if shapes != avoid]
        ranges = list(ranges_to_try(model, turn=turn))
        for some in ranges[:4], ranges[4:]:
            for shapes, bounds in itertools.product(sizes, some):
                ports = enumerate(zip(model.graph.inputs, shapes, bounds, strict=True))
                inputs = [draw(*port, seed=(turn, index)) for index, port in ports]
                spans = ", ".join(f"{low:g}..{high:g}" for low, high in bounds)
                yield Sample(inputs, f"random inputs {describe(shapes)} in {spans}")

    def completed(self, given: Sample) -> Iterator[Sample]:
        """The given sample, with made-up values in each input that hides the weights."""
        [outputs] = self._subject.run([given])
        is_lost = any(is_all_nan([output]) for output in outputs.values())
        replaced = [(is_lost and x.dtype.kind == "f") or hides_weights(x) for x in given.inputs]
        for drawn in self.drawn(turn=0, only=_shapes(given)) if any(replaced) else ():
            choices = zip(replaced, drawn.inputs, given.inputs, strict=True)
            inputs = [new if is_replaced else old for is_replaced, new, old in choices]
            yield Sample(inputs, f"{drawn.description}, beside {given.description}")

    def _shapes(self, turn: int) -> Iterator[Shapes]:
        """In the source's layout, as samples are."""
        model = self._subject.model
        orders = [np.argsort(perm(port) or ()) for port in model.graph.inputs]
        for shapes in shapes_to_try(model, turn=turn):
            pairs = zip(shapes, orders, strict=True)
            yield tuple(tuple(shape[axis] for axis in order) or shape for shape, order in pairs)

    def resized(self, given: Sample) -> Iterator[Sample]:
        """The given sample, cropped or repeated to other sizes."""
        for shapes in self._shapes(turn=0):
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
