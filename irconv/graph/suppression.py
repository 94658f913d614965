"""Non-maximum suppression by Distance-IoU, for which ONNX has no operator."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.expr import BOOL, INT32, INT64, Expr, Ops

_CORNERS = ("x1", "y1", "x2", "y2")


class _Span(NamedTuple):
    """Where boxes begin and end along one axis of the image."""

    low: Expr
    high: Expr


def distance_iou_nms(
    op: Ops, boxes: Expr, scores: Expr, iou_threshold: float, score_threshold: float, beta: float
) -> Expr:
    """As NonMaxSuppression, but two boxes overlap by `IoU - (distance² / diagonal²) ** beta`.

    The distance is between their centres, and the diagonal that of the smallest box around both.
    `boxes` is (N, boxes, 4) and `scores` (N, classes, boxes). The result has a row of image, class
    and box for each box that is kept.

    Each turn of a loop keeps the best remaining box of every image and class at once, so memory
    grows with the number of candidates, and not with that of their pairs.
    """
    counts = (scores > score_threshold).cast(INT32).sum(2)
    width = op.Max(op.ReduceMax(counts, keepdims=0), 1).cast(INT64)
    ranked, order = op.emit("TopK", scores, [width], outputs=2)
    is_candidate = ranked > score_threshold

    picks, shape = op.Flatten(order), op.Shape(order)
    corners = [
        op.Reshape(op.GatherElements(boxes.take(corner, 2), picks, axis=1), shape)
        for corner in range(len(_CORNERS))
    ]
    # onnxruntime's quantiser orders nodes by their inputs alone, so the body captures nothing.
    state = [is_candidate, is_candidate, *corners]
    body = _turn(op.builder.model, iou_threshold, beta)
    loop = op.emit("Loop", width, op.const(True, BOOL), *state, outputs=len(state), body=body)
    places = op.NonZero(loop[1]).transpose(1, 0)
    return op.concat([places.take([0, 1], 1), op.GatherND(order, places).unsqueeze(1)], 1)


def _turn(model: ir.Model, threshold: float, beta: float) -> ir.Graph:
    """The loop's body. A box is open until it is kept or suppressed, and alive until the latter."""
    body = ir.Graph([], [], nodes=[], name="nms_turn")
    op = Ops(b := Builder(model, body))
    b.input("nms_index", (), INT64)
    b.input("nms_going", (), BOOL)
    is_open, is_alive = (op(b.input(name, [None] * 3, BOOL)) for name in ("nms_open", "nms_alive"))
    x1, y1, x2, y2 = corners = [op(b.input(f"nms_{name}", [None] * 3)) for name in _CORNERS]
    spans = [_Span(x1, x2), _Span(y1, y2)]
    with b.layer("nms"):
        ones = is_open.cast(INT32)
        first = op.ArgMax(ones, axis=2)
        best = [_Span(*(op.GatherElements(x, first, axis=2) for x in span)) for span in spans]
        is_rival = is_open & (op.CumSum(ones, 2) > 1)
        survives = op.Not(is_rival & (_distance_iou(op, best, spans, beta) > threshold))
        is_open = is_rival & survives
        b.output(op.ReduceMax(is_open.cast(INT32), keepdims=0) > 0, "nms_goes_on")
        b.output(is_open, "nms_still_open")
        b.output(is_alive & survives, "nms_still_alive")
        for corner in corners:
            b.output(corner, f"{corner.value.name}_again")
    for index, node in enumerate(body):  # automatic names would repeat the outer graph's
        if not node.outputs[0].is_graph_output():
            node.outputs[0].name = f"nms_turn_{index}"
    return body


def _distance_iou(op: Ops, first: list[_Span], second: list[_Span], beta: float) -> Expr:
    """Boxes without an area give NaN, which is above no threshold."""

    def area(spans: list[_Span]) -> Expr:
        return op.Mul(*(high - low for low, high in spans))

    def squared_norm(x: Expr, y: Expr) -> Expr:
        return x * x + y * y

    axes = list(zip(first, second, strict=True))
    shared = op.Mul(*(op.Relu(op.Min(p.high, q.high) - op.Max(p.low, q.low)) for p, q in axes))
    distance = squared_norm(*((p.low + p.high - (q.low + q.high)) * 0.5 for p, q in axes))
    diagonal = squared_norm(*(op.Max(p.high, q.high) - op.Min(p.low, q.low) for p, q in axes))
    return shared / (area(first) + area(second) - shared) - (distance / diagonal) ** beta
