"""Small networks whose outputs the real Darknets computed; record.py says how.

A network is written one section to a line. `recorded.npz` holds each one's weights file, as its
Darknet saved it, two inputs, and the outputs and detections for them.
"""

import functools
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_name("recorded.npz")
TREE = "a -1\nb -1\nc -1\nd 0\ne 0\nf 1\ng 1\nh 1\ni 3\n"

ALEXEYAB = {
    "classifier": """
        net channels=3 height=13 width=15
        crop crop_height=10 crop_width=12
        conv filters=6 size=3 stride=2 pad=1 batch_normalize=1 activation=swish
        max size=3 stride=2
        dropout probability=.3
        batchnorm
        connected output=10 batch_normalize=1 activation=selu
        conv filters=8 size=1 activation=ramp
        softmax groups=2 temperature=.5
        cost type=sse
    """,
    "convolutions": """
        net channels=4 height=11 width=14
        conv filters=6 size=2 pad=1 groups=2 activation=hard_mish
        conv filters=6 size=3 pad=1 dilation=3 stride_x=2 cbn=1 activation=gelu
        conv filters=4 size=3 padding=2 flipped=1 activation=elu
        conv filters=4 size=1 stride=2 dilation=2 activation=normalize_channels_softmax_maxval
        conv filters=3 size=4 stride_y=2 stride_x=1 padding=1
    """,
    "shared_weights": """
        net channels=3 height=7 width=9
        conv filters=4 size=1 activation=linear
        conv filters=4 size=3 pad=1 batch_normalize=1 activation=mish
        conv filters=4 size=3 pad=1 batch_normalize=1 dilation=2 share_index=1 activation=leaky
        conv filters=4 size=3 pad=1 activation=tanh
        conv filters=4 size=3 pad=1 stride=2 share_index=-1 activation=linear
    """,
    "antialiasing": """
        net channels=2 height=21 width=26
        conv filters=3 size=3 pad=1 stride=2 antialiasing=1 activation=leaky
        max size=2 stride=2 antialiasing=1
        conv filters=3 size=3 pad=1 stride_x=2 stride_y=1 antialiasing=2 activation=linear
    """,
    "xnor": """
        net channels=3 height=8 width=10
        conv filters=32 size=1 activation=linear
        conv filters=8 size=3 pad=1 xnor=1 bin_output=1 batch_normalize=1 activation=leaky
        max size=2 stride=2
        conv filters=4 size=3 pad=1 xnor=1 activation=leaky
    """,
    "pools": """
        net channels=3 height=12 width=17
        conv filters=7 size=1 activation=linear
        max maxpool_depth=1 out_channels=3
        max size=4 stride=1
        local_avg size=3 stride_x=2 stride_y=1
        max size=3 stride=2 padding=1
        max maxpool_depth=1
        route layers=-1,-2
        local_avgpool size=2 stride=1
    """,
    "lrn": """
        net channels=3 height=4 width=5
        conv filters=7 size=1 activation=linear
        lrn size=5 alpha=.02 beta=.6 kappa=2
        lrn size=2 alpha=.05
    """,
    "local": """
        net channels=2 height=7 width=8
        local filters=3 size=3 pad=1 stride=2 activation=leaky
        local filters=2 size=2 activation=linear
    """,
    "reorgs": """
        net channels=2 height=4 width=6
        conv filters=16 size=1 activation=linear
        reorg stride=2
        reorg3d stride=2 reverse=1
        reorg stride=2 reverse=1
        reorg3d stride=4
    """,
    "joins": """
        net channels=3 height=6 width=8
        conv filters=6 size=1 activation=linear
        conv filters=4 size=3 pad=1 activation=lhtan
        shortcut from=0,1 weights_type=per_channel weights_normalization=relu activation=mish
        route layers=0,-1 groups=2 group_id=1
        shortcut from=1 weights_type=per_feature weights_normalization=softmax activation=swish
        avgpool
        conv filters=5 size=1
        scale_channels from=4 activation=plse
        sam from=4 activation=stair
        empty
        upsample stride=3 scale=.5
        upsample stride=-2
    """,
    "route_to_vector": """
        net channels=2 height=4 width=6
        conv filters=3 size=1 activation=linear
        max size=2 stride=2
        route layers=0,1
        connected output=9 activation=linear
        softmax tree=words.tree temperature=2
    """,
    "yolo": """
        net channels=3 height=16 width=24
        conv filters=4 size=3 pad=1 stride=4 batch_normalize=1 activation=leaky
        conv filters=16 size=1 activation=linear
        yolo mask=2,0 num=3 anchors=6,9,4,4,12,7 classes=3 scale_x_y=1.2
        route layers=0
        max size=2 stride=2
        conv filters=8 size=1 activation=logistic
        yolo mask=1 num=3 anchors=6,9,14,15,12,7 classes=3 scale_x_y=2 new_coords=1
    """,
    "gaussian": """
        net channels=3 height=12 width=20
        conv filters=22 size=4 stride=4 activation=linear
        Gaussian_yolo num=2 anchors=6,9,12,7 classes=2 scale_x_y=1.1
        route layers=0
        conv filters=22 size=1 activation=linear
        Gaussian_yolo num=2 anchors=5,5,8,7 classes=2 yolo_point=left_top
        route layers=0
        conv filters=22 size=1 activation=linear
        Gaussian_yolo num=2 anchors=7,3,4,9 classes=2 yolo_point=right_bottom
    """,
    "region": """
        net channels=3 height=12 width=20
        conv filters=16 size=4 stride=4 activation=linear
        region num=2 anchors=1.5,2,2.5,1.25 classes=3 softmax=1
    """,
    "region_tree": """
        net channels=3 height=6 width=8
        conv filters=28 size=2 stride=2 activation=linear
        region num=2 anchors=1.5,2,2.5,1.25 classes=9 softmax=1 tree=words.tree
    """,
    "detection": """
        net channels=2 height=4 width=4
        connected output=117 activation=logistic
        detection side=3 num=2 classes=3 coords=4 sqrt=1 softmax=1
    """,
}
PJREDDIE = {
    "pj_layers": """
        net channels=3 height=5 width=6
        deconv filters=4 size=4 stride=2 padding=1 batch_normalize=1 activation=leaky
        batchnorm
        l2norm
        conv filters=4 size=3 pad=1 xnor=1 groups=2 activation=loggy
        deconv filters=2 size=3 stride=1 pad=1 activation=relie
        logistic
    """,
    "pj_shortcuts": """
        net channels=3 height=9 width=13
        conv filters=5 size=1 activation=linear
        conv filters=3 size=2 stride=2 activation=hardtan
        shortcut from=0 alpha=.5 beta=2 activation=leaky
        route layers=0
        shortcut from=2 alpha=-1.5 beta=.25
    """,
    "pj_reorgs": """
        net channels=2 height=4 width=6
        conv filters=4 size=1 activation=linear
        reorg stride=2 flatten=1
        conv filters=8 size=3 pad=1 activation=linear
        reorg stride=2 flatten=1 reverse=1
        reorg stride=1 extra=2
        softmax
    """,
    "pj_region": """
        net channels=3 height=12 width=20
        conv filters=20 size=4 stride=4 activation=linear
        region num=2 anchors=1.5,2,2.5,1.25 classes=3 coords=6 softmax=1 background=1
        route layers=0
        region num=2 anchors=1,2,2,1 classes=3 coords=6 softmax=0
    """,
    "pj_detection": """
        net inputs=5
        connected output=28 activation=logistic
        detection side=2 num=1 classes=2 coords=4
    """,
}
NETWORKS = ALEXEYAB | PJREDDIE


