"""Samples for what the first ones do not reach, as far as the graph tells how to reach it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.samples.axes import Axes, Sizes
from irconv.checking.samples.edges import Threshold, edge_values, size_limits, size_thresholds
from irconv.checking.samples.masks import find_mask
from irconv.checking.samples.resizing import resize
from irconv.checking.samples.sizes import describe, is_small, shapes_of, sizes_to_try
from irconv.checking.samples.uses import follow, index_ranges
from irconv.checking.subject import Sample
from irconv.graph.dims import Dim, dims, evaluate, is_static, measure, names_in, solve, substitute
from irconv.graph.metadata import perm
from irconv.graph.read import Array, is_op, operand

Planted = Mapping[int, Sequence[float]]
"""Values to put into inputs, by the inputs' places."""

_OTHER_SIZES = 32
_SLACK = 3
"""Positions may begin after 0 in ways that are not followed."""
_ALONG_STEPS = ("Attention", "CumSum", "Softmax", "Trilu")
_RECURRENT = ("GRU", "LSTM", "RNN", "Scan")


def has_negative_indices(model: ir.Model, sample: Sample) -> bool:
    """ONNX counts these from the end, and most frameworks refuse them."""
    pairs = zip(model.graph.inputs, sample.inputs, strict=True)
    return any(
        x.dtype.kind == "i" and (x < 0).any() and any(index_ranges(follow(p))) for p, x in pairs
    )


