"""The region proposal network: one small head on every level, and the best boxes of them all."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.dims import set_dims
from irconv.graph.expr import FLOAT, Expr

from . import boxes
from .backbone import Levels
from .boxes import Image
from .net import Net, channels, named

Heads = dict[int, tuple[ir.Value, ir.Value]]
"""For each level, a logit and four deltas for each anchor of each cell."""


def rpn_heads(net: Net, maps: Levels, levels: range) -> Heads:
    count, heads = len(net.cfg.numbers("FPN.RPN_ASPECT_RATIOS")), {}
    for level in levels:
        x = _shared(net, maps[level], "conv_rpn", level, levels, 3, channels(maps[level]))
        heads[level] = (
            _shared(net, x, "rpn_cls_logits", level, levels, 1, count),
            _shared(net, x, "rpn_bbox_pred", level, levels, 1, 4 * count),
        )
    return heads


def _shared(
    net: Net, x: ir.Value, kind: str, level: int, levels: range, kernel: int, width: int
) -> ir.Value:
    """Every level has the weights of the finest."""
    name, blobs = f"{kind}_fpn{level}", f"{kind}_fpn{levels.start}"
    return net.conv(x, name, kernel, width=width, relu=kind == "conv_rpn", blobs=blobs)


def propose(net: Net, heads: Heads, image: Image) -> ir.Value:
    """Rows of image index and box, best first."""
    b, op, cfg = net.b, net.op, net.cfg
    limit, proposals = cfg.integer("TEST.RPN_POST_NMS_TOP_N", least=1), []
    for level, (logits, deltas) in heads.items():
        with b.layer(f"rpn_rois_fpn{level}"):
            size = cfg.number("FPN.RPN_ANCHOR_START_SIZE", least=1) * 2 ** (level - min(heads))
            candidates, scores = _candidates(net, op(logits), op(deltas), level, size, image)
            most_overlap = cfg.number("TEST.RPN_NMS_THRESH", most=1)
            if most_overlap > 0:
                group = candidates.unsqueeze(0), scores.unsqueeze(0)
                _, kept = boxes.suppress(*group, most_overlap, limit)
                candidates, scores = candidates.take(kept), scores.take(kept)
            column = named(scores.unsqueeze(1), f"rpn_roi_probs_fpn{level}")
            rois = named(b.Pad(candidates, [0, 1, 0, 0]), f"rpn_rois_fpn{level}")
            proposals.append((rois, column))
    with b.layer("rois"):
        regions, scores = (op.Concat(*parts, axis=0) for parts in zip(*proposals, strict=True))
        rois = b.Gather(regions, boxes.best(scores.squeeze(1), limit)[1])
    set_dims(rois, ["rois", 5])
    return named(rois, "rois")


def _candidates(
    net: Net, logits: Expr, deltas: Expr, level: int, size: float, image: Image
) -> tuple[Expr, Expr]:
    """The boxes of a level's likeliest anchors, less the small ones, and their scores."""
    op, cfg = net.op, net.cfg
    limit = cfg.integer("TEST.RPN_PRE_NMS_TOP_N")
    scores = op.Sigmoid(logits).transpose(0, 2, 3, 1).reshape(-1)
    scores, places = boxes.best(scores, limit if limit > 0 else boxes.NO_LIMIT)
    deltas = deltas.transpose(0, 2, 3, 1).reshape(-1, 4).take(places)
    first = boxes.anchors(2**level, size, cfg.numbers("FPN.RPN_ASPECT_RATIOS"))
    cells, columns = (places // len(first)).unsqueeze(1), op.Shape(logits, start=3)
    shifts = (op.concat([cells % columns, cells // columns] * 2, 1) * 2**level).cast(FLOAT)
    anchors = op(net.b.constant(first, name="anchors")).take(places % len(first))
    found = boxes.decode(anchors + shifts, deltas, cfg.number("BBOX_XFORM_CLIP"), image.size)

    # Detectron also asks that the centre lie in the image, as that of a clipped box does.
    low, high = found.split(2, -1)
    sides = (high - low) / image.scale + 1
    least = max(cfg.number("TEST.RPN_MIN_SIZE"), 1.0)
    large = boxes.where(op.Min(sides.take(0, 1), sides.take(1, 1)) >= least)
    return found.take(large), scores.take(large)
