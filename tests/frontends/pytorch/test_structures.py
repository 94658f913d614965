"""Inputs within lists and dicts, weights in shards, buffers that Python reads, and short floats."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import irconv
from irconv.frontends.pytorch.checkpoint import read_checkpoint
from irconv.frontends.pytorch.nesting import nested, nested_places
from tests.support.artifacts import run


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["x_1", "x_0"], [1, 0]),
        (["x_input_ids", "x_mask"], {"input_ids": 0, "mask": 1}),
        (["x_0_boxes", "x_1_boxes"], [{"boxes": 0}, {"boxes": 1}]),
        (["x_maps_0", "x_p3"], {"maps": [0], "p3": 1}),
        (["x.level_0", "x.a.b"], {"level_0": 0, "a": {"b": 1}}),
    ],
)
def test_names_give_the_structure(names, expected):
    places = nested_places(names, ["x"])
    assert nested((places[name], index) for index, name in enumerate(names)) == {"x": expected}


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("is_ready", torch.tensor([1], dtype=torch.uint8))
        self.register_buffer("shift", torch.tensor(0.7))

    def forward(self, features, batch, gain=None):
        fine, coarse = features
        assert not fine.isnan().any()
        if coarse.min() < -1:
            print("below the range")
        y = (fine - coarse) * batch["mask"] * gain
        return y.roll(round(self.shift.cpu().item() * 3), 1) if self.is_ready[0] == 1 else -y


def test_nested_inputs_settings_and_assertions(tmp_path):
    names = ["features_0", "features_1", "batch_mask", "gain"]
    arrays = list(np.random.default_rng(0).normal(size=(4, 3, 5)).astype(np.float32))
    report = irconv.convert(
        Pyramid(), output=tmp_path / "net.onnx", input_shape=[f"{name}=n,5" for name in names]
    )
    assert [port.name for port in report.inputs] == names
    *features, mask, gain = map(torch.from_numpy, arrays)
    [y] = run(tmp_path / "net.onnx", report, arrays)
    np.testing.assert_allclose(y, Pyramid()(features, {"mask": mask}, gain), 1e-6)


class Difference(nn.Module):
    def forward(self, x: torch.Tensor, y: torch.Tensor | None = None):
        return x if y is None else x - y


def test_names_that_only_look_nested_go_by_their_order():
    model = irconv.load(torch.jit.script(Difference()), input_shape=["x_0=2,3", "x_1=2,3"])
    assert [node.op_type for node in model.graph] == ["Sub"]


def write_shards(folder, save, places):
    weights = {"0.weight": torch.ones(2, 3), "0.bias": torch.arange(2.0)}
    for name, (key, tensor) in zip("ab", weights.items(), strict=True):
        save({key: tensor}, folder / name)
    index = folder / "model.index.json"
    index.write_text(json.dumps({"weight_map": dict(zip(weights, places, strict=True))}))
    return index


@pytest.mark.parametrize("save", [save_file, torch.save])
def test_shards_are_read_by_their_index(tmp_path, save):
    weights = read_checkpoint(write_shards(tmp_path, save, "ab"))
    assert {key: x.tolist() for key, x in weights.items()} == {
        "0.weight": [[1, 1, 1]] * 2,
        "0.bias": [0, 1],
    }


@pytest.mark.parametrize(
    ("places", "message"),
    [
        ("aa", r"lacks 0\.bias"),
        ("ac", "not beside it"),
        (["a", "../b"], "not the name of a file"),
        (["a", "model.index.json"], r"lacks 0\.bias"),
        (["a", 5], "index of shards"),
    ],
)
def test_an_index_that_does_not_fit(tmp_path, places, message):
    with pytest.raises(irconv.InputError, match=message):
        read_checkpoint(write_shards(tmp_path, save_file, places))


class Mixed(nn.Module):
    def __init__(self, autocast):
        super().__init__()
        torch.manual_seed(0)
        self.autocast = autocast
        self.stem = nn.Sequential(nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.GroupNorm(2, 8))
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu")
        self.gru = nn.GRU(8, 3, batch_first=True)

    def forward(self, x):
        with torch.autocast("cpu", self.autocast, enabled=self.autocast is not None):
            y = self.stem(x.to(self.gru.weight_hh_l0.dtype))
            return self.gru(self.block(y.mT))[0].float()


@pytest.mark.slow
@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_short_floats(tmp_path, autocast):
    module = Mixed(autocast).eval().to(torch.float32 if autocast else torch.bfloat16)
    model, x = irconv.load(module, input_shape="x=n,4,9:float32"), torch.randn(3, 4, 9)
    for target in "onnx", "torch":
        report = irconv.convert(model, target, output=tmp_path / target)
        [y] = run(tmp_path / target, report, [x.numpy()])
        np.testing.assert_allclose(y, module(x).detach(), 0, 0.03)
