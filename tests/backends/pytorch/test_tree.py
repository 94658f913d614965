"""A source's module tree becomes classes, and checkpoints load both ways."""

import collections
import subprocess
import sys

import onnx
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

import irconv
from irconv.backends.pytorch import loader
from irconv.frontends.pytorch.generated import first_unknown_code
from tests.support.artifacts import generated


class Block(nn.Module):
    def __init__(self, width, stride=1, dilation=1):
        super().__init__()
        self.conv = nn.Conv2d(4, width, 3, stride, dilation, dilation)
        self.bn = nn.BatchNorm2d(width)
        self.out = nn.Conv2d(width, 4, 1)
        self.stride = stride

    def forward(self, x):
        return self.out(F.relu(self.bn(self.conv(x)))) + x[..., :: self.stride, :: self.stride]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Identity(), nn.ReLU(), nn.MaxPool2d(2))
        self.blocks = nn.ModuleList([*(Block(6) for _ in range(3)), Block(8, dilation=2)])
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return x


class OwnNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.gamma, self.beta = nn.Parameter(torch.ones(6)), nn.Parameter(torch.zeros(6))

    def forward(self, x):
        return F.layer_norm(x, (6,), self.gamma, self.beta)


class Rearranged(nn.Module):
    """Its weights are transposed, cut, reshaped, tied and handed around."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 6), nn.Linear(6, 9, bias=False)
        self.head.weight = self.embed.weight
        self.turned, self.token = nn.Parameter(torch.zeros(6, 6)), nn.Parameter(torch.zeros(6))
        self.norm, self.attention = OwnNorm(), nn.MultiheadAttention(6, 2, batch_first=True)
        self.register_buffer("order", torch.tensor([5, 4, 3, 2, 1, 0]))
        self.register_buffer("waves", torch.linspace(0, 9, 60).sin().view(10, 6), persistent=False)

    def forward(self, x):
        x = self.embed(x) @ self.turned + self.token.view(1, 1, 6) + self.waves[: x.shape[1]]
        return self.head(self.attention(x, x, x)[0] + self.norm(x)[..., self.order])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 3, 2, batch_first=True, dropout=0.25, bidirectional=True)
        self.gru, self.slope = nn.GRU(6, 6, 3), nn.PReLU(5)

    def forward(self, x):
        y, (h, _) = self.lstm(x)
        z, last = self.gru(y, x[:1].repeat(3, 1, 1))
        return self.slope(z), h, last


class Shared(nn.Module):
    """One module serves twice alike, and one twice in other ways."""

    def __init__(self):
        super().__init__()
        self.twice, self.either = Block(4), Either()
        self.alias = self.twice

    def forward(self, x):
        x = self.twice(self.either(self.twice(x) * 2, True))
        return self.either(x, False)


class Either(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1, padding_mode="reflect")

    def forward(self, x, is_first):
        return self.first(x) if is_first else self.second(x).tanh()


class OddNames(nn.Module):
    def __init__(self):
        super().__init__()
        names = "a-b", "__private", "load", "x y"
        self.parts = nn.ModuleDict({name: nn.Linear(6, 6) for name in names})
        self.scales = nn.ParameterList(torch.ones(6) for _ in range(2))
        self._inner = nn.Sequential(collections.OrderedDict(fc=nn.Linear(6, 6), act=nn.Tanh()))
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(6, 6))

    def forward(self, x):
        for part in self.parts.values():
            x = part(x)
        return self.normed(self._inner(x * self.scales[0] + self.scales[1]))


def plain():
    inner = nn.Sequential(nn.Linear(6, 6), nn.Dropout(0.5))
    return nn.Sequential(nn.Linear(6, 6), nn.GELU(), inner, nn.Flatten())


CASES = {
    Residual: "batch,3,height,width",
    Rearranged: "batch,length:int64",
    Recurrent: "batch,5,6",
    Shared: "batch,4,8,8",
    OddNames: "batch,5,6",
    plain: "batch,5,6",
}


def drawn(kind, seed):
    torch.manual_seed(seed)
    module = kind().eval()
    for key, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1) if "running_var" in key else tensor.normal_(0, 0.4)
    return module


def convert(kind, folder, **options):
    name = "input" if kind is plain else "x"
    shape = f"{name}={CASES[kind]}"
    return irconv.convert(drawn(kind, 0), "torch", output=folder, input_shape=shape, **options)


@pytest.mark.parametrize("kind", CASES)
def test_checkpoints_load_both_ways(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "LARGE_BYTES", 0 if kind is Rearranged else loader.LARGE_BYTES)
    folder = tmp_path / "out"
    assert not convert(kind, folder, verify=False).warnings
    sizes = [int(size) if size.isdecimal() else 8 for size in CASES[kind].split(",")]
    x = torch.randint(9, sizes) if kind is Rearranged else torch.randn(sizes)
    code, other = generated(folder), drawn(kind, 1)
    torch.testing.assert_close(code.load()(x), drawn(kind, 0)(x))
    for module in code.load(), code.Model().eval():
        module.load_state_dict(other.state_dict())
        torch.testing.assert_close(module(x), other(x))
    other.load_state_dict(code.load().state_dict())
    torch.testing.assert_close(other.state_dict(), drawn(kind, 0).state_dict())
    assert load_file(folder / "model.safetensors").keys() <= other.state_dict().keys()
    assert len([*code.load().parameters()]) == len([*other.parameters()])

    assert first_unknown_code((folder / "model.py").read_bytes()) is None
    for words in ["format", "--check"], ["check", "--select", "E4,E7,E9,F,I"]:
        ruff = [sys.executable, "-m", "ruff", *words, "--isolated", "--no-cache", folder]
        done = subprocess.run(ruff, capture_output=True, text=True)
        assert not done.returncode, done


def test_repeats_are_one_class_and_a_loop(tmp_path):
    report = convert(Residual, tmp_path / "out")
    code = (tmp_path / "out/model.py").read_text()
    assert code.count("class ") == 2
    assert "nn.Sequential(*(Block(6, 1) for _ in range(3)), Block(8, 2))" in code
    assert "nn.Conv2d(3, 4, 1), nn.Identity(), nn.ReLU(), nn.MaxPool2d(2)" in code
    assert report.layers["blocks.2.conv"] == "blocks.2.conv"
    assert irconv.verify(drawn(Residual, 0), tmp_path / "out", input_shape="x=1,3,8,8")


def test_a_stack_of_recurrent_layers_is_one(tmp_path):
    convert(Recurrent, tmp_path / "out", verify=False)
    lstm = generated(tmp_path / "out").load().lstm
    assert (lstm.num_layers, lstm.dropout) == (2, 0.25)


@pytest.mark.parametrize(
    "options", [{"fuse_bn": True}, {"outputs": "blocks.1"}, {"layout": "nhwc"}]
)
def test_an_edit_keeps_the_tree(tmp_path, options):
    assert not convert(Residual, tmp_path / "out", **options).warnings
    keys = generated(tmp_path / "out").load().state_dict()
    assert "blocks.1.conv.weight" in keys
    assert ("unused.bias" in keys) == ("layout" in options)


@pytest.mark.parametrize("how", ["dynamo", "script", "weights"])
def test_the_tree_of_an_onnx_file(tmp_path, how):
    module, path = drawn(Residual, 0), tmp_path / "net.onnx"
    options = {"dynamo": True, "optimize": False} if how == "dynamo" else {"dynamo": False}
    options |= {} if how == "dynamo" else {"do_constant_folding": False}
    torch.onnx.export(module, (torch.randn(1, 3, 8, 8),), path, verbose=False, **options)
    if how == "weights":
        model = onnx.load(path)
        for node in model.graph.node:
            node.name = ""
        onnx.save(model, path)
    irconv.convert(path, "torch", output=tmp_path / "out")
    regenerated = generated(tmp_path / "out").load()
    assert len({type(block) for block in regenerated.blocks}) == 1
    assert module.load_state_dict(regenerated.state_dict(), strict=False) == (
        ["unused.weight", "unused.bias"],
        [],
    )


def test_the_tree_of_a_nested_keras_model(tmp_path):
    keras = pytest.importorskip("keras")

    def block(name):
        layers = [keras.layers.Dense(4, "relu", name="up"), keras.layers.Dense(3, name="down")]
        return keras.Sequential(layers, name=name)

    x = keras.Input((3,))
    model = keras.Model(x, block("stage_2")(block("stage_1")(x)))
    irconv.convert(model, "torch", output=tmp_path / "out")
    module = generated(tmp_path / "out").load()
    assert type(module.stage_1) is type(module.stage_2)
    wanted = model.get_layer("stage_2").get_layer("up").kernel.numpy().T
    assert (module.state_dict()["stage_2.up.weight"].numpy() == wanted).all()


@pytest.mark.slow
def test_a_checkpoint_with_flat_names_moves_into_the_tree(tmp_path):
    """The changelog's upgrade step. Keras's layers have the flat names."""
    convert(Residual, tmp_path / "new", verify=False)
    source = drawn(Residual, 1)
    irconv.convert(
        source, "keras", output=tmp_path / "keras", input_shape="x=1,3,8,8", verify=False
    )
    irconv.convert(tmp_path / "keras", "torch", output=tmp_path / "old", verify=False)
    torch.save(generated(tmp_path / "old").load().state_dict(), tuned := tmp_path / "tuned.pth")
    sides = f"{tmp_path}/old/model.py:Model", f"{tmp_path}/new/model.py:load"
    options = {"weights": tuned, "input_shape": "x=1,3,8,8", "partial": True}
    irconv.transplant(*sides, output=tmp_path / "new.pth", **options)
    moved = torch.load(tmp_path / "new.pth")
    assert torch.equal(moved["blocks.2.conv.weight"], source.blocks[2].conv.weight)
