"""How far two tensors are apart, and how far they may be."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from irconv.graph.moves import MOVES
from irconv.graph.read import Array, is_op, is_stored, reads, subgraphs

SINGLE = 1e-4
HALF = 1e-2
_PIECE = 1 << 14
_HALF_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


class Difference(NamedTuple):
    error: float
    """`max abs(got - want) / max abs(want)`; infinite where no tolerance makes up for it."""
    reason: str = ""
    """What is wrong, if the error is infinite."""


def difference(got: Array, want: Array) -> Difference:
    """Floats by their error. Shapes, types, integers and what is not finite must be equal."""
    if not isinstance(got, np.ndarray) or not isinstance(want, np.ndarray):
        return _of_sequences(got, want)
    if got.shape != want.shape:
        return Difference(math.inf, f"has the shape {list(got.shape)}, not {list(want.shape)}")
    if got.dtype != want.dtype and not {got.dtype.kind, want.dtype.kind} <= set("OU"):
        return Difference(math.inf, f"has the type {got.dtype}, not {want.dtype}")
    if want.dtype.kind != "f":
        count = np.count_nonzero(got != want)
        reason = f"differs in {count:,} of {want.size:,} elements"
        return Difference(math.inf, reason) if count else Difference(0.0)
    gap = _largest_gap(got, want)
    if not math.isfinite(gap):
        finite = np.isfinite(want) & np.isfinite(got)
        if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
            return Difference(math.inf, "has NaN or infinity in other places")
        gap = _largest_gap(got[finite], want[finite])
    return Difference(gap and gap / magnitude(want))


def exceeds(error: float, tolerance: float) -> bool:
    return error > tolerance or not math.isfinite(error)


def _largest_gap(got: Array, want: Array) -> float:
    """Not finite if any element is not."""
    with np.errstate(all="ignore"):
        return float(np.max([np.abs(x - y).max() for x, y in in_pieces(got, want)], initial=0))


def in_pieces(*arrays: Array) -> Iterator[Sequence[Array]]:
    """Floats of one shape side by side, in float32 at least, and so few that they fit the cache."""
    wide = [np.promote_types(array.dtype, np.float32) for array in arrays]
    for pieces in np.nditer(
        arrays, ("external_loop", "buffered", "zerosize_ok"), op_dtypes=wide, buffersize=_PIECE
    ):
        yield pieces if isinstance(pieces, tuple) else [pieces]


def magnitude(array: Array) -> float:
    """What errors are relative to: the largest finite element, or 1 if all are zero."""
    largest = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    if not math.isfinite(largest):
        largest = float(np.abs(array).max(initial=0, where=np.isfinite(array)))
    # Below this, frameworks that flush subnormal numbers to zero part from those that do not.
    floor = float(np.finfo(np.promote_types(array.dtype, np.float32)).tiny) / SINGLE**2
    return max(largest, floor) if largest else 1.0


def finite_part(array: Array) -> float:
    """The part of a float tensor's elements that are neither NaN nor infinite."""
    return np.count_nonzero(np.isfinite(array)) / array.size


def _of_sequences(got: object, want: object) -> Difference:
    if got is None and want is None:
        return Difference(0.0)
    if isinstance(got, list | tuple) and isinstance(want, list | tuple) and len(got) == len(want):
        return max(map(difference, got, want), default=Difference(0.0))
    return Difference(math.inf, "is a sequence of another length, or none")


def default_tolerance(*models: ir.Model) -> float:
    """Weights that are only stored in float16 do not make a graph compute in it."""
    for model in models:
        for node in model.graph.all_nodes():
            moves_weight = is_op(node, *MOVES) and all(map(is_stored, node.inputs))
            if not moves_weight and any(value.dtype in _HALF_TYPES for value in node.outputs):
                return HALF
    return SINGLE


def behind(model: ir.Model, is_start: Callable[[ir.Node], bool]) -> set[str]:
    """The tensors of the main graph whose elements depend on such a node, in a subgraph or not."""
    reached: set[ir.Value] = set()
    for node in model.graph:
        is_reached = not is_op(node, "Shape", "Size") and not reached.isdisjoint(reads(node))
        if is_reached or any(map(is_start, with_bodies(node))):
            reached.update(node.outputs)
    return {value.name or "" for value in reached}


def with_bodies(node: ir.Node) -> Iterable[ir.Node]:
    return [node, *(inner for body in subgraphs(node) for inner in body.all_nodes())]
