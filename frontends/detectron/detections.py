"""From every region's scores and boxes to the final list."""

from __future__ import annotations

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.dims import set_dims

from . import boxes
from .net import Net, channels


def detect(net: Net, probabilities: ir.Value, pred_boxes: ir.Value) -> ir.Value:
    """Rows of x1, y1, x2, y2, score and class, by class and then by region."""
    b, cfg, classes = net.b, net.cfg, channels(probabilities)
    if cfg.flag("TEST.BBOX_AUG.ENABLED"):
        raise UnsupportedError(
            "the flips and scales of TEST.BBOX_AUG are not rebuilt; for the boxes of one pass, "
            "name a cfg in which it is not enabled"
        )
    if cfg.flag("TEST.SOFT_NMS.ENABLED"):
        raise UnsupportedError("soft NMS (TEST.SOFT_NMS) is not rebuilt")
    with b.layer("detections"):
        # Class by class, without the background.
        scores = b.Transpose(b.Slice(probabilities, [1], [classes], [1]), perm=[1, 0])
        corners = b.Slice(b.Reshape(pred_boxes, [-1, classes, 4]), [1], [classes], [1])
        corners = b.Transpose(corners, perm=[1, 0, 2])

        least = cfg.number("TEST.SCORE_THRESH", least=-1, most=1)
        most_overlap = cfg.number("TEST.NMS", least=1e-6, most=1)
        kinds, regions = boxes.suppress(b, corners, scores, most_overlap, least_score=least)
        count = b.Max(b.Shape(probabilities, end=1), 1)  # it divides, also where there are none
        places, _ = boxes.sort(b, b.Add(b.Mul(kinds, count), regions))
        every_score = b.Reshape(scores, [-1])
        if (limit := cfg.integer("TEST.DETECTIONS_PER_IM")) > 0:
            places = b.Gather(places, _highest(net, b.Gather(every_score, places), limit))

        kinds, found = b.Div(places, count), b.Gather(b.Reshape(corners, [-1, 4]), places)
        if cfg.flag("TEST.BBOX_VOTE.ENABLED"):
            found = _vote(net, found, b.Gather(corners, kinds), b.Gather(scores, kinds), least)
        columns = b.Gather(every_score, places), b.Cast(b.Add(kinds, 1), to=ir.DataType.FLOAT)
        detections = b.Concat(found, *(b.Unsqueeze(column, [1]) for column in columns), axis=1)
    set_dims(detections, ["detections", 6])
    return detections


def _highest(net: Net, scores: ir.Value, limit: int) -> ir.Value:
    """The places of the best scores, and of all that tie with the last of them."""
    b = net.b
    ranked = b.node("TopK", b.Pad(scores, [0, limit]), [limit], outputs=2).outputs[0]
    return boxes.where(b, b.GreaterOrEqual(scores, b.Gather(ranked, limit - 1)))


def _vote(net: Net, found: ir.Value, peers: ir.Value, scores: ir.Value, least: float) -> ir.Value:
    """Move each box to the mean, weighted by score, of those of its class that lie close to it."""
    b, cfg = net.b, net.cfg
    cfg.choice("TEST.BBOX_VOTE.SCORING_METHOD", ["ID"])
    overlaps = boxes.overlap(b, b.Unsqueeze(found, [1]), peers)
    is_close = b.GreaterOrEqual(overlaps, cfg.number("TEST.BBOX_VOTE.VOTE_TH", most=1))
    votes = b.Unsqueeze(b.Where(b.And(is_close, b.Greater(scores, least)), scores, 0.0), [2])
    total = b.ReduceSum(votes, [1], keepdims=0)
    mean = b.Div(b.ReduceSum(b.Mul(peers, votes), [1], keepdims=0), total)
    return b.Where(b.Greater(total, 0.0), mean, found)  # a box without area overlaps nothing
