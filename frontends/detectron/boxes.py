"""Box arithmetic as Detectron does it: x1, y1, x2, y2 are pixels, and both ends are in the box."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from irconv.graph.expr import Expr

NO_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class Image:
    """What `im_info` tells."""

    size: Expr
    """Width and height."""
    scale: Expr
    """By which the user's image was resized to it."""


def anchors(stride: int, size: float, ratios: Sequence[float]) -> np.ndarray:
    """The boxes of the first cell, one for each ratio of height to width."""
    widths = np.round(np.sqrt(stride**2 / np.array(ratios)))
    halves = (np.stack([widths, np.round(widths * ratios)], 1) * size / stride - 1) / 2
    return np.asarray((stride - 1) / 2 + np.concatenate([-halves, halves], 1), np.float32)


def decode(boxes: Expr, deltas: Expr, cap: float, size: Expr) -> Expr:
    """Move and scale boxes by their deltas, and clip them to an image of that size."""
    op, (low, high), (shift, growth) = boxes.op, boxes.split(2, -1), deltas.split(2, -1)
    sides = high - low + 1
    centre = shift * sides + (low + sides * 0.5)
    reach = op.Exp(op.Min(growth, cap)) * sides * 0.5
    corners = op.concat([centre - reach, centre + reach - 1], -1)
    return op.Max(op.Min(corners, op.concat([size, size], 0) - 1), 0)


def area(low: Expr, high: Expr) -> Expr:
    sides = low.op.Max(high - low + 1, 0)
    return sides.take(0, -1) * sides.take(1, -1)


def overlap(first: Expr, second: Expr) -> Expr:
    """Intersection over union."""
    op, (low, high), (other_low, other_high) = first.op, first.split(2, -1), second.split(2, -1)
    shared = area(op.Max(low, other_low), op.Min(high, other_high))
    return shared / (area(low, high) + area(other_low, other_high) - shared)


def suppress(
    boxes: Expr,
    scores: Expr,
    most_overlap: float,
    limit: int = NO_LIMIT,
    least_score: float | None = None,
) -> tuple[Expr, Expr]:
    """Suppress within each group of (groups, boxes) scores. Gives each survivor's group and box.

    Unlike ONNX, Detectron counts the last pixel, and drops a box also at exactly `most_overlap`.
    """
    kept = boxes.op.NonMaxSuppression(
        boxes + np.array([0, 0, 1, 1]),
        scores.unsqueeze(1),
        [limit],
        np.nextafter(np.array([most_overlap], np.float32), np.float32(0)),
        None if least_score is None else np.array([least_score]),
    )
    return kept.take(0, 1), kept.take(2, 1)


def best(scores: Expr, limit: int) -> list[Expr]:
    """The highest scores, or all if there are fewer, and their places."""
    op = scores.op
    return op.emit("TopK", scores, op.Min(op.Shape(scores), [limit]), outputs=2)


def sort(keys: Expr) -> list[Expr]:
    """The keys, rising, and the places that they had."""
    return keys.op.emit("TopK", keys, keys.op.Shape(keys), largest=0, outputs=2)


def where(condition: Expr) -> Expr:
    return condition.op.NonZero(condition).squeeze(0)