class Further:
    """Variations of `base`, which is among the `samples`. `other` has the inputs of `model`."""

    def __init__(
        self, model: ir.Model, samples: list[Sample], base: Sample, other: ir.Model | None
    ) -> None:
        """The caller adds to `samples` those that it keeps."""
        self._model, self._other, self._samples, self._base = model, other, samples, base
        self._axes = Axes(model, shapes_of(base))
        twins = zip(*(each.graph.inputs for each in (model, other) if each), strict=True)
        values = [edge_values(x, [s.inputs[i] for s in samples]) for i, x in enumerate(twins)]
        is_setting = [
            x.size == 1 and not any(map(names_in, declared))
            for x, declared in zip(base.inputs, self._axes.declared, strict=True)
        ]
        self._settings = {i: x for i, x in enumerate(values) if is_setting[i]}
        self._data = {i: x for i, x in enumerate(values) if not is_setting[i]}

    def wishes(self) -> Iterator[Iterable[Sample]]:
        """For each sample that is wanted, some ways to make it, the best first.

        Each wish looks at the samples that were kept so far, and so asks for nothing twice.
        """
        yield from self._each_setting(["exact"])
        yield from self._longest()
        yield from self._compared_values()
        yield from self._compared_sizes()
        yield from self._shortest()
        yield from self._each_setting(["near", "ends"])
        yield from self._mixed_settings()
        while lacking := self._lacking("ends"):
            count = len(self._samples)
            yield self._make(planted=lacking)
            if len(self._samples) == count:
                break

    def _lacking(self, *kinds: str, of_settings: bool = False) -> dict[int, list[float]]:
        lacking = {}
        for index, values in (self._settings if of_settings else self._data).items():
            arrays = [sample.inputs[index] for sample in self._samples]
            wanted = dict.fromkeys(x for kind in kinds for x in getattr(values, kind))
            lacking[index] = [x for x in wanted if not any(_holds(array, x) for array in arrays)]
        return {index: values for index, values in lacking.items() if values}

    def _each_setting(self, kinds: Sequence[str]) -> Iterator[Iterable[Sample]]:
        """A flag or a sample rate takes each value in turn, while the others stay."""
        for index, values in self._lacking(*kinds, of_settings=True).items():
            yield from (self._at_any_size({index: [value]}) for value in values)

    def _mixed_settings(self) -> Iterator[Iterable[Sample]]:
        """For branches within branches."""
        choices = {
            i: [*x.exact, *x.near][: max(len(x.exact), 2)] for i, x in self._settings.items()
        }
        choices = {index: values for index, values in choices.items() if values}
        for mix in itertools.product(*choices.values()) if len(choices) > 1 else ():
            pairs = list(zip(choices, mix, strict=True))
            if not any(all(_holds(s.inputs[i], x) for i, x in pairs) for s in self._samples):
                yield self._at_any_size({index: [value] for index, value in pairs})

    def _at_any_size(self, planted: Planted) -> Iterator[Sample]:
        """Another branch may need other sizes."""
        known = [self._sizes_of(sample) for sample in self._samples]
        has_branches = any(is_op(node, "If") for node in self._model.graph.all_nodes())
        others = itertools.islice(sizes_to_try(self._axes, turn=0), _OTHER_SIZES * has_branches)
        tried = []
        for sizes in itertools.chain([self._axes.sizes], known[::-1][: 2 * has_branches], others):
            if sizes not in tried:
                tried.append(sizes)
                yield from self._make(sizes, planted)

    def _compared_values(self) -> Iterator[Iterable[Sample]]:
        """Padding, thresholds and zeros, all at once if there is room. The past is empty."""
        empty = self._axes.sizes | dict.fromkeys(self._axes.pasts, 0)
        if not any(
            self._sizes_of(x)[name] == 0 for x in self._samples for name in self._axes.pasts
        ):
            yield self._make(empty, self._lacking("ends")) if self._axes.pasts else ()
        tails = {index: values.exact for index, values in self._data.items() if values.exact}
        while (lacking := self._lacking("exact", "near")) or tails:
            count = len(self._samples)
            yield itertools.chain(
                self._make(planted=self._lacking("exact", "near", "ends"), tails=tails),
                self._make(planted=self._lacking("exact"), tails=tails) if lacking else (),
                self._make(planted=self._lacking("near")) if self._lacking("near") else (),
            )
            if len(self._samples) == count or self._lacking("exact", "near") == lacking:
                break
            tails = {}

    def _longest(self) -> Iterator[Iterable[Sample]]:
        """One sample for each axis that a table limits."""
        limits: dict[tuple[str, ...], Sizes] = {}
        for limit in self._translated(size_limits(self._model), self._model):
            names, sizes = self._reaching(limit.size, limit.value + 1)
            sizes |= {name: sizes[name] - 1 for name in names}
            if sizes[names[0]] >= self._axes.sizes[names[0]]:
                limits[names] = min(limits.get(names, sizes), sizes, key=lambda x: x[names[0]])
        for names, sizes in limits.items():
            reached = max(self._sizes_of(sample)[names[0]] for sample in self._samples)
            lengths = range(sizes[names[0]], reached, -1)[:_SLACK]
            planted = self._lacking("ends")
            yield (x for n in lengths for x in self._make(sizes | dict.fromkeys(names, n), planted))

    def _compared_sizes(self) -> Iterator[Iterable[Sample]]:
        models = filter(None, (self._model, self._other))
        found = {
            x: None for model in models for x in self._translated(size_thresholds(model), model)
        }
        named = {index: x.exact[:1] for index, x in self._settings.items() if x.exact}
        is_nested = any(is_op(x, "If") for body in self._model.graph.subgraphs() for x in body)
        for wanted in sorted(found, key=lambda x: (x.is_least, -x.value)):
            names, sizes = self._reaching(wanted.size, wanted.value)
            value = evaluate(wanted.size, sizes)
            seen = [evaluate(wanted.size, self._sizes_of(sample)) for sample in self._samples]
            is_new = max(seen) < value if wanted.is_least else value not in seen
            if is_new and wanted.value > 0 and sizes[names[0]] > 0:
                yield self._make(sizes, self._lacking("ends"))
                if named and is_nested:  # it may be tested only in the branch for a setting
                    yield self._make(sizes, named)

    def _shortest(self) -> Iterator[Iterable[Sample]]:
        """A sequence of one step, with indices that count from the end."""
        negative = {i: x.negative for i, x in (self._data | self._settings).items() if x.negative}
        steps = [x for x in self._steps() if all(self._sizes_of(s)[x] > 1 for s in self._samples)]
        one = self._axes.sizes | dict.fromkeys(steps, 1)
        ways = [(one, negative), (one, {})] if steps else []
        ways += [(self._axes.sizes, negative)] if negative else []
        unique = [way for index, way in enumerate(ways) if way not in ways[:index]]
        yield (sample for way in unique for sample in self._make(*way))

    def _steps(self) -> list[str]:
        """The free sizes that are lengths of sequences, and not the sides of an image."""
        axes = self._axes
        lengths = [name for name in axes.free if name not in (*axes.batches, *axes.pasts)]
        if not lengths or any(sum(size in lengths for size in set(x)) > 1 for x in axes.declared):
            return []
        nodes = list(self._model.graph.all_nodes())
        read = [
            node.inputs[0]
            for node in nodes
            if is_op(node, *_ALONG_STEPS) or (is_op(node, "Squeeze") and not operand(node, 1))
        ]
        is_sequence = any(not is_static((dims(value) or ())[1:]) for value in read if value)
        return lengths if is_sequence or any(is_op(x, *_RECURRENT) for x in nodes) else []

    def _translated(self, found: Iterable[Threshold], model: ir.Model) -> Iterator[Threshold]:
        """In the free names of the first model's inputs."""
        names = self._axes.names
        if model is not self._model:
            names = {}
            inputs = zip(
                model.graph.inputs, self._model.graph.inputs, self._axes.declared, strict=True
            )
            for twin, port, declared in inputs:
                pairs = zip(
                    _as_in_source(twin, dims(twin) or ()),
                    _as_in_source(port, declared),
                    strict=False,
                )
                names |= {size: own for size, own in pairs if isinstance(size, str)}
        for each in found if self._axes.free else ():
            if isinstance(size := substitute(each.size, names), str):
                yield Threshold(size, each.value, each.is_least)

    def _reaching(self, size: Dim, value: int) -> tuple[tuple[str, ...], Sizes]:
        """The names to change, and the cheapest sizes, so that `size` is at least `value`."""
        axes = self._axes

        def kind(name: str) -> tuple[bool, bool]:
            return name not in axes.pasts, name in axes.batches

        # Sizes that are equal in a sample that runs may have to be.
        chosen = min(names_in(size), key=kind)
        alike = (
            x for x in axes.free if (kind(x), axes.sizes[x]) == (kind(chosen), axes.sizes[chosen])
        )
        names, sizes = tuple(alike), axes.sizes
        if chosen not in axes.batches and value > 2 * evaluate(size, sizes):
            sizes = sizes | dict.fromkeys(axes.batches, 1)
        return names, sizes | dict.fromkeys(names, solve(size, value, names, sizes))

    def _sizes_of(self, sample: Sample) -> Sizes:
        axes = self._axes
        declared = list(map(_as_in_source, self._model.graph.inputs, axes.declared))
        return measure(declared, shapes_of(sample))

    def _make(
        self,
        sizes: Sizes | None = None,
        planted: Planted | None = None,
        tails: Planted | None = None,
    ) -> Iterator[Sample]:
        """At most one sample. Its masks hide nothing, or they might hide what it is made for."""
        base, sizes = self._base, sizes or self._axes.sizes
        shapes = self._axes.shapes(sizes)
        if shapes != shapes_of(base) and not is_small(shapes):
            return
        if (inputs := resize(base.inputs, self._axes, sizes)) is None:
            return
        words = [f"{base.description} at" if base.is_given else "random inputs", describe(shapes)]
        for index, (port, array) in enumerate(zip(self._model.graph.inputs, inputs, strict=True)):
            if (found := find_mask(port)) and found.is_certain:
                array[...] = found.mask.visible
            values, ending = (planted or {}).get(index, ()), (tails or {}).get(index, ())
            if put := _plant(array, values, ending):
                numbers = ", ".join(f"{x:.8g}" for x in put)
                words.append(
                    f"with {port.name} = {numbers}"
                    if array.size == 1
                    else f"with {numbers} in {port.name}"
                )
        yield Sample(inputs, " ".join(words), is_further=True)


