"""Turn a detector's heads into a list of boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError, UnsupportedError
from irconv.graph.build import Builder
from irconv.graph.dims import set_dims
from irconv.graph.expr import FLOAT, Expr, Ops, Size
from irconv.graph.heads import Head, heads, set_heads
from irconv.graph.metadata import perm
from irconv.graph.suppression import distance_iou_nms
from irconv.passes.fold import fold_constants

_NO_LIMIT = 2**31 - 1
_GREEDY_BETA = 0.6


def decode_boxes(
    model: ir.Model,
    score_threshold: float = 0.25,
    iou_threshold: float = 0.45,
    nms: Literal["iou"] | None = None,
) -> None:
    """Decode the heads that the frontend described, and suppress overlaps within each class.

    Before: ... -> head, head, ...
    After:  ... -> decode each -> suppress -> boxes (K, 4), scores, classes, images (K)

    A box is x1, y1, x2, y2 in fractions of the input, and is not clipped. Detections come by image
    and falling score. Outputs that are no heads stay, after those four. Unless `nms` asks for plain
    IoU, overlap is measured as the source's last head says, which is Darknet's rule.
    """
    graph, op = model.graph, Ops(b := Builder(model))
    outputs = {value.name: value for value in graph.outputs}
    found = [head for head in heads(model) if head.output in outputs]
    _require_decodable(model, found)
    beta = None if nms == "iou" else _distance_exponent(heads(model)[-1])

    classes, decoded = max(head.classes for head in found), []
    for head in found:
        with b.layer(f"{head.output}_decode"):
            decoded.append(_decode(op, head, op(outputs.pop(head.output)), classes))
    with b.layer("nms"):
        boxes, scores = (op.concat(parts, 1) for parts in zip(*decoded, strict=True))
        scores = scores.transpose(0, 2, 1)
        overlap, least = float(iou_threshold), float(score_threshold)
        if beta is None:
            kept = op(b.NonMaxSuppression(boxes, scores, [_NO_LIMIT], [overlap], [least]))
        else:
            kept = distance_iou_nms(op, boxes, scores, overlap, least, beta)
        results = _detections(op, boxes, scores, kept)
    graph.outputs.clear()
    for name, result in results.items():
        b.output(result, name)
    graph.outputs.extend(outputs.values())
    set_heads(model, [])
    fold_constants(model)
    for value in graph.outputs[: len(results)]:
        set_dims(value, ["detections", 4] if value.name == "boxes" else ["detections"])


def _require_decodable(model: ir.Model, found: list[Head]) -> None:
    if not found:
        raise InputError(
            "--decode-boxes needs a detector, and no output of this model is a detection head "
            "that its source describes."
        )
    inputs = [value.name for value in model.graph.inputs]
    for head in found:
        obstacle = head.obstacle or ("" if head.classes else "it has no classes")
        if head.anchor_unit == "pixel" and head.image not in inputs:
            obstacle = f"its anchors count the pixels of {head.image}, which is cut off"
        if obstacle:
            raise UnsupportedError(
                f"--decode-boxes cannot decode {head.output}: {obstacle}.\n"
                "Leave the flag out to get the head as it is."
            )


def _distance_exponent(head: Head) -> float | None:
    """None for plain IoU, which is also all that Darknet's `cornersnms` computes."""
    if head.nms == "diounms" and head.beta_nms is None:
        raise InputError(
            f"{head.output} asks for diounms, and this file does not record its beta_nms.\n"
            "Convert the Darknet cfg again, or give --nms iou for plain IoU."
        )
    return {"greedynms": _GREEDY_BETA, "diounms": head.beta_nms}.get(head.nms)


def _decode(op: Ops, head: Head, x: Expr, classes: int) -> tuple[Expr, Expr]:
    """A head's corners (N, boxes, 4) and scores (N, boxes, classes)."""
    grid: Sequence[Size]
    if head.packed_side:
        grid, fields = [head.packed_side] * 2, _unpack(op, head, x, head.packed_side**2)
    else:
        x, anchors = _channels_first(x), len(head.anchors)
        grid = x.shape[2:]
        fields = x.reshape(0, anchors, x.fixed_size(1) // anchors, -1).transpose(0, 3, 1, 2)
    count = fields.fixed_size(3)

    scores = fields.slice(3, count - head.classes, count)
    if head.objectness is not None:
        scores *= fields.take([head.objectness], 3)
    if head.uncertainties:
        scores *= 1 - fields.take(head.uncertainties, 3).mean(3, keepdims=True)
    scores = scores.reshape(0, -1, head.classes)
    if head.classes < classes:
        scores = op.Pad(scores, [0, 0, 0, 0, 0, classes - head.classes])
    return _corners(op, head, fields, *grid).reshape(0, -1, 4), scores


def _unpack(op: Ops, head: Head, x: Expr, cells: int) -> Expr:
    """A packed vector as (N, cells, anchors, fields), with a cell's class scores in each box."""
    anchors = len(head.anchors)
    lengths = [cells * head.classes, cells * anchors, cells * anchors * 4]
    scores, objectness, boxes = op.emit("Split", x, lengths, axis=1, outputs=3)
    scores = op.Tile(op.Reshape(scores, [0, cells, 1, head.classes]), [1, 1, anchors, 1])
    fields = [op.Reshape(part, [0, cells, anchors, n]) for part, n in [(boxes, 4), (objectness, 1)]]
    return op.concat([*fields, scores], 3)


def _corners(op: Ops, head: Head, fields: Expr, rows: Size, columns: Size) -> Expr:
    """x1, y1, x2, y2 from fields of the shape (N, cells, anchors, fields)."""
    cell, grid = op.arange(columns * rows).reshape(-1, 1, 1), op.vector([columns, rows]).cast(FLOAT)
    offsets = op.concat([cell % columns, cell // columns], 2).cast(FLOAT)
    point = (fields.take(head.box[:2], 3) + offsets) / grid

    anchors = op(op.builder.constant(head.anchors, FLOAT, "anchors"))
    if head.anchor_unit == "cell":
        anchors /= grid
    elif head.anchor_unit == "pixel":
        image = next(value for value in op.builder.graph.inputs if value.name == head.image)
        height, width = _channels_first(op(image)).shape[2:]
        anchors /= op.vector([width, height]).cast(FLOAT)
    size = fields.take(head.box[2:], 3)
    if head.growth != "linear":
        size = op.Exp(size) if head.growth == "exp" else size * size
    size *= anchors
    top_left = point - size * head.origin
    return op.concat([top_left, top_left + size], 3)


def _detections(op: Ops, boxes: Expr, scores: Expr, kept: Expr) -> dict[str, Expr]:
    """The outputs, for rows of image, class and box."""
    count = op.Shape(kept, end=1)

    # Sort by score, then by image. TopK need not be stable, so the rank breaks the ties.
    kept = kept.take(op.emit("TopK", op.GatherND(scores, kept), count, outputs=2)[1])
    place = kept.take(0, 1) * count + op.arange(count.squeeze(0))
    kept = kept.take(op.emit("TopK", place, count, largest=0, outputs=2)[1])
    return {
        "boxes": op.GatherND(boxes, kept.take([0, 2], 1)),
        "scores": op.GatherND(scores, kept),
        "classes": kept.take(1, 1),
        "images": kept.take(0, 1),
    }


def _channels_first(x: Expr) -> Expr:
    """An input or output as it was before any earlier conversion changed its layout."""
    return x.transpose(*np.argsort(perm(x.value) or []).tolist())
