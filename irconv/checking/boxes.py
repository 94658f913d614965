"""What `--decode-boxes` means, in plain numpy. It shares no code with the pass that it checks."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from irconv.graph.heads import Head
from irconv.graph.read import Array

OUTPUTS = ("boxes", "scores", "classes", "images")

_ROUNDING = 4e-6
"""Well above what float32 does to a score or a corner, relative to its size."""
_LARGEST_BOX = 1e3
_PER_IMAGE, _PER_CLASS = 2000, 200
"""So many candidates are enough. Their pairs cost time."""


@dataclasses.dataclass(frozen=True)
class _Fields:
    """Views of a head's tensor, by image, anchor, row and column."""

    box: Sequence[Array]
    """x, y, width and height."""
    objectness: Sequence[Array]
    """One, or none."""
    uncertainties: Sequence[Array]
    classes: Array
    """With a last axis for the class. In a packed head, the anchors of a cell share them."""


@dataclasses.dataclass(frozen=True)
class _Candidates:
    """Pairs of a box and a class in one image, by falling score."""

    corners: Array
    scores: Array
    classes: Array
    places: Array
    """Rows of head, anchor, row and column."""

    def by_class(self, among: Array) -> Iterator[Array]:
        for kind in np.unique(self.classes[among]):
            yield np.flatnonzero(among & (self.classes == kind))


@dataclasses.dataclass(frozen=True)
class Decoding:
    """Its methods take a tensor for each head, and the height and width of the image."""

    heads: Sequence[Head]
    exponent: float | None
    """Of the distance between two boxes, or None for plain IoU."""
    score_threshold: float = 0.25
    iou_threshold: float = 0.45

    def detect(self, tensors: Sequence[Array], pixels: Sequence[int]) -> list[Array]:
        """The `OUTPUTS`. A box is kept unless a kept one of its class overlaps it too much."""
        rows = []
        for image in range(len(tensors[0])):
            found = self._candidates(tensors, pixels, image, self.score_threshold)
            is_kept = np.ones(len(found.scores), bool)
            for group in found.by_class(is_kept.copy()):
                is_close = self._overlaps(found.corners[group]) > self.iou_threshold
                for rank, index in enumerate(group):
                    if is_kept[index]:
                        is_kept[group[rank + 1 :]] &= ~is_close[rank, rank + 1 :]
            columns = found.corners, found.scores, found.classes, np.full(len(is_kept), image)
            rows.append([column[is_kept] for column in columns])
        types = tensors[0].dtype, tensors[0].dtype, np.int64, np.int64
        return [np.concatenate(x).astype(t) for *x, t in zip(*rows, types, strict=True)]

    def made_up(self, like: Sequence[Array], pixels: Sequence[int], seed: int) -> list[Array]:
        """Heads in which every class has boxes that crowd each other, and scores of all sizes."""
        random, tensors = np.random.default_rng(seed), [np.zeros(x.shape, x.dtype) for x in like]
        least = self.score_threshold
        for head, tensor in zip(self.heads, tensors, strict=True):
            fields = _fields(head, tensor)
            shape = fields.box[0].shape
            for field in fields.box[:2]:
                field[...] = random.uniform(-0.1, 1.1, shape)
            units = _anchors(head, shape[2:], pixels)
            inverse = {"exp": np.log, "square": np.sqrt, "linear": np.positive}[head.growth]
            for field, unit in zip(fields.box[2:], units.T, strict=True):
                # A coarse grid needs larger boxes, for neighbours to overlap.
                size = random.uniform(0.2, 0.5, shape) * max(1, 8 / min(shape[2:]))
                multiple = size / np.where(unit > 0, unit, 1)[:, None, None]
                field[...] = inverse(multiple)
            for field in fields.objectness:
                field[...] = random.uniform(0.6, 1, shape)
            for field in fields.uncertainties:
                field[...] = random.uniform(0, 0.3, shape)
            slots = fields.classes.shape[1:4]
            count = math.ceil(min(_PER_CLASS, _PER_IMAGE / head.classes) / len(self.heads))
            for image, kind in np.ndindex(len(tensor), head.classes):
                picks = random.choice(math.prod(slots), min(count, math.prod(slots)), replace=False)
                scores = random.uniform(least / 2, 2 * least + 0.5, len(picks))
                fields.classes[image, ..., kind][np.unravel_index(picks, slots)] = scores
        return tensors

    def without_ties(self, tensors: Sequence[Array], pixels: Sequence[int]) -> list[Array]:
        """Copies in which a candidate scores 0 if rounding could decide its fate or its rank."""
        tensors = [np.nan_to_num(np.array(x, order="C"), posinf=0, neginf=0) for x in tensors]
        scores = [_fields(*pair).classes for pair in zip(self.heads, tensors, strict=True)]
        for image in range(len(tensors[0])):
            found = self._candidates(tensors, pixels, image, self.score_threshold * (1 - _ROUNDING))
            is_unclear = ~self._is_clear(found)
            for index, own in enumerate(scores):
                is_dropped = is_unclear & (found.places[:, 0] == index)
                _, anchor, row, column = found.places[is_dropped].T
                own[image, anchor % own.shape[1], row, column, found.classes[is_dropped]] = 0
        return tensors

    def _is_clear(self, found: _Candidates) -> Array:
        """Not so are near ties, boxes without a sound size, and those past the limits on counts."""
        with np.errstate(invalid="ignore"):
            sizes = found.corners[:, 2:] - found.corners[:, :2]
        is_clear = np.asarray(((sizes > _ROUNDING) & (sizes < _LARGEST_BOX)).all(1))
        is_clear &= found.scores > self.score_threshold * (1 + _ROUNDING)
        is_clear[1:] &= found.scores[1:] < found.scores[:-1] * (1 - _ROUNDING)
        is_clear &= np.cumsum(is_clear) <= 2 * _PER_IMAGE
        for group in found.by_class(is_clear.copy()):
            group, rest = np.split(group, [2 * _PER_CLASS])
            corners, limit = found.corners[group], self.iou_threshold
            slack = _ROUNDING * np.abs(corners).max(1).clip(1)
            slack = np.maximum.outer(slack, slack)[..., None]
            less, more = (self._overlaps(corners, x) > limit for x in (-slack, slack))
            is_clear[group], is_clear[rest] = ~np.triu(less != more, 1).any(0), False
        return is_clear

    def _candidates(
        self, tensors: Sequence[Array], pixels: Sequence[int], image: int, least: float
    ) -> _Candidates:
        parts = []
        for index, (head, tensor) in enumerate(zip(self.heads, tensors, strict=True)):
            fields = _fields(head, tensor[image : image + 1])
            confidence = np.ones(fields.box[0].shape)
            for objectness in fields.objectness:
                confidence *= objectness
            if fields.uncertainties:
                confidence *= 1 - np.mean(fields.uncertainties, 0, float)
            scores = (confidence[..., None] * fields.classes)[0]
            anchor, row, column, kind = where = np.nonzero(scores > least)

            x, y, width, height = (f[0, anchor, row, column].astype(float) for f in fields.box)
            rows, columns = grid = scores.shape[1:3]
            point = np.column_stack([(column + x) / columns, (row + y) / rows])
            size = np.column_stack([width, height])
            with np.errstate(all="ignore"):
                size = {"exp": np.exp(size), "square": size**2, "linear": size}[head.growth]
                size = size * _anchors(head, grid, pixels)[anchor]
                corners = np.hstack([point - head.origin * size, point + (1 - head.origin) * size])
            places = np.column_stack([np.full(len(kind), index), anchor, row, column])
            parts.append((corners, scores[where], kind, places))
        joined = [np.concatenate(part) for part in zip(*parts, strict=True)]
        order = np.argsort(-joined[1])
        return _Candidates(*(part[order] for part in joined))

    def _overlaps(self, corners: Array, slack: Array | float = 0) -> Array:
        """Of each box with each. `slack` lengthens the sides of what they share."""
        low, high = corners[:, :2], corners[:, 2:]
        sides = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
        shared, areas = (sides + slack).clip(0).prod(2), (high - low).prod(1)
        overlaps: Array = shared / (areas[:, None] + areas - shared)
        if self.exponent is not None:
            centres = (low + high) / 2
            distances = np.linalg.norm(centres[:, None] - centres, axis=2)
            hulls = np.maximum(high[:, None], high) - np.minimum(low[:, None], low)
            overlaps -= (distances / np.linalg.norm(hulls, axis=2)) ** (2 * self.exponent)
        return overlaps