def _as_in_source(port: ir.Value, sizes: Sequence[Dim]) -> Sequence[Dim]:
    return [sizes[axis] for axis in np.argsort(perm(port) or ())] or sizes


def _holds(array: Array, value: float) -> bool:
    return bool((array == np.array(value).astype(array.dtype)).any())


def _plant(array: Array, values: Sequence[float], tails: Sequence[float]) -> list[float]:
    """Put `tails` in the last steps of the sequences and in a middle one, and scatter `values`.

    The first step is spared if there is room elsewhere, since it must not be padding.
    """
    if not array.size or not (values or tails):
        return []
    rows = array.shape[0] if array.ndim > 1 else 1
    count = array.shape[array.ndim > 1] if array.ndim else 1
    places = np.arange(array.size).reshape(rows, count, -1)
    is_free, put = np.ones(places.shape, bool), []
    for row, value in zip(range(rows), itertools.cycle(tails)) if count > 1 else ():
        steps = [*range(count - max(count // 4 - row, 1), count), *[count // 3] * (count > 4)]
        array.flat[places[row, steps].ravel()], is_free[row, steps] = value, False
        put.append(value)
    is_free[:, 0] &= is_free[:, 1:].sum() < len(values)
    free = np.random.default_rng(len(values)).permutation(places[is_free])
    wanted = [value for value in values if value not in put][: free.size]
    repeats = max(1, min(math.isqrt(free.size) // 2, free.size // (4 * len(wanted) or 1)))
    array.flat[free[: repeats * len(wanted)]] = np.tile(wanted, repeats)
    return list(dict.fromkeys([*put, *wanted]))
