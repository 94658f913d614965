"""Values to try for a model's inputs, the most telling first."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.samples.masks import Mask, find_mask
from irconv.checking.samples.uses import Use, follow, index_ranges, is_length, needs_positive
from irconv.checking.subject import sample_type
from irconv.graph.dims import dims
from irconv.graph.metadata import typical
from irconv.graph.moves import MOVES
from irconv.graph.read import Array, is_op

Range = tuple[float, float]
"""Both ends belong to it. A `Mask` has nothing between them."""

_PIXELS = (0, 255)
_FLOATS = [(-1, 1), (0.05, 1), (1, 2), _PIXELS, (-0.05, 0.05)]
_WIDE = (-8, 8)
_INTEGERS = [(1, 9), (0, 1), (1, 2), (1, 1), (0, 0)]
_SIGNED = (-9, 9)
_MIXES = 24
_MASK_FIRST = 4
"""A mask stays one while so many ranges are tried for the other inputs."""
_COARSE_CELLS = 4
_LENGTH = re.compile("(?<![a-z])len|length", re.IGNORECASE)
_ARITHMETIC = MOVES | {"Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Sign", "Min", "Max"}


def ranges_to_try(model: ir.Model, *, turn: int) -> Iterator[tuple[Range, ...]]:
    """A range for each input: first like ones for all, then mixes. Each turn begins elsewhere."""
    choices = [_choices(model, port, turn) for port in model.graph.inputs]
    longest = max(map(len, choices), default=1)
    alike = [tuple(c[min(index, len(c) - 1)] for c in choices) for index in range(longest)]
    rng = np.random.default_rng(turn)
    mixes = [tuple(c[int(rng.integers(len(c)))] for c in choices) for _ in range(_MIXES)]
    return iter(dict.fromkeys(itertools.chain(alike, mixes)))


def draw(port: ir.Value, shape: Sequence[int], bounds: Range, seed: Sequence[int]) -> Array:
    """Seeded values. The first number of `seed` is the turn."""
    rng, (low, high), dtype = np.random.default_rng(seed), bounds, sample_type(port)
    if elements := typical(port):
        return np.resize(elements, shape).astype(dtype)
    if isinstance(bounds, Mask):
        values = np.asarray(np.where(rng.integers(2, size=shape), high, low), dtype)
        bounds.show_first(values)
        return values
    if dtype.kind == "f":
        return np.asarray(low + (high - low) * _texture(rng, shape), dtype)
    if dtype.kind == "b" and np.prod(shape) == 1 and low != high:
        return np.full(shape, seed[0] == 0)  # each branch of an If gets its turn
    values = np.asarray(rng.integers(int(low), int(high), shape, endpoint=True))
    if bounds == _SIGNED:
        values[values == 0] = high  # it may be a divisor
    return values.astype(str).astype(object) if dtype.kind == "O" else values.astype(dtype)


def _texture(rng: np.random.Generator, shape: Sequence[int]) -> Array:
    """Noise in 0..1. Large tensors get patches too, since pooling turns all white noise alike."""
    noise = rng.random(shape, np.float32)
    if len(shape) < 3 or max(shape) < 4 * _COARSE_CELLS:
        return noise
    coarse = rng.random([min(size, _COARSE_CELLS) for size in shape], np.float32)
    cells = (np.arange(size) * n // size for size, n in zip(shape, coarse.shape, strict=True))
    patches: Array = coarse[np.ix_(*cells)]
    return (noise + patches) / 2


def holds_lengths(port: ir.Value, uses: Sequence[Use]) -> bool:
    return bool(_LENGTH.search(port.name or "")) or any(map(is_length, uses))


def _choices(model: ir.Model, port: ir.Value, turn: int) -> Sequence[Range]:
    dtype, uses, found = sample_type(port), follow(port), find_mask(port)
    first: list[Range] = []
    tables = list(index_ranges([x for x in uses if dtype.kind != "f" or x.is_unscaled]))
    if dtype.kind == "b":
        return [found.mask if found else (0, 1), (1, 1), (0, 0)]
    if tables and not (found and found.is_certain):
        most = np.iinfo(dtype).max if dtype.kind in "iu" else np.inf
        low, high = max(0, *(x for x, _ in tables)), min(most, *(x for _, x in tables))
        first = [(low, high)] if low <= high else []
    elif found and (found.is_certain or not turn) and not any(map(needs_positive, uses)):
        return [found.mask] * _MASK_FIRST + (_FLOATS if dtype.kind == "f" else _INTEGERS)
    elif dtype.kind == "f":
        first = [_PIXELS if _may_be_image(port) else _WIDE] if turn else []
    elif holds_lengths(port, uses) or any(map(needs_positive, uses)):
        return [bounds for bounds in _INTEGERS if bounds[0] > 0]
    elif dtype.itemsize == 1 and dtype.kind in "iu":
        first = [(np.iinfo(dtype).min, np.iinfo(dtype).max)]
    elif dtype.kind == "i" and all(is_op(node, *_ARITHMETIC) for node in model.graph):
        first = [_SIGNED]
    return [*first, *(_FLOATS if dtype.kind == "f" else _INTEGERS)]


def _may_be_image(port: ir.Value) -> bool:
    sizes = dims(port) or ()
    return len(sizes) >= 3 and not {sizes[1], sizes[-3], sizes[-1]}.isdisjoint({1, 3, 4})
