"""Box arithmetic as Detectron does it: x1, y1, x2, y2 are pixels, and both ends are in the box."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder

NO_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class Image:
    """What `im_info` tells."""

    size: ir.Value
    """Width and height."""
    scale: ir.Value
    """By which the user's picture was resized to it."""


def anchors(stride: int, size: float, ratios: Sequence[float]) -> np.ndarray:
    """The boxes of the first cell, one for each ratio of height to width."""
    widths = np.round(np.sqrt(stride**2 / np.array(ratios)))
    halves = (np.stack([widths, np.round(widths * ratios)], 1) * size / stride - 1) / 2
    return np.asarray((stride - 1) / 2 + np.concatenate([-halves, halves], 1), np.float32)


def halves(b: Builder, x: ir.Value) -> Sequence[ir.Value]:
    """A box's two corners; or, of deltas, the shift and the growth."""
    return b.node("Split", x, [2, 2], axis=-1, outputs=2).outputs


def decode(b: Builder, boxes: ir.Value, deltas: ir.Value, cap: float, size: ir.Value) -> ir.Value:
    """Move and scale boxes by their deltas, and clip them to an image of that size."""
    (low, high), (shift, growth) = halves(b, boxes), halves(b, deltas)
    sides = b.Add(b.Sub(high, low), 1.0)
    centre = b.Add(b.Mul(shift, sides), b.Add(low, b.Mul(sides, 0.5)))
    reach = b.Mul(b.Mul(b.Exp(b.Min(growth, cap)), sides), 0.5)
    corners = b.Concat(b.Sub(centre, reach), b.Sub(b.Add(centre, reach), 1.0), axis=-1)
    return b.Max(b.Min(corners, b.Sub(b.Concat(size, size, axis=0), 1.0)), 0.0)


def area(b: Builder, low: ir.Value, high: ir.Value) -> ir.Value:
    sides = b.Max(b.Add(b.Sub(high, low), 1.0), 0.0)
    return b.Mul(b.Gather(sides, 0, axis=-1), b.Gather(sides, 1, axis=-1))


def overlap(b: Builder, first: ir.Value, second: ir.Value) -> ir.Value:
    """Intersection over union."""
    (low, high), (other_low, other_high) = halves(b, first), halves(b, second)
    shared = area(b, b.Max(low, other_low), b.Min(high, other_high))
    return b.Div(shared, b.Sub(b.Add(area(b, low, high), area(b, other_low, other_high)), shared))


def suppress(
    b: Builder,
    boxes: ir.Value,
    scores: ir.Value,
    most_overlap: float,
    limit: int = NO_LIMIT,
    least_score: float | None = None,
) -> tuple[ir.Value, ir.Value]:
    """Suppress within each group of (groups, boxes) scores. Gives each survivor's group and box.

    Unlike ONNX, Detectron counts the last pixel, and drops a box also at exactly `most_overlap`.
    """
    kept = b.NonMaxSuppression(
        b.Add(boxes, [0.0, 0.0, 1.0, 1.0]),
        b.Unsqueeze(scores, [1]),
        [limit],
        np.nextafter(np.array([most_overlap], np.float32), np.float32(0)),
        None if least_score is None else [least_score],
    )
    return b.Gather(kept, 0, axis=1), b.Gather(kept, 2, axis=1)


def best(b: Builder, scores: ir.Value, limit: int) -> Sequence[ir.Value]:
    """The highest scores, or all if there are fewer, and their places."""
    return b.node("TopK", scores, b.Min(b.Shape(scores), [limit]), outputs=2).outputs


def sort(b: Builder, keys: ir.Value) -> Sequence[ir.Value]:
    """The keys, rising, and the places that they had."""
    return b.node("TopK", keys, b.Shape(keys), largest=0, outputs=2).outputs


def where(b: Builder, condition: ir.Value) -> ir.Value:
    return b.Squeeze(b.NonZero(condition), [0])
