"""Python around a TorchScript submodule is traced, which must fix nothing that can vary."""

import numpy as np
import pytest
import torch
from torch import nn

import irconv
from tests.support.artifacts import run


class Gate(nn.Module):
    def forward(self, x):
        return x * 2 if x.sum() > 0 else x - 1


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.gate = function, torch.jit.script(Gate())
        self.register_buffer("gain", torch.tensor(3.0))

    def forward(self, x):
        return self.function(self, self.gate(x) + x)


def checked(self, x):
    assert x.shape[0] > 0 and torch.isfinite(x).all()
    if x.shape[0] > 1000 or x.isnan().any():
        raise ValueError("too long")
    if x.max() > 1e6:
        print("large:", x.max().item())
    if x.shape[1] == 3 and self.gain > 1:
        x = x * self.gain.item()
    for column in x.unbind(1):
        x = x + column[:, None]
    return x.view(x.shape[0], -1)


@pytest.mark.parametrize("function", [lambda _, x: x.relu(), checked])
def test_what_cannot_vary_converts(tmp_path, function):
    module = Around(function)
    report = irconv.convert(module, "onnx", output=tmp_path / "m.onnx", input_shape="x=batch,3")
    assert not report.warnings
    for x in torch.rand(5, 3), -torch.rand(1, 3):
        [y] = run(tmp_path / "m.onnx", report, [x.numpy()])
        np.testing.assert_allclose(y, module(x), rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "what"),
    [
        (lambda _, x: -x if x.max() > 100 else x, "the values of a tensor"),
        (lambda _, x: x / max(x.max().item(), 100), "the values of a tensor"),
        (lambda _, x: x if torch.equal(x, x.abs()) else -x, "the values of a tensor"),
        (lambda _, x: x * torch.tensor([x.min().clamp(max=-50)]), "the values of a tensor"),
        (lambda _, x: x + x.data.clamp(min=50), "the values of a tensor"),
        (lambda _, x: -x if len(x[x > 100]) else x, "a size that is not fixed"),
        (lambda _, x: -x if x.shape[0] > 100 else x, "a size that is not fixed"),
        (lambda _, x: sum(x[i] for i in range(x.shape[0])), "a size that is not fixed"),
        (lambda _, x: sum(x), "a size that is not fixed"),
    ],
)
def test_what_can_vary_is_refused(function, what):
    with pytest.raises(irconv.UnsupportedError, match=rf"tracing.py:\d+: Python reads {what}"):
        irconv.load(Around(function), input_shape="x=batch,3")


class Long(nn.Module):
    def forward(self, x):
        return -x if x.size(0) > 100 else x


def test_a_scripted_branch_on_a_size_stays_a_branch(tmp_path):
    module = nn.Sequential(nn.ReLU(), torch.jit.script(Long()))
    report = irconv.convert(module, "onnx", output=tmp_path / "m.onnx", input_shape="input=batch,3")
    for x in torch.ones(100, 3), torch.ones(101, 3):
        np.testing.assert_array_equal(run(tmp_path / "m.onnx", report, [x.numpy()])[0], module(x))
