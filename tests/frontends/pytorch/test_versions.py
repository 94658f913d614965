"""A state dict's `_metadata` tells a module's load hook which version of it was saved."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import irconv
from tests.frontends.pytorch.test_checkpoints import filled

GAIN = torch.tensor([0.5, 2.0, 3.0])


class Gain(nn.Module):
    """Version 1 stored the gain, and version 2 stores its logarithm."""

    _version = 2

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(GAIN.log())

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version", 1) < 2:
            state[f"{prefix}weight"] = state[f"{prefix}weight"].log()
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def forward(self, x):
        return x * self.weight.exp()


def model():
    return nn.Sequential(Gain())


def first_version():
    state = model().state_dict()
    state["0.weight"], state._metadata["0"]["version"] = GAIN, 1
    return state


def held(*names):
    module = model()
    for name in names:
        module = nn.ModuleDict({name: module})
    return module.state_dict()


WAYS = {
    "plain": held,
    "nested": lambda: {"epoch": 1, "state_dict": held()},
    "in a list": lambda: [held()],
    "parallel and compiled": lambda: held("_orig_mod", "module"),
    "compiled within": lambda: nn.Sequential(nn.ModuleDict({"_orig_mod": Gain()})).state_dict(),
    "lightning": lambda: {"state_dict": held("net")},
    "first version": first_version,
    "no metadata": lambda: dict(first_version()),
}


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("way", WAYS)
def test_the_hook_learns_the_version(tmp_path, way, is_zip):
    torch.save(WAYS[way](), tmp_path / "w.pth", _use_new_zipfile_serialization=is_zip)
    assert filled(model(), tmp_path / "w.pth")["0.weight"].tolist() == GAIN.log().tolist()


def test_a_pickled_module_and_safetensors_load_as_in_torch(tmp_path):
    torch.save(model(), tmp_path / "m.pth")
    save_file(first_version(), tmp_path / "w.safetensors")
    (expected := model()).load_state_dict(load_file(tmp_path / "w.safetensors"))
    for name in "m.pth", "w.safetensors":
        state = filled(model(), tmp_path / name, trust=True)
        assert state["0.weight"].tolist() == expected[0].weight.tolist() == GAIN.log().tolist()


@pytest.mark.parametrize("into", ["module", "checkpoint", "nothing"])
def test_what_transplant_writes_loads_unchanged(tmp_path, into):
    torch.save(held(), source := tmp_path / "w.pth")
    torch.save(first_version(), tmp_path / "old.pth")
    target = {"module": model(), "checkpoint": tmp_path / "old.pth", "nothing": None}[into]
    irconv.transplant(source, target, output=tmp_path / "out.pth")
    (result := model()).load_state_dict(torch.load(tmp_path / "out.pth"))
    assert result[0].weight.tolist() == GAIN.log().tolist()


@pytest.mark.parametrize(
    ("state", "output", "advice"),
    [(held, "out.safetensors", "Write a .pth"), (first_version, "out.pth", "another version")],
)
def test_transplant_refuses_what_the_hook_would_change(tmp_path, state, output, advice):
    torch.save(state(), tmp_path / "w.pth")
    with pytest.raises(irconv.InputError, match=rf"(?s)changes 0.weight.*{advice}"):
        irconv.transplant(tmp_path / "w.pth", model(), output=tmp_path / output)
    assert not (tmp_path / output).exists()
