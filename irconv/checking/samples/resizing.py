"""A sample at other sizes. What its values say of its sizes stays true."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.samples.axes import Axes, Sizes
from irconv.checking.samples.masks import Mask, find_mask
from irconv.checking.samples.ranges import holds_lengths
from irconv.checking.samples.uses import follow, index_ranges
from irconv.graph.dims import evaluate
from irconv.graph.read import Array

_POSITION = re.compile("(?<![a-z])pos(?![a-z])|position", re.IGNORECASE)
_SHAPE = re.compile("size|shape", re.IGNORECASE)


def resize(inputs: Sequence[Array], axes: Axes, sizes: Sizes) -> list[Array] | None:
    """`axes` are those of `inputs`. None if an input has no elements to repeat."""
    dynamic = [size for declared in axes.declared for size in declared if isinstance(size, str)]
    lengths = [size for size in dict.fromkeys(dynamic) if size not in axes.batches]
    moves = {size: (evaluate(size, axes.sizes), evaluate(size, sizes)) for size in lengths}
    past = next((moves[name] for name in moves if name in axes.pasts), (0, 0))
    resized: list[Array] = []
    for port, array, shape in zip(axes.model.graph.inputs, inputs, axes.shapes(sizes), strict=True):
        if not array.size and array.dtype.kind == "f":  # an empty past
            array = np.random.default_rng(len(resized)).uniform(-1, 1, shape).astype(array.dtype)
        elif not array.size and 0 not in shape:
            return None
        if (found := find_mask(port)) and np.unique(array).size <= 2:
            resized.append(_stretched(array, shape, found.mask))
        elif array.dtype.kind not in "iu" or not array.size:
            resized.append(_repeated(array, shape))
        else:
            resized.append(_integers(port, array, shape, moves, past))
    return resized


def _repeated(array: Array, shape: Sequence[int]) -> Array:
    for axis, size in enumerate(shape):
        array = array.take(np.arange(size), axis, mode="wrap")
    return np.array(array)


def _stretched(array: Array, shape: Sequence[int], mask: Mask) -> Array:
    """Padding stays at its end, and a causal mask a triangle."""
    if array.shape == tuple(shape):
        return array.copy()
    for axis, size in enumerate(shape):
        array = array.take(np.arange(size) * array.shape[axis] // max(size, 1), axis)
    mask.show_first(array)
    return array


def _integers(
    port: ir.Value,
    array: Array,
    shape: Sequence[int],
    moves: dict[str, tuple[int, int]],
    past: tuple[int, int],
) -> Array:
    """Positions count on from the past, and lengths keep their part of the axis."""
    name, uses = port.name or "", follow(port)
    if array.ndim and (np.diff(array) == 1).all():
        is_named = _POSITION.search(name) and (array.shape[-1] > 1 or (array == past[0]).all())
        if is_named or (array.shape[-1] > 2 and (array[..., 0] == past[0]).all()):
            first = _repeated(array[..., :1], (*shape[:-1], 1)).astype(int) + past[1] - past[0]
            return np.asarray(first.clip(0) + np.arange(shape[-1]), array.dtype)
    is_small = array.ndim < 2 or (array.ndim == 2 and array.shape[1] <= 4)
    result, most = _repeated(array, shape), int(array.max())
    if not is_small or any(index_ranges(uses)):
        return result
    if _SHAPE.search(name):
        for old, new in moves.values():
            result[_repeated(array, shape) == old] = new
        return result
    is_length = holds_lengths(port, uses)
    fitting = [move for move in moves.values() if move[0] == most or (is_length and move[0] > most)]
    if fitting and (is_length or most > 2):
        old, new = min(fitting)
        return np.asarray(-(-result.astype(int) * new // old) if old else result + new, array.dtype)
    return result
