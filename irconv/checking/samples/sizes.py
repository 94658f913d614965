"""Sizes to try for the dynamic axes of a model's inputs, the most telling first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import onnx_ir as ir

from irconv.checking.samples.axes import Axes, Shapes, Sizes
from irconv.checking.subject import Sample
from irconv.graph.dims import dims, is_static
from irconv.graph.read import attr, is_op, is_stored, operand

MAX_ELEMENTS = 1 << 27
"""In a synthetic sample: in its inputs, and again in the outputs that it gives."""
_FURTHER_ELEMENTS = 1 << 24
"""In the sizes that are tried after the first."""
_BATCHES = (2, 1)
# By the number of free axes in one input: a first size, and the step to each further axis.
# Odd sizes show faults in padding, and unequal ones show axes that were mixed up.
_PREFERRED = {
    1: [(23, 4), (40, 8), (64, 32), (7, 2), (12, 4)],
    2: [(97, 16), (128, 32), (64, 32), (192, 64), (11, 2), (16, 8)],
    3: [(19, 2), (32, 16), (16, 16), (5, 2)],
}
# For a model that takes few sizes, or needs all of them equal.
_COMMON = (32, 64, 16, 8, 128, 224, 256, 28, 227, 299, 384, 512, 1024, 16000, 32000, 4, 3, 2, 1)
_RELATED_FIRST = 6
_UNKNOWN_RANKS = (2, 4, 3, 1, 0)


def shapes_to_try(model: ir.Model, *, turn: int) -> Iterator[Shapes]:
    """Shapes for all inputs. Each turn begins with other sizes."""
    ports, seen = model.graph.inputs, set[Shapes]()
    for rank in _UNKNOWN_RANKS if any(port.shape is None for port in ports) else (0,):
        # The sums that the graph suggests may be mistaken, so sizes without them take turns.
        related, plain = (Axes(model, rank=rank, is_related=x) for x in (True, False))
        first: Iterator[Shapes]
        first, second = (map(x.shapes, sizes_to_try(x, turn=turn)) for x in (related, plain))
        if related.declared != plain.declared:
            early = list(itertools.islice(first, _RELATED_FIRST))
            turns = itertools.chain(*itertools.zip_longest(second, first))
            first = filter(None, itertools.chain(early, turns))
        for shapes in first:
            if shapes not in seen and (
                is_small(shapes) if seen else _count(shapes) <= MAX_ELEMENTS
            ):
                seen.add(shapes)
                yield shapes


def sizes_to_try(axes: Axes, *, turn: int) -> Iterator[Sizes]:
    model, declared = axes.model, axes.declared
    forced: Sizes = {}
    for port, sizes in zip(model.graph.inputs, declared, strict=True):
        needed = _needed_by_readers(port) if sizes else ()
        forced |= {str(sizes[i]): size for i, size in needed if sizes[i] in axes.free}
    free = [name for name in axes.free if name not in axes.batches and name not in forced]
    count = max((sum(size in free for size in sizes) for sizes in declared), default=0)
    preferred = _PREFERRED[min(max(count, 1), 3)]
    stated = sorted({a for sizes in declared for a in sizes if isinstance(a, int)}, reverse=True)

    def assign(batch: int, first: int, step: int) -> Sizes:
        sizes = dict.fromkeys(axes.batches, batch)
        return sizes | {name: first + step * (i % 4) for i, name in enumerate(free)} | forced

    for batch in _BATCHES[turn], _BATCHES[1 - turn], 3:
        yield from (assign(batch, *plan) for plan in preferred[turn:])
        if axes.pasts:  # a decoder may take one step at a time
            past = dict.fromkeys(axes.pasts, preferred[turn][0])
            yield assign(batch, 1, 0) | past
        yield from (assign(batch, size, 0) for size in (*stated, *_COMMON))
    for size in (*stated, *_COMMON, *_stored_sizes(model)):
        yield assign(size, size, 0)
        yield assign(_BATCHES[turn], size, 0)


def has_dynamic_axes(model: ir.Model) -> bool:
    return not all(is_static(dims(port)) for port in model.graph.inputs)


def shapes_of(sample: Sample) -> Shapes:
    return tuple(array.shape for array in sample.inputs)


def describe(shapes: Shapes) -> str:
    """A run of equal shapes, as in a cache, is named once."""
    runs = ((str(list(shape)), len(list(run))) for shape, run in itertools.groupby(shapes))
    return ", ".join(f"{n} of {text}" if n > 2 else ", ".join([text] * n) for text, n in runs)


def is_small(shapes: Shapes) -> bool:
    return _count(shapes) <= _FURTHER_ELEMENTS


def _count(shapes: Shapes) -> int:
    return sum(math.prod(size or 1 for size in shape) for shape in shapes)


def _needed_by_readers(port: ir.Value) -> Iterator[tuple[int, int]]:
    """The (axis, size) pairs that weights fix, although the input leaves them free."""
    for node, index in port.uses():
        weight = operand(node, 1)
        sizes = dims(weight) if weight and is_stored(weight) and index == 0 else None
        if not is_static(sizes) or len(sizes) < 2:
            continue
        if is_op(node, "Conv"):
            yield 1, sizes[1] * attr(node, "group", 1)
        elif is_op(node, "ConvTranspose"):
            yield 1, sizes[0]
        elif is_op(node, "MatMul"):
            yield -1, sizes[-2]
        elif is_op(node, "Gemm"):
            yield 1 - attr(node, "transA", 0), sizes[attr(node, "transB", 0)]
        elif is_op(node, "RNN", "GRU", "LSTM"):
            yield -1, sizes[-1]


def _stored_sizes(model: ir.Model) -> list[int]:
    """The most likely sizes of an axis that has to match a stored tensor."""
    shapes = (dims(value) or () for value in model.graph.initializers.values())
    sizes = dict.fromkeys(size for shape in shapes for size in shape)
    return [size for size in sizes if isinstance(size, int) and size][:16]
