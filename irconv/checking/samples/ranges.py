"""Values to try for a model's inputs, the most telling first."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.subject import sample_type
from irconv.graph.dims import dims
from irconv.graph.metadata import typical
from irconv.graph.moves import MOVES
from irconv.graph.read import Array, attr, is_op, required

Range = tuple[float, float]
"""Both ends belong to it."""

_PIXELS = (0, 255)
_FLOATS = [(-1, 1), (0.05, 1), (1, 2), _PIXELS, (-0.05, 0.05)]
_WIDE = (-8, 8)
_INTEGERS = [(1, 9), (0, 1), (1, 2), (1, 1), (0, 0)]
_SIGNED = (-9, 9)
_MIXES = 24
_COARSE_CELLS = 4
_LENGTH = re.compile("(?<![a-z])len|length", re.IGNORECASE)
_MASK = re.compile("mask", re.IGNORECASE)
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
    if dtype.kind == "f":
        return np.asarray(low + (high - low) * _texture(rng, shape), dtype)
    if dtype.kind == "b" and np.prod(shape) == 1 and low != high:
        return np.full(shape, seed[0] == 0)  # each branch of an If gets its turn
    values = np.asarray(rng.integers(int(low), int(high), shape, endpoint=True))
    if bounds == _SIGNED:
        values[values == 0] = high  # it may be a divisor
    elif bounds == (0, 1) and _MASK.search(port.name or "") and values.ndim:
        values[..., :1] = 1  # attention to nothing is not defined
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


def _choices(model: ir.Model, port: ir.Value, turn: int) -> Sequence[Range]:
    dtype, uses = sample_type(port), list(_final_uses(port))
    if dtype.kind == "b":
        return [(0, 1), (1, 1), (0, 0)]
    first: list[Range] = []
    if limits := [size for use in uses if (size := _index_limit(*use))]:
        most = np.iinfo(dtype).max if dtype.kind in "iu" else np.inf
        first = [(0, min(min(limits) - 1, most))]
    elif dtype.kind == "f":
        first = [_PIXELS if _may_be_picture(port) else _WIDE] if turn else []
    elif _LENGTH.search(port.name or "") or any(_needs_positive(*use) for use in uses):
        return [bounds for bounds in _INTEGERS if bounds[0] > 0]
    elif _MASK.search(port.name or ""):
        first = [(0, 1)]
    elif dtype.itemsize == 1:
        first = [(np.iinfo(dtype).min, np.iinfo(dtype).max)]
    elif dtype.kind == "i" and all(is_op(node, *_ARITHMETIC) for node in model.graph):
        first = [_SIGNED]
    return [*first, *(_FLOATS if dtype.kind == "f" else _INTEGERS)]


def _needs_positive(node: ir.Node, index: int) -> bool:
    """A divisor, or the lengths of sequences: what those of 0 give is left to each runtime."""
    is_second = index == 1 and is_op(node, "Div", "Mod", "ReverseSequence")
    return is_second or (index == 4 and is_op(node, "RNN", "GRU", "LSTM"))


def _may_be_picture(port: ir.Value) -> bool:
    sizes = dims(port) or ()
    return len(sizes) >= 3 and not {sizes[1], sizes[-3], sizes[-1]}.isdisjoint({1, 3, 4})


def _final_uses(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    pending = [value]
    while pending:
        for node, index in pending.pop().uses():
            if is_op(node, *MOVES) and index == 0:
                pending.append(node.outputs[0])
            else:
                yield node, index


def _index_limit(node: ir.Node, index: int) -> int | None:
    """The number of entries that this input chooses from, if it is an index."""
    if index != 1 or not is_op(node, "Gather", "GatherElements", "ScatterElements"):
        return None
    sizes = dims(required(node))
    size = sizes[attr(node, "axis", 0)] if sizes else None
    return size if isinstance(size, int) else None
