"""Non-maximum suppression by Distance-IoU, for which ONNX has no operator."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from irconv.graph.build import Builder

_INT = ir.DataType.INT32
_CORNERS = ("x1", "y1", "x2", "y2")


class _Span(NamedTuple):
    """Where boxes begin and end along one axis of the image."""

    low: ir.Value
    high: ir.Value


def distance_iou_nms(
    b: Builder,
    boxes: ir.Value,
    scores: ir.Value,
    iou_threshold: float,
    score_threshold: float,
    beta: float,
) -> ir.Value:
    """As NonMaxSuppression, but two boxes overlap by `IoU - (distance² / diagonal²) ** beta`.

    The distance is between their centres, and the diagonal that of the smallest box around both.
    `boxes` is (N, boxes, 4) and `scores` (N, classes, boxes). The result has a row of image, class
    and box for each box that is kept.

    Each turn of a loop keeps the best remaining box of every image and class at once, so memory
    grows with the number of candidates, and not with that of their pairs.
    """
    counts = b.ReduceSum(b.Cast(b.Greater(scores, score_threshold), to=_INT), [2], keepdims=0)
    width = b.Cast(b.Max(b.ReduceMax(counts, keepdims=0), 1), to=ir.DataType.INT64)
    ranked, order = b.node("TopK", scores, b.Unsqueeze(width, [0]), outputs=2).outputs
    is_candidate = b.Greater(ranked, score_threshold)

    picks, shape = b.Flatten(order), b.Shape(order)
    corners = [
        b.Reshape(b.GatherElements(b.Gather(boxes, corner, axis=2), picks, axis=1), shape)
        for corner in range(len(_CORNERS))
    ]
    # onnxruntime's quantiser orders nodes by their inputs alone, so the body captures nothing.
    state, body = [is_candidate, is_candidate, *corners], _turn(b.model, iou_threshold, beta)
    loop = b.node("Loop", width, b.constant(True), *state, outputs=len(state), body=body)
    places = b.Transpose(b.NonZero(loop.outputs[1]), perm=[1, 0])
    box = b.Unsqueeze(b.GatherND(order, places), [1])
    return b.Concat(b.Gather(places, [0, 1], axis=1), box, axis=1)


def _turn(model: ir.Model, threshold: float, beta: float) -> ir.Graph:
    """The loop's body. A box is open until it is kept or suppressed, and alive until the latter."""
    body = ir.Graph([], [], nodes=[], name="nms_turn")
    b = Builder(model, body)
    b.input("nms_index", (), ir.DataType.INT64)
    b.input("nms_going", (), ir.DataType.BOOL)
    is_open, is_alive = (
        b.input(name, [None] * 3, ir.DataType.BOOL) for name in ("nms_open", "nms_alive")
    )
    x1, y1, x2, y2 = corners = [b.input(f"nms_{name}", [None] * 3) for name in _CORNERS]
    spans = [_Span(x1, x2), _Span(y1, y2)]
    with b.layer("nms"):
        ones = b.Cast(is_open, to=_INT)
        first = b.ArgMax(ones, axis=2)
        best = [_Span(*(b.GatherElements(x, first, axis=2) for x in span)) for span in spans]
        is_rival = b.And(is_open, b.Greater(b.CumSum(ones, 2), 1))
        overlap = _distance_iou(b, best, spans, beta)
        is_spared = b.Not(b.And(is_rival, b.Greater(overlap, threshold)))
        is_open = b.And(is_rival, is_spared)
        b.output(b.Greater(b.ReduceMax(b.Cast(is_open, to=_INT), keepdims=0), 0), "nms_goes_on")
        b.output(is_open, "nms_still_open")
        b.output(b.And(is_alive, is_spared), "nms_still_alive")
        for corner in corners:
            b.output(corner, f"{corner.name}_again")
    for index, node in enumerate(body):  # automatic names would repeat the outer graph's
        if not node.outputs[0].is_graph_output():
            node.outputs[0].name = f"nms_turn_{index}"
    return body


def _distance_iou(b: Builder, first: list[_Span], second: list[_Span], beta: float) -> ir.Value:
    """Boxes without an area give NaN, which is above no threshold."""

    def area(spans: list[_Span]) -> ir.Value:
        return b.Mul(*(b.Sub(high, low) for low, high in spans))

    def squared_norm(x: ir.Value, y: ir.Value) -> ir.Value:
        return b.Add(b.Mul(x, x), b.Mul(y, y))

    axes = list(zip(first, second, strict=True))
    shared = b.Mul(*(b.Relu(b.Sub(b.Min(p.high, q.high), b.Max(p.low, q.low))) for p, q in axes))
    iou = b.Div(shared, b.Sub(b.Add(area(first), area(second)), shared))
    distance = squared_norm(*(b.Mul(b.Sub(b.Add(*p), b.Add(*q)), 0.5) for p, q in axes))
    diagonal = squared_norm(*(b.Sub(b.Max(p.high, q.high), b.Min(p.low, q.low)) for p, q in axes))
    return b.Sub(iou, b.Pow(b.Div(distance, diagonal), beta))
