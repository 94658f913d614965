"""ResNet or ResNeXt, as deep as the blobs go, and the feature pyramid on top of it."""

from __future__ import annotations

import itertools

import onnx_ir as ir

from irconv.errors import UnsupportedError

from .net import Net, Norm, channels, named

Levels = dict[int, ir.Value]
"""Feature maps by level. Level 2 has the stride 4, level 3 the stride 8, and so on."""

TOP_STAGE = 5

_NORMS = {
    "RESNETS.STEM_FUNC": {"basic_bn_stem": Norm.AFFINE, "basic_gn_stem": Norm.GROUP},
    "RESNETS.SHORTCUT_FUNC": {"basic_bn_shortcut": Norm.AFFINE, "basic_gn_shortcut": Norm.GROUP},
    "RESNETS.TRANS_FUNC": {
        "bottleneck_transformation": Norm.AFFINE,
        "bottleneck_gn_transformation": Norm.GROUP,
    },
}


def resnet(net: Net, data: ir.Value, last_stage: int) -> Levels:
    x = net.conv(data, "conv1", 7, _norm(net, "RESNETS.STEM_FUNC"), stride=2, relu=True)
    with net.b.layer("pool1"):
        x = named(net.b.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), "pool1")
    stages = {}
    for stage in range(2, last_stage + 1):
        if stage == TOP_STAGE and net.cfg.integer("RESNETS.RES5_DILATION") != 1:
            raise UnsupportedError("RESNETS.RES5_DILATION is not 1, as a feature pyramid needs")
        x = _block(net, x, f"res{stage}_0", stride=1 if stage == 2 else 2)
        names = (f"res{stage}_{index}" for index in itertools.count(1))
        for name in itertools.takewhile(lambda name: net.has(f"{name}_branch2a_w"), names):
            x = _block(net, x, name, stride=1)
        stages[stage] = x
    return stages


def _block(net: Net, x: ir.Value, name: str, stride: int) -> ir.Value:
    norm, group = _norm(net, "RESNETS.TRANS_FUNC"), net.cfg.integer("RESNETS.NUM_GROUPS", least=1)
    first, second = (stride, 1) if net.cfg.flag("RESNETS.STRIDE_1X1") else (1, stride)
    y = net.conv(x, f"{name}_branch2a", 1, norm, stride=first, relu=True)
    y = net.conv(y, f"{name}_branch2b", 3, norm, stride=second, group=group, relu=True)
    y = net.conv(y, f"{name}_branch2c", 1, norm)
    if stride != 1 or channels(x) != channels(y) or net.has(f"{name}_branch1_w"):
        norm = _norm(net, "RESNETS.SHORTCUT_FUNC")
        x = net.conv(x, f"{name}_branch1", 1, norm, width=channels(y), stride=stride)
    with net.b.layer(f"{name}_sum"):
        return named(net.b.Relu(net.b.Add(y, x)), f"{name}_sum")


def _norm(net: Net, key: str) -> Norm:
    return _NORMS[key][net.cfg.choice(key, _NORMS[key])]


def pyramid(net: Net, stages: Levels, levels: range) -> Levels:
    """Each stage, plus the one above it doubled in size, through a 3 x 3 convolution."""
    b, norm = net.b, Norm.GROUP if net.cfg.flag("FPN.USE_GN") else Norm.BIAS
    top = stages[TOP_STAGE]
    inner = {TOP_STAGE: net.conv(top, f"fpn_inner_{top.name}", 1, norm)}
    width = channels(inner[TOP_STAGE])
    for level in reversed(range(levels.start, TOP_STAGE)):
        name = f"fpn_inner_{stages[level].name}"
        lateral = net.conv(stages[level], f"{name}_lateral", 1, norm, width=width)
        with b.layer(name):
            nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            doubled = b.Resize(inner[level + 1], None, [1.0, 1.0, 2.0, 2.0], **nearest)
            inner[level] = named(b.Add(lateral, doubled), name)
    maps = {
        level: net.conv(x, f"fpn_{stages[level].name}", 3, norm, width=width)
        for level, x in inner.items()
    }
    for level in range(TOP_STAGE + 1, levels.stop):
        maps[level] = _coarser(net, maps[level - 1], top, level)
    return {level: named(x, f"P{level}") for level, x in sorted(maps.items())}


def _coarser(net: Net, below: ir.Value, top_stage: ir.Value, level: int) -> ir.Value:
    """A level that has no stage of its own."""
    is_first = level == TOP_STAGE + 1
    with net.b.layer(f"fpn_{level}"):
        if net.cfg.flag("FPN.EXTRA_CONV_LEVELS"):
            x = top_stage if is_first else net.b.Relu(below)
            return net.conv(x, f"fpn_{level}", 3, width=channels(below), stride=2)
        if not is_first:
            raise net.mismatch(f"only FPN.EXTRA_CONV_LEVELS gives a level {level}")
        return net.b.MaxPool(below, kernel_shape=[1, 1], strides=[2, 2])