def _crowded(kind, options):
    """Two heads, of which only the last one's nms_kind counts."""
    fields = 11 if kind == "yolo" else 15
    return f"""
        net channels=3 height=12 width=16
        conv filters={2 * fields} size=2 stride=2 activation=linear
        {kind} num=2 anchors=6,5,4,7 classes=6 nms_kind=diounms beta_nms=3
        route layers=0
        max size=3 stride=3
        conv filters={fields} size=1 activation=linear
        {kind} num=1 anchors=9,8 classes=6 {options}
    """


SUPPRESSIONS = {
    "nms_default": _crowded("yolo", ""),
    "nms_greedy": _crowded("yolo", "nms_kind=greedynms beta_nms=2"),
    "nms_diou": _crowded("yolo", "nms_kind=diounms beta_nms=.9"),
    "nms_diou_default": _crowded("Gaussian_yolo", "nms_kind=diounms"),
    "nms_corners": _crowded("Gaussian_yolo", "nms_kind=cornersnms"),
    "nms_comment": _crowded("yolo", "nms_kind=greedynms#note"),
}

# One channel for each of these, of the input's edge values. Only the GPU code computes relu6.
ACTIVATIONS = [
    *("elu", "gelu", "hardtan", "leaky", "lhtan", "loggy", "logistic", "plse", "ramp", "relie"),
    *("relu", "selu", "stair", "tanh", "mish", "swish"),
]
EDGE_VALUES = "\n".join(
    [
        "net channels=1 height=4 width=8\nmax size=1 stride=1",
        *(f"route layers=0\nshortcut from=0 activation={name}" for name in ACTIVATIONS),
        "route layers=" + ",".join(str(2 * n + 2) for n in range(len(ACTIVATIONS))),
    ]
)
ALL = NETWORKS | SUPPRESSIONS | {"edge_values": EDGE_VALUES}
DETECTORS = ["yolo", "gaussian", "region", "detection", "pj_region", "pj_detection"]
THRESHOLDS = {"score_threshold": 0.2, "iou_threshold": 0.3}


def dialect(name):
    return "pjreddie" if name in PJREDDIE else "alexeyab"


def cfg_text(network):
    sections = [line.split() for line in network.strip().splitlines()]
    return "\n".join("\n".join([f"[{kind}]", *options, ""]) for kind, *options in sections)


def write(folder, network, weights):
    """Write net.cfg, net.weights and the tree, and return the cfg's path."""
    (folder / "words.tree").write_text(TREE)
    (folder / "net.weights").write_bytes(bytes(weights))
    (folder / "net.cfg").write_text(cfg_text(network))
    return folder / "net.cfg"


def stage(folder, name):
    return write(folder, ALL[name], recorded(name)["weights"])


@functools.cache
def recorded(name):
    """`weights`, `input`, `outputs` by layer, and `detections`: image, class, score and corners."""
    with np.load(RECORDED) as arrays:
        own = {key.partition("/")[2]: arrays[key] for key in arrays if key.startswith(f"{name}/")}
    outputs = {key: array for key, array in own.items() if key[-1].isdigit()}
    return own | {"outputs": outputs}
