"""Code gives trained weights, or random ones only with --untrained."""

import random
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import irconv
from irconv.frontends.pytorch.randomness import mark_of
from irconv.frontends.pytorch.sources import build_network
from irconv.options.values import parse_source

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

CODE = """
import copy, random
import numpy as np, safetensors, safetensors.numpy, safetensors.torch, torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(3, 4), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.body(x))

def saved():
    return torch.load("store/w.pth")

def loaded():
    (net := Net()).load_state_dict(saved())
    return net

def build():
    net = Net()
    with torch.no_grad():
{}
    return net

model = Net()
"""
BIAS = "net = loaded(); net.head.bias[:] = "
RANDOM = {
    "as it is": "pass",
    "seeded": "torch.manual_seed(3); net = Net()",
    "own generator": "net = loaded(); net.head.weight.normal_(generator=torch.Generator())",
    "fresh head": "net = loaded(); net.head = nn.Linear(4, 2)",
    "not strict": "net.load_state_dict({'body.bias': saved()['body.bias']}, strict=False)",
    "one row loaded": "net = loaded(); net.head.weight.normal_(); net.head.weight[0] = 1",
    "one row drawn": "net = loaded(); net.head.weight[1].uniform_()",
    "scaled": "net = loaded(); net.head.weight.data = torch.randn(2, 4) * 0.02",
    "copied and cast": "net = copy.deepcopy(net).double().float()",
    "orthogonal": "net = loaded(); nn.init.orthogonal_(net.head.weight)",
    "never written": "net = loaded(); net.head.bias = nn.Parameter(torch.empty(2))",
    "numpy": "net = loaded(); net.head.bias.copy_(torch.from_numpy(np.random.randn(2)))",
    "default_rng": BIAS + "torch.tensor(np.random.default_rng(0).random(2))",
    "RandomState": BIAS + "torch.tensor(np.random.RandomState(0).rand(2))",
    "Python": BIAS + "torch.tensor([random.random(), 1])",
    "inference mode": "with torch.inference_mode(): net = Net()",
    "scripted": "net = torch.jit.script(net)",
}
EACH = "for k, p in net.named_parameters(): "
LOADED = {
    "load_state_dict": "np.random.seed(1); random.seed(1); net = loaded()",
    "mapped": "net.load_state_dict(torch.load('store/w.pth', mmap=True), assign=True)",
    "safetensors": "safetensors.torch.load_model(net, 'store/w.safetensors')",
    "safe_open": EACH + "p.copy_(safetensors.safe_open('store/w.safetensors', 'pt').get_tensor(k))",
    "numpy": EACH + "p.copy_(torch.from_numpy(np.load('store/w.npz')[k]))",
    "numpy's view": EACH + "p.detach().numpy()[...] = np.load('store/w.npz')[k]",
    "data": EACH + "p.data = saved()[k]",
    "by halves": EACH + "p[:1] = saved()[k][:1]; p[1:] = saved()[k][1:]",
    "by index": EACH + "p[torch.arange(len(p))] = saved()[k]",
    "times zero": EACH + "p.mul_(0).add_(saved()[k])",
    "then copied": "net = copy.deepcopy(loaded())",
    "then traced": "net = torch.jit.trace(loaded(), torch.rand(1, 3))",
}
SHAPES = {"body.weight": (4, 3), "body.bias": (4,), "head.weight": (2, 4), "head.bias": (2,)}
STATE = {key: torch.rand(shape) for key, shape in SHAPES.items()}


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("store").mkdir()
    torch.save(STATE, "store/w.pth")
    save_file(STATE, "store/w.safetensors")
    np.savez("store/w.npz", **STATE)


def write(body="pass"):
    Path("net.py").write_text(CODE.format(textwrap.indent(body, " " * 8)))


def load(source="net.py:build", **options):
    model = irconv.load(source, input_shape="x=1,3", **options)
    return {name: value.const_value.numpy() for name, value in model.graph.initializers.items()}


def built(body):
    write(body)
    return build_network(parse_source("net.py:build"))


@pytest.mark.parametrize("way", RANDOM)
def test_random_weights_are_found(way):
    assert any(map(mark_of, built(RANDOM[way]).state().values()))


@pytest.mark.parametrize("way", LOADED)
def test_loaded_weights_are_not_random_and_their_file_is_noted(way):
    network = built(LOADED[way])
    assert not any(map(mark_of, network.state().values()))
    assert [file.stem for file in network.all_files()] == ["net", "w"]
    network.all_files()[1].write_bytes(bytes(10_000))
    torch.testing.assert_close(network.state(), STATE)


@pytest.mark.parametrize(
    "source",
    [
        "net.py:model",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("net.py:Net", "net:build")),
    ],
)
def test_random_weights_need_the_flag_or_a_file_beside(source):
    write(RANDOM["seeded"])
    with pytest.raises(irconv.InputError, match=r"(?s)random weights.*--weights.*--untrained"):
        load(source)
    torch.save(STATE, "best.pth")
    torch.save({"body.bias": STATE["body.bias"]}, "other.pth")
    np.testing.assert_array_equal(load(source)["head.bias"], STATE["head.bias"])


@pytest.mark.slow
def test_untrained_weights_are_the_same_each_time_and_no_files():
    write(RANDOM["numpy"])
    torch.save(STATE, "best.pth")
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    first, second = (load(untrained=True)["head.bias"] for _ in range(2))
    assert first.tolist() == second.tolist() != STATE["head.bias"].tolist()
    assert states == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )


@pytest.mark.slow
def test_only_the_weights_that_the_outputs_need_count():
    write("net = loaded(); net.head = nn.Linear(4, 2); net.unused = nn.Linear(1, 1)")
    with pytest.raises(irconv.InputError, match=r"weights: head.weight, head.bias\.\n"):
        load()
    np.testing.assert_array_equal(load(outputs="body")["body.bias"], STATE["body.bias"])


@pytest.mark.slow
def test_a_builders_own_weights_win_over_a_file_beside():
    write(EACH + "p.fill_(0.5)")
    torch.save(STATE, "best.pth")
    assert load()["head.bias"].tolist() == [0.5, 0.5]


@pytest.mark.slow
def test_a_class_that_starts_from_constants_takes_the_file_beside():
    Path("norm.py").write_text("from torch.nn import LayerNorm")
    torch.save({"weight": torch.tensor([1.0, 2, 3]), "bias": torch.ones(3)}, "best.pth")
    assert load("norm.py:LayerNorm(3)")["weight"].tolist() == [1, 2, 3]


@pytest.mark.slow
def test_a_table_that_no_checkpoint_holds_must_be_seeded():
    table = "t = torch.rand(2{}); net.register_forward_hook(lambda m, x, y: y * t)"
    write(table.format(""))
    with pytest.raises(irconv.InputError, match="other random numbers in each run"):
        load(weights="store/w.pth")
    write(table.format(", generator=torch.Generator().manual_seed(5)"))
    expected = torch.rand(2, generator=torch.Generator().manual_seed(5)).tolist()
    assert expected in [array.tolist() for array in load(weights="store/w.pth").values()]


def test_a_builder_that_trains_gives_trained_weights():
    steps = "with torch.enable_grad(): net(torch.ones(3)).sum().backward()\n"
    network = built(steps + "torch.optim.SGD(net.parameters()).step()")
    assert not any(map(mark_of, network.state().values()))


@pytest.mark.slow
def test_inspect_needs_no_flag():
    write()
    assert sum(x.parameters for x in irconv.inspect("net.py:Net", input_shape="x=1,3").layers) == 26
