"""Non-maximum suppression. The results have a fixed number of rows, of which the last are zero."""

from __future__ import annotations

import numpy as np

from irconv.errors import InputError, UnsupportedError
from irconv.graph.expr import FLOAT, INT64, Expr, Ops, Size
from irconv.limits import MAX_GROWTH

from ..table import flexible, operator

POST_PROCESS = "TFLite_Detection_PostProcess"


def _just_below(op: Ops, limit: float) -> Expr:
    """ONNX asks whether a number is above a limit, and TFLite whether it is at least that."""
    with np.errstate(all="ignore"):
        below = np.nextafter(np.float32(limit), np.float32(-np.inf))
    tiny = np.finfo(np.float32).tiny  # a runtime may take smaller numbers for zero
    return op.const(-tiny if abs(below) < tiny else below, FLOAT)


def _padded(x: Expr, rows: Size) -> Expr:
    return x.op.concat([x, x.op.full([rows, *x.shape[1:]], 0, x.dtype)], 0).take(x.op.arange(rows))


@operator(POST_PROCESS, options=flexible)
def post_process(
    op: Ops,
    encodings: Expr,
    scores: Expr,
    anchors: Expr,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    use_regular_nms: bool = False,
    detections_per_class: int = 100,
) -> list[Expr]:
    """SSD's boxes, classes, scores and their number, for one image."""
    background = scores.fixed_size(2) - num_classes
    if background not in (0, 1) or not 0 < nms_iou_threshold <= 1:
        raise InputError("its number of classes or its IoU is out of range")
    if not 0 < max_detections * max_classes_per_detection <= MAX_GROWTH:
        raise InputError("its number of detections is out of range")
    if max_classes_per_detection != 1:
        raise UnsupportedError("a detection with several classes is not supported")
    offsets = encodings.squeeze(0).slice(1, 0, 4)
    offsets = offsets / op.const([y_scale, x_scale, h_scale, w_scale], FLOAT)
    (shift, growth), (centre, size) = offsets.split(2, 1), anchors.split(2, 1)
    centre, half = shift * size + centre, op.Exp(growth) * size * 0.5
    boxes = op.concat([centre - half, centre + half], 1)
    scores = scores.squeeze(0).slice(1, background)
    limits = op.const(nms_iou_threshold, FLOAT), _just_below(op, nms_score_threshold)

    def suppress(by_class: Expr, most: int) -> Expr:
        return op.NonMaxSuppression(boxes.unsqueeze(0), by_class.unsqueeze(0), [most], *limits)

    if use_regular_nms:
        rows = suppress(scores.transpose(1, 0), detections_per_class)
        kept = op.GatherND(scores, rows.take([2, 1], 1))
        best, order = op.emit("TopK", kept, op.Min(op.Shape(kept), max_detections), outputs=2)
        picks, classes = rows.take(2, 1).take(order), rows.take(1, 1).take(order)
    else:
        highest = op.ReduceMax(scores, [1], keepdims=0)
        picks = suppress(highest.unsqueeze(0), max_detections).take(2, 1)
        best, classes = highest.take(picks), op.ArgMax(scores, axis=1, keepdims=0).take(picks)
    results = boxes.take(picks), classes.cast(FLOAT), best
    return [*(_padded(x, max_detections).unsqueeze(0) for x in results), op.Shape(best).cast(FLOAT)]


@operator("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def suppression(
    op: Ops,
    boxes: Expr,
    scores: Expr,
    most: Expr,
    iou: Expr,
    least: Expr,
    sigma: Expr | None = None,
) -> list[Expr]:
    if sigma is not None and (sigma.known is None or sigma.known.any()):
        raise UnsupportedError("soft NMS is not supported")
    if iou.known is not None and iou.known.item() > 0:
        iou = _just_below(op, iou.known.item())
    (count,) = most.sizes()
    rows = op.NonMaxSuppression(boxes.unsqueeze(0), scores.unsqueeze(0, 1), [count], iou, least)
    picks = rows.take(2, 1)
    kept = [] if sigma is None else [_padded(scores.take(picks), count)]
    return [_padded(picks, count), *kept, op.const(picks.shape[0], INT64)]
