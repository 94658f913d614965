"""Padding, and the cropping that negative padding means."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from irconv.codegen.expr import Expr
from irconv.codegen.operands import Integer, Refusal, Tensor, without_filler
from irconv.graph.metadata import Role

from ..words import KerasLayer, helpers, op, ops, run_time, sliced

if TYPE_CHECKING:
    from ..writer import KerasWriter


@op("Pad")
def pad(
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
    writer: KerasWriter,
) -> Expr:
    given = pads.integers()
    chosen = [axis % x.rank for axis in axes.constant_ints()] if axes else range(x.rank)
    margins: list[tuple[Integer, Integer]] = [(0, 0)] * x.rank
    for axis, before, after in zip(chosen, given, given[len(chosen) :], strict=False):
        margins[axis] = (before, after)
    is_image = x.rank == 4 and margins[0] == margins[3] == (0, 0) and x.is_float
    is_fixed = all(isinstance(margin, int) and margin >= 0 for margin in given)
    if mode != "constant":
        if not is_fixed or not (
            mode == "edge" or (mode == "reflect" and _reflects_once(x, margins))
        ):
            raise Refusal(f"Keras has no such padding with mode={mode}")
        if is_image and mode == "reflect" and any(given):  # what the torch backend can do
            return ops.pad(x, margins, mode)
        return helpers.pad_from_within(x, margins, mode)
    if x.rank > 6:
        raise Refusal("TensorFlow pads up to six axes")
    if not without_filler(value, 0) and is_image and is_fixed and writer.is_functional:
        return KerasLayer("ZeroPadding2D", tuple(margins[1:3]))(x)

    grown = [(_positive(before), _positive(after)) for before, after in margins]
    y: Expr = x
    if any(pair != (0, 0) for pair in grown):
        y = ops.pad(x, grown, constant_values=_fill(value))
    crops = {axis: _crop(x, axis, *pair) for axis, pair in enumerate(margins)}
    return sliced(y, x.rank, crops)


def _reflects_once(x: Tensor, margins: Sequence[tuple[Any, Any]]) -> bool:
    pairs = zip(x.dims, margins, strict=True)
    return all(isinstance(size, str) or max(pair) < size for size, pair in pairs)


def _fill(value: Tensor | None) -> Any:
    if (value := without_filler(value, 0)) is None:
        return None
    return value.number() if value.role == Role.CONSTANT else ops.reshape(value, ())


def _positive(margin: Integer) -> Integer:
    return max(margin, 0) if isinstance(margin, int) else run_time.larger(margin, 0)


def _crop(x: Tensor, axis: int, before: Integer, after: Integer) -> slice:
    """What negative margins leave of an axis that the positive ones have grown."""
    start = _positive(-before) or None
    if isinstance(after, int):
        return slice(start, min(after, 0) or None)
    return slice(start, x.axis_size(axis) + _positive(before) + after)
