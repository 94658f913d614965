"""Small detectors: their cfgs, seeded blobs and inputs. Python 2 reads this file too."""

import zlib

import numpy as np

DEPTHS = (1, 2, 2, 1)
COMMON = {
    "MODEL.TYPE": "generalized_rcnn",
    "MODEL.CONV_BODY": "FPN.add_fpn_ResNet50_conv5_body",
    "MODEL.NUM_CLASSES": 5,
    "MODEL.FASTER_RCNN": True,
    "RESNETS.WIDTH_PER_GROUP": 4,
    "FPN.FPN_ON": True,
    "FPN.MULTILEVEL_ROIS": True,
    "FPN.MULTILEVEL_RPN": True,
    "FPN.DIM": 8,
    "FPN.RPN_ANCHOR_START_SIZE": 8,
    "FPN.ROI_CANONICAL_SCALE": 32,
    "FAST_RCNN.ROI_BOX_HEAD": "fast_rcnn_heads.add_roi_2mlp_head",
    "FAST_RCNN.MLP_HEAD_DIM": 16,
    "FAST_RCNN.ROI_XFORM_METHOD": "RoIAlign",
    "FAST_RCNN.ROI_XFORM_RESOLUTION": 3,
    "FAST_RCNN.ROI_XFORM_SAMPLING_RATIO": 2,
    "TEST.RPN_PRE_NMS_TOP_N": 20,
    "TEST.RPN_POST_NMS_TOP_N": 50,
    "TEST.DETECTIONS_PER_IM": 20,
}
CHANGES = {
    "resnet": {},
    "resnext-voting": {
        "RESNETS.NUM_GROUPS": 2,
        "RESNETS.STRIDE_1X1": False,
        "FPN.RPN_ASPECT_RATIOS": "(0.3, 1.5)",
        "FPN.EXTRA_CONV_LEVELS": True,
        "FPN.RPN_MAX_LEVEL": 7,
        "FAST_RCNN.ROI_BOX_HEAD": "fast_rcnn_heads.add_roi_Xconv1fc_head",
        "FAST_RCNN.CONV_HEAD_DIM": 6,
        "FAST_RCNN.NUM_STACKED_CONVS": 2,
        "MODEL.BBOX_REG_WEIGHTS": "(8., 6., 4., 2.)",
        "TEST.RPN_MIN_SIZE": 6,
        "TEST.BBOX_VOTE.ENABLED": True,
        "TEST.BBOX_VOTE.VOTE_TH": 0.4,
    },
    "group-norm-agnostic": {
        "RESNETS.STEM_FUNC": "basic_gn_stem",
        "RESNETS.SHORTCUT_FUNC": "basic_gn_shortcut",
        "RESNETS.TRANS_FUNC": "bottleneck_gn_transformation",
        "GROUP_NORM.NUM_GROUPS": -1,
        "GROUP_NORM.DIM_PER_GP": 2,
        "GROUP_NORM.EPSILON": 0.001,
        "FPN.USE_GN": True,
        "FAST_RCNN.ROI_BOX_HEAD": "fast_rcnn_heads.add_roi_Xconv1fc_gn_head",
        "FAST_RCNN.CONV_HEAD_DIM": 6,
        "FAST_RCNN.ROI_XFORM_SAMPLING_RATIO": 0,
        "MODEL.CLS_AGNOSTIC_BBOX_REG": True,
        "TEST.DETECTIONS_PER_IM": 0,
        "TEST.SCORE_THRESH": 0.25,
    },
    "coarse-unrefined": {
        "FPN.RPN_MIN_LEVEL": 3,
        "FPN.ROI_MIN_LEVEL": 3,
        "FPN.RPN_MAX_LEVEL": 5,
        "FPN.ROI_CANONICAL_LEVEL": 5,
        "TEST.BBOX_REG": False,
        "TEST.RPN_NMS_THRESH": 0.4,
        "TEST.RPN_POST_NMS_TOP_N": 12,
        "TEST.DETECTIONS_PER_IM": 100,
    },
}


def cfg(name, more=(), kind=dict):
    """As nested dicts."""
    nested = kind()
    for changes in COMMON, CHANGES[name], dict(more):
        for key, value in changes.items():
            section = nested
            for part in key.split(".")[:-1]:
                section = section.setdefault(part, kind())
            section[key.split(".")[-1]] = value
    return nested


def blob(name, shape):
    noise = np.random.RandomState(zlib.crc32(name.encode()) & 0xFFFFFFFF).uniform(-1, 1, shape)
    if name.endswith("_w"):
        noise *= (0.8 if name.startswith("rpn_") else 2) / np.sqrt(np.prod(shape[1:]))
    else:
        noise = noise / 5 + name.endswith("_s")
    return noise.astype(np.float32)


def inputs():
    """An image of 48 x 64, resized by 2."""
    random = np.random.RandomState(0)
    patches = random.uniform(-1, 1, (1, 3, 6, 8)).repeat(16, 2).repeat(16, 3)
    data = patches + random.uniform(-1, 1, patches.shape)
    return {"data": data.astype(np.float32), "im_info": np.array([[96, 128, 2]], np.float32)}