def distance_exponent(last: Head) -> float | None:
    """Darknet suppresses as its last head says."""
    return 0.6 if last.nms == "greedynms" else last.beta_nms if last.nms == "diounms" else None


def _fields(head: Head, tensor: Array) -> _Fields:
    images, anchors = len(tensor), len(head.anchors)
    if side := head.packed_side:
        ends = np.cumsum([head.classes, anchors]) * side**2
        classes, objectness, boxes = np.split(tensor, ends, axis=1)
        boxes = boxes.reshape(images, side, side, anchors, 4).transpose(4, 0, 3, 1, 2)
        objectness = objectness.reshape(images, side, side, anchors).transpose(0, 3, 1, 2)
        return _Fields(list(boxes), [objectness], [], classes.reshape(images, 1, side, side, -1))
    fields = np.moveaxis(tensor.reshape(images, anchors, -1, *tensor.shape[2:]), 2, 0)
    return _Fields(
        [fields[index] for index in head.box],
        [] if head.objectness is None else [fields[head.objectness]],
        [fields[index] for index in head.uncertainties],
        np.moveaxis(fields[-head.classes :], 0, -1),
    )


def _anchors(head: Head, grid: Sequence[int], pixels: Sequence[int]) -> Array:
    """Widths and heights, in fractions of the image."""
    height, width = {"pixel": pixels, "cell": grid, "image": (1, 1)}[head.anchor_unit]
    return np.array([(x / width, y / height) for x, y in head.anchors])
