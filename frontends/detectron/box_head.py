"""The second stage: each region's features, and from them its classes and its refined boxes."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from irconv.graph.dims import dims, set_dims
from irconv.graph.expr import INT32, INT64, Expr

from . import boxes
from .backbone import Levels
from .boxes import Image
from .net import Net, Norm, channels, named

_HEADS = {
    "add_roi_2mlp_head": None,
    "add_roi_Xconv1fc_head": Norm.BIAS,
    "add_roi_Xconv1fc_gn_head": Norm.GROUP,
}


def pool_regions(net: Net, maps: Levels, levels: range, rois: ir.Value) -> ir.Value:
    """Align each region on the level that suits its size."""
    b, op, cfg = net.b, net.op, net.cfg
    cfg.choice("FAST_RCNN.ROI_XFORM_METHOD", ["RoIAlign"])
    side = cfg.integer("FAST_RCNN.ROI_XFORM_RESOLUTION", least=1, most=1024)
    samples = max(cfg.integer("FAST_RCNN.ROI_XFORM_SAMPLING_RATIO", most=1024), 0)
    with b.layer("roi_levels"):
        images, corners = op(rois).take(0, 1).cast(INT64), op(rois).slice(1, 1, 5)
        level_of = named(_levels(net, corners, levels), "roi_levels")
    places, features = [], []
    for level in levels:
        with b.layer(f"roi_feat_fpn{level}"):
            places.append(own := boxes.where(op.Equal(level_of, level)))
            features.append(
                b.RoiAlign(
                    maps[level],
                    corners.take(own),
                    images.take(own),
                    output_height=side,
                    output_width=side,
                    sampling_ratio=samples,
                    spatial_scale=2.0**-level,
                    coordinate_transformation_mode="output_half_pixel",
                )
            )
    with b.layer("roi_feat"):
        _, restore = boxes.sort(op.concat(places, 0))
        x = b.Gather(b.Concat(*features, axis=0), restore)
    set_dims(x, [(dims(rois) or ())[0], channels(maps[levels.start]), side, side])
    return named(x, "roi_feat")


def _levels(net: Net, corners: Expr, levels: range) -> Expr:
    """floor(canonical level + log2(size / canonical size)), within the levels that there are."""
    cfg, size = net.cfg, net.op.Sqrt(boxes.area(*corners.split(2, -1)))
    ratio = size / cfg.number("FPN.ROI_CANONICAL_SCALE", least=1) + 1e-6
    # Comparing is exact at the powers of two, where Log(x) / Log(2) may fall short.
    canonical = cfg.integer("FPN.ROI_CANONICAL_LEVEL", least=0, most=30)
    starts = np.array([0.0, *(2.0 ** (level - canonical) for level in levels[1:])])
    return (ratio.unsqueeze(1) >= starts).cast(INT32).sum(1) + (levels.start - 1)


def classify(net: Net, x: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Each region's probabilities, with the background first, and four deltas for each class."""
    cfg = net.cfg
    if norm := _HEADS[cfg.choice("FAST_RCNN.ROI_BOX_HEAD", _HEADS)]:
        for index in range(cfg.integer("FAST_RCNN.NUM_STACKED_CONVS", least=0)):
            x = net.conv(x, f"head_conv{index + 1}", 3, norm, relu=True)
        x = net.dense(x, "fc6", relu=True)
    else:
        x = net.dense(net.dense(x, "fc6", relu=True), "fc7", relu=True)
    logits = net.dense(x, "cls_score")
    if channels(logits) < 2:
        raise net.mismatch("cls_score has no class but the background")
    with net.b.layer("cls_prob"):
        probabilities = named(net.b.Softmax(logits, axis=1), "cls_prob")
    classes = 2 if cfg.flag("MODEL.CLS_AGNOSTIC_BBOX_REG") else channels(logits)
    return probabilities, net.dense(x, "bbox_pred", width=4 * classes)


def refine(net: Net, rois: ir.Value, deltas: ir.Value, classes: int, image: Image) -> ir.Value:
    """A box for each region and class, in the pixels of the image before it was resized."""
    op, cfg = net.op, net.cfg
    with net.b.layer("pred_boxes"):
        found = (op(rois).slice(1, 1, 5) / image.scale).unsqueeze(1)
        if cfg.flag("TEST.BBOX_REG"):
            moves = op(deltas).reshape(-1, channels(deltas) // 4, 4)
            if cfg.flag("MODEL.CLS_AGNOSTIC_BBOX_REG"):
                moves = moves.take([1], 1)
            moves /= np.array(cfg.numbers("MODEL.BBOX_REG_WEIGHTS", 4))
            size = op.Round(image.size / image.scale)
            found = boxes.decode(found, moves, cfg.number("BBOX_XFORM_CLIP"), size)
        if found.fixed_size(1) != classes:
            found = op.Tile(found, [1, classes, 1])
        return named(op.Flatten(found), "pred_boxes")
