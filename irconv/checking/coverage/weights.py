"""Compare weights element by element. They are paired by their contents, in any order of axes."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from irconv.checking.measures import Measure
from irconv.files.mapped import release
from irconv.graph.read import Array

_PIECE = 1 << 21
_GLANCE = 256
"""So many elements tell whether two tensors are worth comparing."""
_MOST_GLANCES = 20_000
_MOST_AXES = 5
_DISTINCT = 4
"""Tensors that share fewer different numbers may do so by chance."""


@dataclass(frozen=True)
class Damage:
    """A weight that the other side has too, but for some elements."""

    weight: ir.Value
    count: int
    gap: float
    error: float
    """The largest gap, relative to the largest element."""

    def tolerance(self, measure: Measure) -> float:
        """That of the first layer that reads it."""
        return measure.tolerance(self.weight.consumers()[0].outputs[0].name or "")

    def describe(self) -> str:
        assert self.weight.const_value is not None
        return (
            f"The weight {self.weight.name} differs in {self.count:,} of "
            f"{self.weight.const_value.size:,} elements, by up to {self.gap:.3g}."
        )


class Weights:
    """Remembers what it has compared, since that takes a pass over both tensors."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], tuple[bool, object]] = {}

    def are_equal(self, first: ir.TensorProtocol, second: ir.TensorProtocol) -> bool:
        if first is second or (first.dtype, first.shape) != (second.dtype, second.shape):
            return first is second
        if (key := (id(first), id(second))) not in self._known:
            self._known[key] = _are_equal(first.numpy(), second.numpy()), (first, second)
        return self._known[key][0]

    def compare(
        self, weights: Iterable[ir.Value], others: Iterable[tuple[str, ir.TensorProtocol]]
    ) -> tuple[set[ir.Value], list[Damage]]:
        """Those that are among `others`, and those that nearly are. The rest is not shown there."""
        own = {value: value.const_value for value in weights if value.const_value is not None}
        free = dict(others)
        equal = {x for x in own if x.name in free and self.are_equal(own[x], free[x.name])}
        for value in equal:
            del own[value], free[value.name or ""]

        sizes = {_size(tensor) for tensor in own.values()}
        by_content: dict[object, list[str]] = defaultdict(list)
        by_size: dict[object, dict[str, ir.TensorProtocol]] = defaultdict(dict)
        for name, tensor in free.items():
            if _size(tensor) in sizes and _is_plain(tensor):
                by_content[_size(tensor), _checksum(tensor.numpy())].append(name)
                by_size[_size(tensor)][name] = tensor
        for value, tensor in own.items():
            if left := by_size.get(_size(tensor)):
                elements = tensor.numpy()
                for name in filter(
                    left.__contains__, by_content[_size(tensor), _checksum(elements)]
                ):
                    if any(_are_equal(*views) for views in _alignments(elements, left[name])):
                        equal.add(value)
                        del left[name]
                        break

        pairs = (
            (value, other)
            for value in own
            if value not in equal
            for other in by_size.get(_size(own[value]), {}).values()
        )
        found = (damage(*pair) for pair in itertools.islice(pairs, _MOST_GLANCES))
        return equal, list(filter(None, found))


def damage(weight: ir.Value, other: ir.TensorProtocol) -> Damage | None:
    """None unless most of their elements are the same, in the same places."""
    tensor = weight.const_value
    if tensor is None or _size(tensor) != _size(other) or not _is_plain(tensor):
        return None
    for own, twin in _alignments(tensor.numpy(), other):
        count, shared, gap, largest, distinct = 0, 0, 0.0, 0.0, set[float]()
        for x, y in _pieces(own, twin):
            differs = _bits(x) != _bits(y)
            count += int(np.count_nonzero(differs))
            shared += int(np.count_nonzero(x[~differs]))
            distinct.update(np.unique(x[~differs][:_GLANCE]).tolist())
            with np.errstate(all="ignore"):
                gaps = np.abs(x[differs].astype(float) - y[differs].astype(float))
            gap = max(gap, float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0)))
            sizes = np.abs(x.astype(np.float32))
            largest = max(largest, float(sizes.max(initial=0, where=np.isfinite(sizes))))
        # A back end may reorder the gates of a recurrent layer, which leaves many in their place.
        is_reordered = count > shared / 8 and _checksum(own) == _checksum(twin)
        if gap and shared > count and len(distinct) >= _DISTINCT and not is_reordered:
            return Damage(weight, count, gap, gap / (largest or 1))
    return None


def _alignments(own: Array, other: ir.TensorProtocol) -> Iterator[tuple[Array, Array]]:
    """Views of one shape, for each order of axes in which the two look alike at a glance."""
    twin, own = other.numpy(), np.atleast_1d(own.squeeze())
    if twin.flags.c_contiguous:  # any shape can be had without a copy
        axes = range(own.ndim)
        orders = itertools.permutations(axes) if own.ndim <= _MOST_AXES else [axes]
        views = [(x := own.transpose(order), twin.reshape(x.shape)) for order in orders]
    else:
        twin = np.atleast_1d(twin.squeeze())
        turned = map(own.transpose, itertools.permutations(range(min(own.ndim, _MOST_AXES))))
        views = [(x, twin) for x in turned if x.shape == twin.shape]
    places = np.random.default_rng(0).integers(own.size, size=_GLANCE)
    for x, y in views:
        where = np.unravel_index(places, x.shape)
        if (_bits(x[where]) == _bits(y[where])).mean() > 1 / 3:
            yield x, y


def _size(tensor: ir.TensorProtocol) -> tuple[int, ir.DataType]:
    return tensor.size, tensor.dtype


def _is_plain(tensor: ir.TensorProtocol) -> bool:
    return bool(tensor.size) and tensor.dtype.numpy().kind not in "cOSU"


def _are_equal(first: Array, second: Array) -> bool:
    if first.dtype.kind in "cOSU":
        return bool(np.array_equal(first, second))
    return all(np.array_equal(_bits(x), _bits(y)) for x, y in _pieces(first, second))


def _checksum(array: Array) -> int:
    """The same for any order of the elements."""
    in_order = array.transpose(np.argsort(array.strides)[::-1])
    sums = (int(_bits(x).sum(dtype=np.uint64)) for x, _ in _pieces(in_order, in_order))
    return sum(sums) % 2**64


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _pieces(first: Array, second: Array) -> Iterator[tuple[Array, Array]]:
    """Runs of rows. Mapped pages are given back after each."""
    first, second = np.atleast_1d(first, second)
    step = max(_PIECE * len(first) // max(first.size, 1), 1)
    for start in range(0, len(first), step):
        yield first[start : start + step], second[start : start + step]
        if first.size >= _PIECE // 16:
            release(first)
            release(second)
