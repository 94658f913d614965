"""From every region's scores and boxes to the final list."""

from __future__ import annotations

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.dims import set_dims
from irconv.graph.expr import FLOAT, Expr

from . import boxes
from .net import Net, channels


def detect(net: Net, probabilities: ir.Value, pred_boxes: ir.Value) -> ir.Value:
    """Rows of x1, y1, x2, y2, score and class, by class and then by region."""
    b, op, cfg, classes = net.b, net.op, net.cfg, channels(probabilities)
    if cfg.flag("TEST.BBOX_AUG.ENABLED"):
        raise UnsupportedError(
            "the flips and scales of TEST.BBOX_AUG are not rebuilt; for the boxes of one pass, "
            "name a cfg in which it is not enabled"
        )
    if cfg.flag("TEST.SOFT_NMS.ENABLED"):
        raise UnsupportedError("soft NMS (TEST.SOFT_NMS) is not rebuilt")
    with b.layer("detections"):
        # Class by class, without the background.
        scores = op(probabilities).slice(1, 1, classes).transpose(1, 0)
        corners = op(pred_boxes).reshape(-1, classes, 4).slice(1, 1, classes).transpose(1, 0, 2)

        least = cfg.number("TEST.SCORE_THRESH", least=-1, most=1)
        most_overlap = cfg.number("TEST.NMS", least=1e-6, most=1)
        kinds, regions = boxes.suppress(corners, scores, most_overlap, least_score=least)
        count = op.Max(op.Shape(scores, start=1), 1)  # it divides, also where there are none
        places, _ = boxes.sort(kinds * count + regions)
        every_score = scores.reshape(-1)
        if (limit := cfg.integer("TEST.DETECTIONS_PER_IM")) > 0:
            places = places.take(_highest(every_score.take(places), limit))

        kinds, found = places // count, corners.reshape(-1, 4).take(places)
        if cfg.flag("TEST.BBOX_VOTE.ENABLED"):
            found = _vote(net, found, corners.take(kinds), scores.take(kinds), least)
        columns = every_score.take(places), (kinds + 1).cast(FLOAT)
        detections = b.Concat(found, *(column.unsqueeze(1) for column in columns), axis=1)
    set_dims(detections, ["detections", 6])
    return detections


def _highest(scores: Expr, limit: int) -> Expr:
    """The places of the best scores, and of all that tie with the last of them."""
    ranked, _ = scores.op.emit("TopK", scores.op.Pad(scores, [0, limit]), [limit], outputs=2)
    return boxes.where(scores >= ranked.take(limit - 1))


def _vote(net: Net, found: Expr, peers: Expr, scores: Expr, least: float) -> Expr:
    """Move each box to the mean, weighted by score, of those of its class that lie close to it."""
    op, cfg = net.op, net.cfg
    cfg.choice("TEST.BBOX_VOTE.SCORING_METHOD", ["ID"])
    overlaps = boxes.overlap(found.unsqueeze(1), peers)
    is_close = overlaps >= cfg.number("TEST.BBOX_VOTE.VOTE_TH", most=1)
    votes = op.Where(is_close & (scores > least), scores, 0).unsqueeze(2)
    total = votes.sum(1)  # a box without area overlaps nothing
    return op.Where(total > 0, (peers * votes).sum(1) / total, found)
