"""The region proposal network: one small head on every level, and the best boxes of them all."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import set_dims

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
    b, cfg = net.b, net.cfg
    limit, proposals = cfg.integer("TEST.RPN_POST_NMS_TOP_N", least=1), []
    for level, (logits, deltas) in heads.items():
        with b.layer(f"rpn_rois_fpn{level}"):
            size = cfg.number("FPN.RPN_ANCHOR_START_SIZE", least=1) * 2 ** (level - min(heads))
            candidates, scores = _candidates(net, logits, deltas, level, size, image)
            most_overlap = cfg.number("TEST.RPN_NMS_THRESH", most=1)
            if most_overlap > 0:
                group = b.Unsqueeze(candidates, [0]), b.Unsqueeze(scores, [0])
                _, kept = boxes.suppress(b, *group, most_overlap, limit)
                candidates, scores = b.Gather(candidates, kept), b.Gather(scores, kept)
            scores = named(b.Unsqueeze(scores, [1]), f"rpn_roi_probs_fpn{level}")
            rois = named(b.Pad(candidates, [0, 1, 0, 0]), f"rpn_rois_fpn{level}")
            proposals.append((rois, scores))
    with b.layer("rois"):
        rois, scores = (b.Concat(*parts, axis=0) for parts in zip(*proposals, strict=True))
        rois = b.Gather(rois, boxes.best(b, b.Squeeze(scores, [1]), limit)[1])
    set_dims(rois, ["rois", 5])
    return named(rois, "rois")


def _candidates(
    net: Net, logits: ir.Value, deltas: ir.Value, level: int, size: float, image: Image
) -> tuple[ir.Value, ir.Value]:
    """The boxes of a level's likeliest anchors, less the small ones, and their scores."""
    b, cfg = net.b, net.cfg
    limit = cfg.integer("TEST.RPN_PRE_NMS_TOP_N")
    scores = b.Reshape(b.Transpose(b.Sigmoid(logits), perm=[0, 2, 3, 1]), [-1])
    scores, places = boxes.best(b, scores, limit if limit > 0 else boxes.NO_LIMIT)
    deltas = b.Gather(b.Reshape(b.Transpose(deltas, perm=[0, 2, 3, 1]), [-1, 4]), places)
    first = boxes.anchors(2**level, size, cfg.numbers("FPN.RPN_ASPECT_RATIOS"))
    shifts = _corner_of_cell(b, b.Div(places, len(first)), b.Shape(logits, start=3), 2**level)
    anchors = b.Gather(b.constant(first, name="anchors"), b.Mod(places, len(first)))
    cap = cfg.number("BBOX_XFORM_CLIP")
    found = boxes.decode(b, b.Add(anchors, shifts), deltas, cap, image.size)

    # Detectron also asks that the centre lie in the image, as that of a clipped box does.
    low, high = boxes.halves(b, found)
    sides = b.Add(b.Div(b.Sub(high, low), image.scale), 1.0)
    least = max(cfg.number("TEST.RPN_MIN_SIZE"), 1.0)
    shorter = b.Min(b.Gather(sides, 0, axis=1), b.Gather(sides, 1, axis=1))
    large = boxes.where(b, b.GreaterOrEqual(shorter, least))
    return b.Gather(found, large), b.Gather(scores, large)


def _corner_of_cell(b: Builder, cells: ir.Value, columns: ir.Value, stride: int) -> ir.Value:
    """As x, y, x, y in pixels."""
    cells = b.Unsqueeze(cells, [1])
    x, y = b.Mod(cells, columns), b.Div(cells, columns)
    return b.Cast(b.Mul(b.Concat(x, y, x, y, axis=1), stride), to=ir.DataType.FLOAT)
