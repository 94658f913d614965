"""Resizing and arithmetic on sizes, where a float's last bit decides, against PyTorch."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import irconv
from tests.support.artifacts import run

SHAPES = ["x=1,1,2,old", "like=1,new"]
HARD_SIZES = [(6, 74), (2, 82), (4, 164), (14, 46), (90, 45), (10, 141), (170, 50), (26, 22)]


class Resizing(nn.Module):
    def forward(self, x, like):
        width = like.shape[1]
        return [
            F.interpolate(x, size=[2, width]),
            F.interpolate(x[0], size=width),
            F.interpolate(x[None], size=[1, 3, width]),
            F.interpolate(x.double(), size=[2, width]),
            F.interpolate(x, size=[74, 74]),
            F.interpolate(x, scale_factor=0.7),
            F.interpolate(x, scale_factor=[1.0, 1.05]),
            F.interpolate(x, scale_factor=[1.0, 2.1]),
            F.interpolate(x, scale_factor=41.0),
            F.interpolate(x, scale_factor=0.5),
            F.interpolate(x, scale_factor=0.7, mode="bilinear"),
            F.interpolate(x, scale_factor=2.3, mode="bilinear", align_corners=True),
            F.interpolate(x, scale_factor=2.3, mode="bicubic"),
        ]


class Arithmetic(Resizing):
    """In a trace, sizes are tensors, so PyTorch itself computes these in float32."""

    def forward(self, x, like):
        width = x.shape[3]
        return [
            F.interpolate(x, scale_factor=0.7, recompute_scale_factor=True),
            F.interpolate(x, size=[2, math.floor(width * 0.7)]),
            x[..., : math.ceil(width * 1.1 / 2)],
            x[..., : math.floor((width + 0.5 - 0.5) / 10 * 0.7 * 10)],
            like * (width * 0.7),
        ]


class Integers(nn.Module):
    """Outside scripted code, `int` fixes the size."""

    def forward(self, x, like):
        count = int(x.shape[3] * 0.7)
        return [x[..., :count], like * count, like * int(x.mean()), like * int(x.mean().item())]


class Eager(nn.Module):
    def forward(self, x, like):
        return [
            *Resizing.forward(self, x, like),
            *Arithmetic.forward(self, x, like),
            F.interpolate(x, size=[2, like.shape[1]], mode="nearest-exact"),
            F.interpolate(x[0], size=like.shape[1], mode="nearest-exact"),
            F.interpolate(x, scale_factor=0.7, mode="nearest-exact"),
            F.interpolate(x, scale_factor=3, mode="nearest-exact"),
        ]


def inputs(old, new):
    return [np.arange(2 * old, dtype="f").reshape(1, 1, 2, old) % 7, np.ones((1, new), "f")]


def assert_same(module, arrays, results):
    expected = module(*map(torch.from_numpy, arrays))
    for index, (actual, y) in enumerate(zip(results, expected, strict=True)):
        where = f"output {index} for {[x.shape[-1] for x in arrays]}"
        np.testing.assert_allclose(actual, y.numpy(), atol=1e-3, err_msg=where, strict=True)


def traced(module):
    return torch.jit.trace(module, tuple(map(torch.from_numpy, inputs(20, 30))), strict=False)


SOURCES = {
    "live": Eager,
    "scripted": lambda: torch.jit.script(Resizing()),
    "scripted arithmetic": lambda: torch.jit.script(Arithmetic()),
    "scripted integers": lambda: torch.jit.script(Integers()),
    "traced": lambda: traced(Resizing()),
}


@pytest.mark.parametrize(
    "route", [x if "scripted" in x else pytest.param(x, marks=pytest.mark.slow) for x in SOURCES]
)
def test_dynamic_sizes(route, tmp_path):
    module = SOURCES[route]()
    irconv.convert(module, output=tmp_path / "net.onnx", input_shape=SHAPES, verify=False)
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    names = [port.name for port in session.get_inputs()]
    for sizes in *HARD_SIZES, *np.random.default_rng(0).integers(2, 200, (40, 2)):
        arrays = inputs(*sizes)
        assert_same(module, arrays, session.run(None, dict(zip(names, arrays, strict=True))))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["torch", "keras"])
def test_dynamic_sizes_in_other_targets(target, tmp_path):
    report = irconv.convert(Eager(), target, output=tmp_path / "net", input_shape=SHAPES)
    for sizes in HARD_SIZES:
        assert_same(Eager(), inputs(*sizes), run(tmp_path / "net", report, inputs(*sizes)))


@pytest.mark.parametrize(
    ("old", "new"), [(6, 74), *(pytest.param(*x, marks=pytest.mark.slow) for x in HARD_SIZES[1:])]
)
def test_fixed_sizes(old, new, tmp_path):
    shapes = [f"x=1,1,2,{old}", f"like=1,{new}"]
    report = irconv.convert(Eager(), output=tmp_path / "net.onnx", input_shape=shapes)
    assert_same(Eager(), inputs(old, new), run(tmp_path / "net.onnx", report, inputs(old, new)))


class Common(nn.Module):
    def forward(self, x):
        x = F.interpolate(x, size=[x.shape[2] * 2, x.shape[3] * 4])
        return F.interpolate(F.interpolate(x, scale_factor=3.0), scale_factor=0.5)


@pytest.mark.parametrize("shape", ["x=batch,1,height,width", "x=batch,1,5,7"])
def test_whole_scales_stay_one_resize(shape, tmp_path):
    irconv.convert(torch.jit.script(Common()), output=tmp_path / "net.onnx", input_shape=shape)
    op_types = [node.op_type for node in onnx.load(tmp_path / "net.onnx").graph.node]
    assert op_types.count("Resize") == 3 and "Range" not in op_types


class Hundredths(nn.Module):
    def forward(self, x):
        return x + int(x.shape[1] * 0.01)


def test_an_integer_that_changes_only_at_a_distant_size_is_refused():
    with pytest.raises(irconv.UnsupportedError, match="Axis 1 of x cannot be dynamic"):
        irconv.load(Hundredths(), input_shape="x=1,length")


class Amplifying(nn.Module):
    """Its first result amplifies rounding. From some length on, its second is scaled by `step`."""

    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, x):
        return torch.sin(2000 * torch.sigmoid(x)), x * (self.step if x.shape[1] > 40 else 1.0)


def test_one_outputs_rounding_hides_no_branch_of_another():
    assert irconv.load(Amplifying(1.0), input_shape="x=1,length").graph.inputs[0].shape[1] != 1
    with pytest.raises(irconv.UnsupportedError, match="Axis 1 of x cannot be dynamic"):
        irconv.load(Amplifying(1.0005), input_shape="x=1,length")
