"""Put Faster R-CNN together, as Detectron's model builder and its test script do between them.

data -> ResNet -> pyramid -> RPN -> rois -> RoIAlign -> box head -> boxes, scores -> detections
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir

from irconv import events
from irconv.errors import InputError, UnsupportedError
from irconv.files.joblib import read_pickle
from irconv.files.pickles import as_text
from irconv.files.text import read_text
from irconv.graph.dims import dims
from irconv.graph.metadata import set_typical, watch
from irconv.graph.weights_alone import weights_model
from irconv.options import Reading
from irconv.options.values import Shape
from irconv.registry import Imported

from . import backbone, box_head, files, proposals
from .backbone import TOP_STAGE
from .boxes import Image
from .cfg import Cfg
from .detections import detect
from .net import Net, channels

_RESNET = re.compile(r"(\w+\.)*add_(fpn_)?ResNet\d+_conv[45]_body")
_STRIDE = 2**TOP_STAGE
_HEAD_BLOBS = ("fpn_", "rpn_", "bbox_pred")
_SIDE_HEADS = {
    "the mask head": ("MODEL.MASK_ON", "mask_fcn_logits_w"),
    "the keypoint head": ("MODEL.KEYPOINTS_ON", "kps_score_lowres_w"),
}


def read_detector(source: Path, options: Reading) -> Imported:
    """Every blob is an initializer under its own name, also those that no layer reads."""
    path, cfg_path = files.pair(source, options.weights)
    saved, read = read_pickle(path)
    model = weights_model(saved, path, "Detectron", read)
    if not cfg_path and not any(name.startswith(_HEAD_BLOBS) for name in model.graph.initializers):
        return Imported(model, read, advice="It holds a backbone, and no detector to rebuild.")
    embedded = saved.get("cfg") if isinstance(saved, dict) else None
    if not cfg_path and isinstance(embedded, str | memoryview):
        cfg = Cfg(as_text(embedded), f"the cfg in {path.name}")
    elif cfg_path := cfg_path or files.cfg_beside(path):
        cfg, read = Cfg(read_text(cfg_path), cfg_path.name), [*read, cfg_path]
    else:
        advice = "Or put its cfg, a .yaml file, beside it: from that, irconv rebuilds the detector."
        return Imported(model, read, advice=advice)

    net = Net(model, cfg, path)
    data, im_info = _inputs(net, options.input_shapes)
    try:
        detections = _faster_rcnn(net, data, im_info)
    except UnsupportedError as error:  # what was built before it can still be had with --outputs
        with net.b.layer("detections"):
            [detections] = net.b.refuse(error, [data, im_info])
    else:
        _name_what_is_left_out(net)
    net.b.output(detections, "detections")
    return Imported(model, read, {"cfg": cfg.origin})


def _inputs(net: Net, asked: Mapping[str, Shape]) -> tuple[ir.Value, ir.Value]:
    shape = asked.get("data", (1, 3, "height", "width"))
    sizes = [size for size in shape[2:] if isinstance(size, int)]
    needs_multiples = net.cfg.flag("FPN.FPN_ON")
    if len(shape) != 4 or shape[1] != 3 or (needs_multiples and any(n % _STRIDE for n in sizes)):
        raise InputError(
            f"--input-shape for data must be 1,3,H,W, where H and W are multiples of {_STRIDE}.\n"
            "Pad the image with zeros, on the right and at the bottom."
        )
    if asked.get("im_info", (1, 3)) != (1, 3):
        raise InputError("im_info has the shape 1,3: the height, the width and the scale.")
    data, im_info = net.b.input("data", shape), net.b.input("im_info", [1, 3])
    # Random numbers here would clip every box to nothing, and leave nothing to check.
    height, width = (size if isinstance(size, int) else 5 * _STRIDE for size in shape[2:])
    set_typical(im_info, [height - 7, width - 2, 1.25])
    return data, im_info


def _faster_rcnn(net: Net, data: ir.Value, im_info: ir.Value) -> ir.Value:
    b, cfg = net.b, net.cfg
    if not _RESNET.fullmatch(body := cfg.text("MODEL.CONV_BODY")):
        raise UnsupportedError(f"the body {body[:100]!r} (MODEL.CONV_BODY) is not rebuilt")
    stages = backbone.resnet(net, data, TOP_STAGE if "conv5" in body else TOP_STAGE - 1)
    if not cfg.flag("FPN.FPN_ON") or "fpn_" not in body or TOP_STAGE not in stages:
        raise UnsupportedError("the heads of a C4 model, which has no FPN, are not rebuilt")
    if cfg.flag("RETINANET.RETINANET_ON"):
        raise UnsupportedError("RetinaNet's class and box heads are not rebuilt")
    rpn_levels, roi_levels = _levels(cfg, "RPN"), _levels(cfg, "ROI")
    has_rpn = cfg.flag("MODEL.FASTER_RCNN") or cfg.flag("MODEL.RPN_ONLY")
    used = [*roi_levels, *(rpn_levels if has_rpn else ())]
    maps = backbone.pyramid(net, stages, range(min(used), max(used) + 1))
    if not has_rpn or not cfg.flag("FPN.MULTILEVEL_RPN"):
        raise UnsupportedError("the box head of a model without an RPN on its FPN is not rebuilt")

    heads = proposals.rpn_heads(net, maps, rpn_levels)
    watch(*maps.values(), *itertools.chain(*heads.values()))
    if (dims(data) or ())[0] != 1:
        raise UnsupportedError("Detectron finds the proposals of one image at a time")
    with b.layer("image"):
        info = net.op(im_info).squeeze(0)
        image = Image(size=info.take([1, 0]), scale=info.take(2))
    rois = proposals.propose(net, heads, image)
    if cfg.flag("MODEL.RPN_ONLY"):
        raise UnsupportedError("MODEL.RPN_ONLY is set, so the model has no box head, only `rois`")
    if not cfg.flag("FPN.MULTILEVEL_ROIS"):
        raise UnsupportedError("a box head on one level (no FPN.MULTILEVEL_ROIS) is not rebuilt")

    features = box_head.pool_regions(net, maps, roi_levels, rois)
    probabilities, deltas = box_head.classify(net, features)
    pred_boxes = box_head.refine(net, rois, deltas, channels(probabilities), image)
    watch(probabilities, deltas, pred_boxes)
    return detect(net, probabilities, pred_boxes)


def _levels(cfg: Cfg, user: str) -> range:
    lowest = cfg.integer(f"FPN.{user}_MIN_LEVEL", least=2, most=TOP_STAGE)
    return range(lowest, cfg.integer(f"FPN.{user}_MAX_LEVEL", least=lowest, most=12) + 1)


def _name_what_is_left_out(net: Net) -> None:
    parts = [name for name, (on, blob) in _SIDE_HEADS.items() if net.cfg.flag(on) or net.has(blob)]
    if parts:
        events.warn(f"Not rebuilt: {', '.join(parts)}. The model gives the boxes.")
