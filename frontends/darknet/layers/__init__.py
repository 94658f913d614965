"""One function for each section of a cfg."""

from __future__ import annotations

from ..layer import Translator
from . import heads, joins, norms, pointwise, pools, shapes, softmax, weighted

TRANSLATORS: dict[str, Translator] = {
    "Gaussian_yolo": heads.gaussian_yolo,
    "activation": pointwise.activation,
    "avgpool": pools.avgpool,
    "batchnorm": norms.batchnorm,
    "connected": weighted.connected,
    "contrastive": pointwise.unchanged,
    "convolutional": weighted.convolutional,
    "cost": pointwise.unchanged,
    "crop": shapes.crop,
    "deconvolutional": weighted.deconvolutional,
    "detection": heads.detection,
    "dropout": pointwise.dropout,
    "empty": pointwise.unchanged,
    "l2norm": norms.l2norm,
    "local": weighted.local,
    "local_avgpool": pools.local_avgpool,
    "logistic": pointwise.logistic,
    "maxpool": pools.maxpool,
    "normalization": norms.normalization,
    "region": heads.region,
    "reorg": shapes.reorg,
    "reorg3d": shapes.reorg3d,
    "route": joins.route,
    "sam": joins.sam,
    "scale_channels": joins.scale_channels,
    "shortcut": joins.shortcut,
    "softmax": softmax.softmax,
    "upsample": shapes.upsample,
    "yolo": heads.yolo,
}
HEADS = ("Gaussian_yolo", "detection", "region", "yolo")
WEIGHTED = ("batchnorm", "connected", "convolutional", "deconvolutional", "local")
