"""SSD's default boxes, and the decoding and suppression that end the network."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.allowance import reserve
from irconv.graph.dims import set_dims
from irconv.graph.expr import FLOAT, INT64, Expr, Ops, Size
from irconv.graph.read import Array
from irconv.limits import LimitError

from ..builder import LayerBuilder
from ..message import Message
from ..registry import register_layer
from .sizes import fixed, require, require_same, reshape, shape_of

MAX_BOX_SIZES = 100


@register_layer("PriorBox", "prior_box_param")
def prior_box(b: LayerBuilder, features: ir.Value, image: ir.Value | None = None) -> ir.Value:
    """A constant of the shape [1, 2, 4 * boxes]: each box's corners, then their variances."""
    param = b.param
    rows, columns = fixed(shape_of(features, 4)[2:])
    extent: Sequence[float] = _width_and_height(param, "img", "img_size")
    require(extent or image, "it needs a second bottom, the image.")
    extent = extent or fixed(shape_of(image or features, 4)[2:])[::-1]
    steps = _width_and_height(param, "step", "step") or [extent[0] / columns, extent[1] / rows]
    variances = param.variance or [0.1]
    require(len(variances) in (1, 4), "it takes one `variance` or four.")
    halves = np.array([*_box_sizes(param)]) / 2
    reserve(b.model, 2, rows, columns, len(halves), 4)

    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)[:, :, None]
    centres = (cells + param.offset) * steps
    corners = np.concatenate([centres - halves, centres + halves], axis=-1) / np.tile(extent, 2)
    if param.clip:
        corners = corners.clip(0, 1)
    priors = np.stack([corners, np.broadcast_to(variances, corners.shape)])
    return b.constant(priors.reshape(1, 2, -1).astype(np.float32), name="priors")


def _width_and_height(param: Message, stem: str, both: str) -> list[float]:
    """`stem_w` and `stem_h`, else `both` twice, else nothing."""
    names = [f"{stem}_w", f"{stem}_h"]
    names = names if any(map(param.has, names)) else [both] * 2 * param.has(both)
    values = [getattr(param, name) for name in names]
    require(all(0 < value < math.inf for value in values), f"`{both}` must be positive.")
    return values


def _box_sizes(param: Message) -> Iterator[tuple[float, float]]:
    smallest, largest = param.min_size, param.max_size
    require(smallest, "it needs `min_size`.")
    require(len(largest) in (0, len(smallest)), "it takes a `max_size` for each `min_size`.")
    numbers = [*smallest, *largest, *param.aspect_ratio]
    require(all(0 < n < math.inf for n in numbers), "its sizes and ratios must be positive.")
    if len(numbers) > MAX_BOX_SIZES:
        raise LimitError.past("box sizes", f"it lists over {MAX_BOX_SIZES} sizes and ratios")
    ratios = [1.0]
    for ratio in param.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if param.flip else [ratio]
    for index, size in enumerate(map(int, smallest)):
        yield size, size
        if largest:
            side = math.sqrt(size * int(largest[index]))
            yield side, side
        yield from ((size * math.sqrt(r), size / math.sqrt(r)) for r in ratios[1:])


