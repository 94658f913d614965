"""Find inputs on which a model runs, and gives numbers that are worth comparing."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.checking.decisions import is_random, is_step
from irconv.checking.hidden import is_all_nan
from irconv.checking.measures import default_tolerance, finite_part
from irconv.checking.noise import HEADROOM, lrn_drift, nudge_noise
from irconv.checking.samples.axes import Axes, Shapes
from irconv.checking.samples.dry_run import DryRun
from irconv.checking.samples.further import Further
from irconv.checking.samples.masks import find_mask
from irconv.checking.samples.ranges import Range, draw, ranges_to_try
from irconv.checking.samples.resizing import resize
from irconv.checking.samples.sizes import (
    MAX_ELEMENTS,
    describe,
    has_dynamic_axes,
    is_small,
    shapes_of,
    shapes_to_try,
    sizes_to_try,
)
from irconv.checking.subject import Sample, Subject, Tensors
from irconv.errors import InputError
from irconv.graph import metadata
from irconv.graph.dataflow import downstream, from_inputs
from irconv.graph.dims import dims
from irconv.graph.read import Array, is_op
from irconv.graph.window import POOLS
from irconv.limits import LimitError
from irconv.runtime.partition import weight_bytes
from irconv.runtime.sessions import Allowance, CannotRunError, TooLargeError

_MAX_FAILURES = 600
_MAX_FLAWED = 8
_MAX_FURTHER, _MAX_WISHES = 12, 32
_SECONDS, _LEAST_TRIES = 10, 4
"""After so long, and so many tries, the next failure ends the search for a sample."""
_CHEAP = 1 << 32
"""Up to so many bytes of weights times input elements, a run costs no more than a dry run."""
_TINY = 1e-3


def find_samples(
    subject: Subject, given: Sample | None = None, other: ir.Model | None = None
) -> list[Sample]:
    """Two samples, of different sizes if the model allows it, and those that its graph asks for.

    The first is `given`, if any. A given one that would hide the weights is joined by a synthetic
    one. Those that the frontend knows to be typical come before any that are drawn at random.
    The constants of `other`, a model with the same inputs, ask for samples too.
    Raises `CannotRunError` if the subject does not load, and `InputError` if nothing runs.
    """
    search = _Search(subject)
    is_dynamic = has_dynamic_axes(subject.model)
    typical = [sample for sample in _typical(subject.model) if search.best([sample])]
    first = search.accept(given) if given else typical.pop(0) if typical else None
    if (first := first or search.best(search.drawn(turn=0))) is None:
        raise _no_sample(search.failure)
    taken = shapes_of(first)
    joined = search.best(search.completed(given)) if given else None
    second = typical.pop(0) if typical else None
    if second is None and is_dynamic:
        others = search.resized(joined or given) if given else search.drawn(turn=1, avoid=taken)
        if (second := search.best(others)) is None:
            events.warn(
                f"The inputs have dynamic axes, but the source ran only at {describe(taken)}. "
                "No other size was checked."
            )
    if second is None and not given and first.inputs:
        second = search.best(search.drawn(turn=1, only=taken))
    samples = [sample for sample in (first, joined, second, *typical) if sample]
    search.extend(samples, joined or first, other)
    return samples


def failures(subject: Subject, samples: Sequence[Sample]) -> dict[Sample, CannotRunError]:
    """The samples on which another subject does not run. It keeps the results of the rest."""
    run, found = subject.open(), {}
    for sample in samples:
        try:
            subject.remember(sample, run(sample))
        except CannotRunError as error:
            found[sample] = error.with_traceback(None)
    return found


def without_refused(subject: Subject, samples: Sequence[Sample]) -> list[Sample]:
    """Leave out the further samples that it does not take, as a framework may check its inputs."""
    refused: Container[Sample] = ()
    if any(sample.is_further for sample in samples):
        with suppress(CannotRunError):
            refused = failures(subject, samples)
    return [sample for sample in samples if not (sample.is_further and sample in refused)]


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
        if is_flat or (slices == slices[:1]).all():  # as in a black channel, or a grey image
            return True
    return False


def _typical(model: ir.Model) -> Iterator[Sample]:
    """Those that fit the inputs as they are now, after a cut or an edit."""
    ports = model.graph.inputs
    for arrays in metadata.samples(model):
        inputs = [arrays[port.name] for port in ports if port.name and port.name in arrays]
        if len(inputs) == len(ports) and all(map(_fits, inputs, ports)):
            yield Sample(inputs, f"typical inputs {describe(tuple(x.shape for x in inputs))}")


def _fits(array: Array, port: ir.Value) -> bool:
    sizes = dims(port) or ()
    shape = np.transpose(array, metadata.perm(port)).shape if metadata.perm(port) else array.shape
    return len(sizes) == len(shape) and all(
        size == own for size, own in zip(sizes, shape, strict=True) if isinstance(size, int)
    )


def _no_sample(failure: CannotRunError | None) -> InputError:
    """`failure` is that of the first sample that was tried, if one was small enough to try."""
    advice = "give some with --sample, or skip the checks with --no-verify"
    if failure is None:
        excess = f"the inputs have over {MAX_ELEMENTS:,} elements"
        return LimitError.past(
            "samples", f"{excess}.\nMake them smaller with --input-shape, {advice}"
        )
    if isinstance(failure, TooLargeError):
        excess = f"on synthetic inputs, {failure}"
        return LimitError.past("memory for one run", f"{excess}.\nIf smaller ones do, {advice}")
    return InputError(
        f"irconv found no inputs on which the source runs: {failure}\n"
        "Give some with --sample FILE.npz, or skip the checks with --no-verify."
    )


def _budget() -> Allowance:
    allowance = Allowance(0)
    allowance.seconds = _SECONDS
    return allowance


def _spans(ranges: Sequence[Range]) -> str:
    runs = ((f"{min(x):g}..{max(x):g}", len(list(run))) for x, run in itertools.groupby(ranges))
    return ", ".join(f"{n} of {text}" if n > 2 else ", ".join([text] * n) for text, n in runs)


class _Search:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._tolerance = default_tolerance(subject.model)
        self._run = subject.open()
        self._jumpy = _jumpy(subject.model)
        self._drift = lrn_drift(subject)
        self._dry_run, self._weights = DryRun(subject.model), weight_bytes(subject.model)
        masks = enumerate(map(find_mask, subject.model.graph.inputs))
        self._masks = {index for index, found in masks if found and found.is_certain}
        self.failure: CannotRunError | None = None

    def accept(self, given: Sample) -> Sample:
        try:
            self._subject.remember(given, self._run(given))
        except CannotRunError as error:
            raise InputError(f"The source does not run on {given.description}: {error}") from None
        return given

    def best(self, candidates: Iterable[Sample | None]) -> Sample | None:
        """The first sample without a flaw, else the least flawed of the first few that run.

        None among the candidates stands for one that was ruled out: that takes time too.
        """
        budget, tried, failed = _budget(), 0, 0
        best: tuple[tuple[float, ...], Sample, Tensors] | None = None
        for sample in itertools.islice(candidates, _MAX_FAILURES):
            if sample and (outputs := self._try(sample)):
                flaws, tried = self._flaws(sample, outputs), tried + 1
                if best is None or flaws < best[0]:
                    best = flaws, sample, outputs
                if not any(flaws) or tried == _MAX_FLAWED:
                    break
            elif (failed := failed + 1) >= _LEAST_TRIES and budget.is_spent:
                break
        if best is None:
            return None
        _, sample, outputs = best
        self._subject.remember(sample, outputs)
        return sample

    def extend(self, samples: list[Sample], base: Sample, other: ir.Model | None) -> None:
        """Add, for each wish, the first sample that is as good as the first ones."""
        results = self._subject.run(samples)
        finite = [name for name in results[0] if not any(_lost(x[name]) for x in results)]
        is_steady = functools.cache(lambda: not self._flaws(base, results[samples.index(base)])[2])

        costs: list[float] = []

        def is_kept(sample: Sample) -> bool:
            grows = sum(x.size for x in sample.inputs) > 2 * sum(x.size for x in base.inputs)
            cost = self._cost(shapes_of(sample)) if grows else 0
            if sum(costs) + cost > 1 or self._is_too_small(sample, base):
                return False
            if not (outputs := self._try(sample)) or any(_lost(outputs[x]) for x in finite):
                return False
            if not grows and self._flaws(sample, outputs)[2] > self._tolerance and is_steady():
                return False
            self._subject.remember(sample, outputs)
            costs.append(cost)
            return True

        most, budget = len(samples) + _MAX_FURTHER, _budget()
        wishes = Further(self._subject.model, samples, base, other).wishes()
        for wish in itertools.islice(wishes, _MAX_WISHES):
            with suppress(LimitError):  # it does not end on these values
                for index, sample in enumerate(wish, 1):
                    if is_kept(sample):
                        samples.append(sample)
                        break
                    if index >= _LEAST_TRIES and budget.is_spent:
                        break
            if len(samples) == most:
                break

    def _is_too_small(self, sample: Sample, base: Sample) -> bool:
        """For a pool. Only onnxruntime would run on it."""
        shapes, usual = shapes_of(sample), shapes_of(base)
        if shapes == usual or not any(is_op(node, *POOLS) for node in self._subject.model.graph):
            return False
        return self._dry_run(shapes).overhangs > self._dry_run(usual).overhangs

    def _try(self, sample: Sample) -> Tensors | None:
        if self.failure or sample.is_further:
            events.step(f"Trying {sample.description}")
        try:
            outputs = self._run(sample)
            sample.require_fewer(outputs.values(), MAX_ELEMENTS)
        except CannotRunError as error:
            self.failure = self.failure or error.with_traceback(None)
            return None
        return outputs

    def drawn(
        self, *, turn: int, avoid: Shapes | None = None, only: Shapes | None = None
    ) -> Iterator[Sample | None]:
        """Every size with the likeliest ranges, then every size with the others."""
        model = self._subject.model
        sizes = [only] if only else [x for x in shapes_to_try(model, turn=turn) if x != avoid]
        ranges = list(ranges_to_try(model, turn=turn))

        def samples(shapes: Shapes, some: Sequence[Sequence[Range]]) -> Iterator[Sample]:
            for bounds in some:
                ports = enumerate(zip(model.graph.inputs, shapes, bounds, strict=True))
                inputs = [draw(*port, seed=(turn, index)) for index, port in ports]
                yield Sample(inputs, f"random inputs {describe(shapes)} in {_spans(bounds)}")

        yield from self._likeliest_first(sizes, lambda shapes: samples(shapes, ranges[:4]))
        for shapes in sizes:
            is_likely = shapes == sizes[0] or self._is_likely(shapes)
            yield from samples(shapes, ranges[4:]) if is_likely else ()

    def _likeliest_first(
        self, sizes: Sequence[Shapes], samples: Callable[[Shapes], Iterator[Sample]]
    ) -> Iterator[Sample | None]:
        """Sizes that the graph does not fit get one try at the end: the graph may be at fault."""
        unfit = []
        for index, shapes in enumerate(sizes):
            if not index or self._is_likely(shapes):
                yield from samples(shapes)
            else:
                unfit += [shapes] * (self._dry_run(shapes).cost <= 1)
                yield None
        for shapes in unfit[:_MAX_FLAWED]:
            yield from itertools.islice(samples(shapes), 1)

    def _is_likely(self, shapes: Shapes) -> bool:
        return self._is_cheap(shapes) or ((x := self._dry_run(shapes)).fits and x.cost <= 1)

    def _is_cheap(self, shapes: Shapes) -> bool:
        elements = sum(int(np.prod(shape)) for shape in shapes)
        return max(self._weights, elements) * elements <= _CHEAP

    def _cost(self, shapes: Shapes) -> float:
        forecast = self._dry_run(shapes)
        return forecast.cost if forecast.is_complete or self._is_cheap(shapes) else math.inf

    def completed(self, given: Sample) -> Iterator[Sample]:
        """The given sample, with synthetic values in each input that hides the weights."""
        [outputs] = self._subject.run([given])
        is_lost = any(is_all_nan([output]) for output in outputs.values())
        replaced = [(is_lost and x.dtype.kind == "f") or hides_weights(x) for x in given.inputs]
        for drawn in filter(
            None, self.drawn(turn=0, only=shapes_of(given)) if any(replaced) else ()
        ):
            choices = zip(replaced, drawn.inputs, given.inputs, strict=True)
            inputs = [new if is_replaced else old for is_replaced, new, old in choices]
            yield Sample(inputs, f"{drawn.description}, beside {given.description}")

    def resized(self, given: Sample) -> Iterator[Sample | None]:
        """The given sample, cropped or repeated to other sizes that are related as its own are."""
        axes = Axes(self._subject.model, taken := shapes_of(given))
        sizes = {axes.shapes(each): each for each in sizes_to_try(axes, turn=0)}

        def samples(shapes: Shapes) -> Iterator[Sample]:
            if inputs := resize(given.inputs, axes, sizes[shapes]):
                yield Sample(inputs, f"{given.description}, resized to {describe(shapes)}")

        return self._likeliest_first([x for x in sizes if x != taken and is_small(x)], samples)

    def _flaws(self, sample: Sample, outputs: Tensors) -> tuple[float, ...]:
        """Zeros for a good sample."""

        def run(nudged: Sample) -> Tensors:  # a mask's ones are exact
            pairs = enumerate(zip(sample.inputs, nudged.inputs, strict=True))
            return self._run(Sample([x if i in self._masks else y for i, (x, y) in pairs], ""))

        not_finite = max(map(_lost, outputs.values()), default=0)
        is_empty = any(isinstance(x, np.ndarray) and not x.size for x in outputs.values())
        smooth = outputs.keys() - self._jumpy
        noise = max(self._drift(sample), nudge_noise(run, sample, smooth, outputs))
        return not_finite, is_empty, noise if noise > self._tolerance / HEADROOM else 0


def _jumpy(model: ir.Model) -> set[str]:
    """Tensors whose jumps a check can excuse. It cannot follow a step within a subgraph."""
    data = from_inputs(model)
    steps = {node for node in model.graph if is_step(node) and node.outputs[0].name in data}
    return downstream(model, lambda node: node in steps or is_random(node))


def _lost(result: Array) -> float:
    """The part of its elements that are not finite."""
    is_float = isinstance(result, np.ndarray) and result.dtype.kind == "f" and result.size
    return 1 - finite_part(result) if is_float else 0
