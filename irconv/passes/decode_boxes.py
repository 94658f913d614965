"""Turn a detector's heads into a list of boxes."""

from __future__ import annotations

from typing import Literal

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError, UnsupportedError
from irconv.graph.build import Builder
from irconv.graph.dims import dims, set_dims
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
    graph, b = model.graph, Builder(model)
    outputs = {value.name: value for value in graph.outputs}
    found = [head for head in heads(model) if head.output in outputs]
    _require_decodable(model, found)
    beta = None if nms == "iou" else _distance_exponent(heads(model)[-1])

    classes, decoded = max(head.classes for head in found), []
    for head in found:
        with b.layer(f"{head.output}_decode"):
            decoded.append(_decode(b, head, outputs.pop(head.output), classes))
    with b.layer("nms"):
        boxes, scores = (b.Concat(*parts, axis=1) for parts in zip(*decoded, strict=True))
        scores = b.Transpose(scores, perm=[0, 2, 1])
        overlap, least = float(iou_threshold), float(score_threshold)
        if beta is None:
            kept = b.NonMaxSuppression(boxes, scores, [_NO_LIMIT], [overlap], [least])
        else:
            kept = distance_iou_nms(b, boxes, scores, overlap, least, beta)
        results = _detections(b, boxes, scores, kept)
    graph.outputs.clear()
    for name, value in results.items():
        b.output(value, name)
    graph.outputs.extend(outputs.values())
    set_heads(model, [])
    fold_constants(model)  # the grids, wherever the sizes are fixed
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


def _decode(b: Builder, head: Head, x: ir.Value, classes: int) -> tuple[ir.Value, ir.Value]:
    """A head's corners (N, boxes, 4) and scores (N, boxes, classes)."""
    if head.packed_side:
        grid, fields = b.constant([head.packed_side] * 2), _unpack(b, head, x, head.packed_side**2)
    else:
        x = _channels_first(b, x)
        count = int((dims(x) or ())[1]) // len(head.anchors)
        fields = b.Transpose(b.Reshape(x, [0, len(head.anchors), count, -1]), perm=[0, 3, 1, 2])
        grid = _width_and_height(b, x)
    count = int((dims(fields) or ())[3])

    scores = b.Slice(fields, [count - head.classes], [count], [3])
    if head.objectness is not None:
        scores = b.Mul(scores, b.Gather(fields, [head.objectness], axis=3))
    if head.uncertainties:
        doubt = b.ReduceMean(b.Gather(fields, list(head.uncertainties), axis=3), [3])
        scores = b.Mul(scores, b.Sub(1.0, doubt))
    scores = b.Reshape(scores, [0, -1, head.classes])
    if head.classes < classes:
        scores = b.Pad(scores, [0, 0, 0, 0, 0, classes - head.classes])
    return b.Reshape(_corners(b, head, fields, grid), [0, -1, 4]), scores


def _unpack(b: Builder, head: Head, x: ir.Value, cells: int) -> ir.Value:
    """A packed vector as (N, cells, anchors, fields), with a cell's class scores in each box."""
    anchors = len(head.anchors)
    lengths = [cells * head.classes, cells * anchors, cells * anchors * 4]
    scores, objectness, boxes = b.node("Split", x, lengths, axis=1, outputs=3).outputs
    return b.Concat(
        b.Reshape(boxes, [0, cells, anchors, 4]),
        b.Reshape(objectness, [0, cells, anchors, 1]),
        b.Tile(b.Reshape(scores, [0, cells, 1, head.classes]), [1, 1, anchors, 1]),
        axis=3,
    )


def _corners(b: Builder, head: Head, fields: ir.Value, grid: ir.Value) -> ir.Value:
    """x1, y1, x2, y2 from fields of the shape (N, cells, anchors, fields)."""
    columns, rows = b.Gather(grid, 0), b.Gather(grid, 1)
    cell = b.Reshape(b.Range(0, b.Mul(columns, rows), 1), [-1, 1, 1])
    offsets = _as_float(b, b.Concat(b.Mod(cell, columns), b.Div(cell, columns), axis=2))
    point = b.Div(b.Add(b.Gather(fields, list(head.box[:2]), axis=3), offsets), _as_float(b, grid))

    anchors = b.constant(head.anchors, ir.DataType.FLOAT, "anchors")
    if head.anchor_unit == "cell":
        anchors = b.Div(anchors, _as_float(b, grid))
    elif head.anchor_unit == "pixel":
        image = next(value for value in b.graph.inputs if value.name == head.image)
        anchors = b.Div(anchors, _as_float(b, _width_and_height(b, _channels_first(b, image))))
    size = b.Gather(fields, list(head.box[2:]), axis=3)
    if head.growth != "linear":
        size = b.Exp(size) if head.growth == "exp" else b.Mul(size, size)
    size = b.Mul(size, anchors)
    top_left = b.Sub(point, b.Mul(size, head.origin))
    return b.Concat(top_left, b.Add(top_left, size), axis=3)


def _detections(
    b: Builder, boxes: ir.Value, scores: ir.Value, kept: ir.Value
) -> dict[str, ir.Value]:
    """The outputs, for rows of image, class and box."""
    count = b.Shape(kept, end=1)

    # Sort by score, then by image. TopK need not be stable, so the rank breaks the ties.
    by_score = b.node("TopK", b.GatherND(scores, kept), count, outputs=2).outputs[1]
    kept = b.Gather(kept, by_score)
    rank = b.Range(0, b.Squeeze(count, [0]), 1)
    place = b.Add(b.Mul(b.Gather(kept, 0, axis=1), count), rank)
    kept = b.Gather(kept, b.node("TopK", place, count, largest=0, outputs=2).outputs[1])
    return {
        "boxes": b.GatherND(boxes, b.Gather(kept, [0, 2], axis=1)),
        "scores": b.GatherND(scores, kept),
        "classes": b.Gather(kept, 1, axis=1),
        "images": b.Gather(kept, 0, axis=1),
    }


def _channels_first(b: Builder, port: ir.Value) -> ir.Value:
    """A port as it was before any earlier conversion changed its layout."""
    order = perm(port)
    return b.Transpose(port, perm=np.argsort(order).tolist()) if order else port


def _width_and_height(b: Builder, image: ir.Value) -> ir.Value:
    return b.Gather(b.Shape(image), [3, 2])


def _as_float(b: Builder, x: ir.Value) -> ir.Value:
    return b.Cast(x, to=ir.DataType.FLOAT)
