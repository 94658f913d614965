"""Sizes to try for the dynamic axes of a model's inputs, the most telling first."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from irconv.graph.dims import Dim, dims, is_static
from irconv.graph.read import attr, is_op, is_stored, operand
from irconv.report import describe_shape

Shapes = tuple[tuple[int, ...], ...]

MAX_ELEMENTS = 1 << 27
"""In a made-up sample: in its inputs, and again in the outputs that it gives."""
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
_UNKNOWN_RANKS = (2, 4, 3, 1, 0)


def shapes_to_try(model: ir.Model, *, turn: int) -> Iterator[Shapes]:
    """Shapes for all inputs. Axes of one name get one size. Each turn begins with other sizes."""
    ports, seen = model.graph.inputs, set[Shapes]()
    for rank in _UNKNOWN_RANKS if any(port.shape is None for port in ports) else (0,):
        declared = [_axes(port, rank) for port in ports]
        for sizes in _assignments(model, declared, turn):
            shapes = tuple(tuple(sizes.get(a, a) for a in axes) for axes in declared)
            fixed = tuple(tuple(map(int, shape)) for shape in shapes)
            count = sum(math.prod(size or 1 for size in shape) for shape in fixed)
            if fixed not in seen and count <= (_FURTHER_ELEMENTS if seen else MAX_ELEMENTS):
                seen.add(fixed)
                yield fixed


def has_dynamic_axes(model: ir.Model) -> bool:
    return not all(is_static(dims(port)) for port in model.graph.inputs)


def _axes(port: ir.Value, default_rank: int) -> list[Dim]:
    """Axes without a name are tied by their position, as those of tokens and their mask are."""
    sizes = describe_shape(port)
    named = [None] * default_rank if sizes is None else sizes
    return [f"?{axis}" if size is None else size for axis, size in enumerate(named)]


def _assignments(
    model: ir.Model, declared: Sequence[Sequence[Dim]], turn: int
) -> Iterator[dict[Dim, int]]:
    names = list(dict.fromkeys(a for axes in declared for a in axes if isinstance(a, str)))
    forced: dict[Dim, int] = {}
    for port, axes in zip(model.graph.inputs, declared, strict=True):
        forced |= {
            axes[i]: size for i, size in _needed_by_readers(port) if axes and axes[i] in names
        }
    leading = {axes[0] for axes in declared if len(axes) > 1}
    trailing = {axis for axes in declared for axis in axes[1:]}
    batches = [name for name in names if name in leading - trailing]
    free = [name for name in names if name not in batches and name not in forced]
    count = max((sum(axis in free for axis in axes) for axes in declared), default=0)
    preferred = _PREFERRED[min(max(count, 1), 3)]
    stated = sorted({a for axes in declared for a in axes if isinstance(a, int)}, reverse=True)

    def assign(batch: int, first: int, step: int) -> dict[Dim, int]:
        sizes: dict[Dim, int] = dict.fromkeys(batches, batch)
        return sizes | {name: first + step * (i % 4) for i, name in enumerate(free)} | forced

    for batch in _BATCHES[turn], _BATCHES[1 - turn], 3:
        yield from (assign(batch, *plan) for plan in preferred[turn:])
        yield from (assign(batch, size, 0) for size in (*stated, *_COMMON))
    for size in (*stated, *_COMMON, *_stored_sizes(model)):
        yield assign(size, size, 0)
        yield assign(_BATCHES[turn], size, 0)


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