@register_layer("DetectionOutput", "detection_output_param")
def detection_output(
    b: LayerBuilder, offsets: ir.Value, confidences: ir.Value, priors: ir.Value
) -> ir.Value:
    """Rows of image, label, score and corners: by image, then label, then falling score."""
    param, classes = b.param, b.param.num_classes
    if param.nms_param.eta < 1 and param.nms_param.nms_threshold > 0.5:
        raise UnsupportedError("adaptive suppression, with an `eta` under 1")
    if not param.normalized_bbox:
        raise UnsupportedError("boxes in pixels, with `normalized_bbox: false`")
    images = shape_of(offsets, at_least=2)[0]
    require_same(shape_of(confidences, at_least=2)[:1], [images])
    count = math.prod(fixed(shape_of(priors, at_least=3)[2:])) // 4
    box_classes = 1 if param.share_location else classes
    for value, each in (offsets, 4 * box_classes), (confidences, classes), (priors, 8):
        held = math.prod(fixed(shape_of(value)[1:]))
        require(held == count * each, f"{count} priors need {count * each} numbers, not {held}.")
    top_k = min(param.nms_param.top_k, count) if param.nms_param.top_k >= 0 else count
    require(top_k and param.keep_top_k, "with a `top_k` of 0 it can detect nothing.")
    reserve(b.model, classes, top_k)
    labels = np.setdiff1d(np.arange(classes), param.background_label_id)
    require(labels.size, "it has no class but the background.")

    # [images, labels, priors], and the same with the corners.
    op = b.op
    scores = op(reshape(b, confidences, [images, count, classes])).transpose(0, 2, 1)
    shifts = op(reshape(b, offsets, [images, count, box_classes, 4])).transpose(0, 2, 1, 3)
    boxes = _decoded(b, shifts, op(priors), count)

    # The best candidates for each label, in falling order, which the result then keeps.
    scores, best = op.emit("TopK", op.Gather(scores, labels, axis=1), [top_k], outputs=2, axis=2)
    slots = best + (labels * count * (box_classes > 1))[:, None]
    slots = op.Tile(reshape(b, slots.value, [images, labels.size * top_k, 1]), [1, 1, 4])
    boxes = op.GatherElements(
        reshape(b, boxes.value, [images, box_classes * count, 4]), slots, axis=1
    )

    scores = _suppressed(b, boxes, scores, top_k).reshape(-1, labels.size * top_k)
    if 0 <= param.keep_top_k < labels.size * top_k:
        kept, places = op.emit("TopK", scores, [param.keep_top_k], outputs=2, axis=1)
        scores = op.ScatterElements(_lowest(scores), places, kept, axis=1)
    rows = _rows(op, boxes, scores, np.repeat(labels, top_k))
    result = b.Unsqueeze(_or_placeholders(op, rows, shifts.shape[0]), [0, 1])
    set_dims(result, [1, 1, None, 7])
    return result


def _decoded(b: LayerBuilder, offsets: Expr, priors: Expr, count: int) -> Expr:
    """Corners, from offsets to the priors. Caffe uses the first image's priors for all."""
    op, priors = b.op, priors.take(0).reshape(2, count, 4)
    corners, variances = priors.take(0), priors.take(1)
    if not b.param.variance_encoded_in_target:
        offsets *= variances
    if b.param.code_type == "CORNER":
        return corners + offsets
    low, high = corners.split(2, -1)
    size = high - low
    if b.param.code_type == "CORNER_SIZE":
        return corners + offsets * op.concat([size, size], -1)
    shift, growth = offsets.split(2, -1)
    centre, half = shift * size + (low + high) * 0.5, op.Exp(growth) * (size * 0.5)
    return op.concat([centre - half, centre + half], -1)


def _suppressed(b: LayerBuilder, boxes: Expr, scores: Expr, count: int) -> Expr:
    """The scores, with minus infinity for each box that is too weak or overlaps a better one."""
    op, overlap = b.op, b.param.nms_param.nms_threshold
    require(overlap >= 0, "`nms_threshold` is negative.")
    if b.param.code_type != "CENTER_SIZE":
        # To Caffe an inside-out box is empty; ONNX would swap its corners.
        low, high = boxes.split(2, -1)
        boxes = op.concat([low, op.Max(low, high)], -1)
    boxes, scores = boxes.reshape(-1, count, 4), scores.reshape(-1, 1, count)
    floor = [b.param.confidence_threshold] if b.param.has("confidence_threshold") else None
    kept = b.NonMaxSuppression(boxes, scores, [count], [min(overlap, 1)], floor)
    return op.ScatterND(_lowest(scores), kept, op.GatherND(scores, kept))


def _lowest(scores: Expr) -> Expr:
    return scores.op.full(scores.op.Shape(scores), -math.inf, FLOAT)


def _rows(op: Ops, boxes: Expr, scores: Expr, labels: Array) -> Expr:
    found = op.NonZero(scores > -math.inf).transpose(1, 0)
    image, slot = found.split(2, 1)
    label, score = op.const(labels, FLOAT).take(slot), op.GatherND(scores, found).unsqueeze(1)
    return op.concat([image.cast(FLOAT), label, score, op.GatherND(boxes, found)], 1)


def _or_placeholders(op: Ops, rows: Expr, images: Size) -> Expr:
    """If no image has a detection, each gets the row [image, -1, -1, ...]."""
    is_empty = op.Equal(rows.shape[0], 0).cast(INT64)
    column = op.arange(is_empty * images, FLOAT).unsqueeze(1)
    return op.concat([rows, (column + 1) * np.eye(7)[0] - 1], 0)
