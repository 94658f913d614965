"""Code, .pt2, TorchScript, pickled modules and irconv's own folders."""

import json
import subprocess
import sys
import zipfile
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import irconv
from tests.frontends.pytorch import nets
from tests.frontends.pytorch.nets import Classifier, Tiny, trained
from tests.frontends.pytorch.test_modules import IMAGE, assert_same_weights, convert
from tests.support.artifacts import generated

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
NETS = Path(nets.__file__)


def weight(model, key="fc.weight"):
    return model.graph.initializers[key].const_value.numpy()


def test_a_class_with_arguments_and_weights(tmp_path):
    torch.save(state := trained(Tiny(4)).state_dict(), tmp_path / "w.pth")
    source = f"{NETS}:Tiny(width=4)"
    report = convert(source, tmp_path, weights=tmp_path / "w.pth", input_shape="x=2,3")
    assert report.source == {"files": ["nets.py", "w.pth"], "format": "torch"}
    assert_same_weights(generated(tmp_path / "torch").load().state_dict(), state)


def test_a_factory_in_an_installed_package():
    model = irconv.load("torch.nn:Linear(3, 2, bias=False)", input_shape="x=2,3", untrained=True)
    assert weight(model, "weight").shape == (2, 3)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (f"{NETS}", "Name the class or function"),
        (f"{NETS}:Tinny", "It defines Block, Classifier"),
        (f"{NETS}:trained", "Arguments go in brackets"),
        (f"{NETS}:Tiny(width)", "not plain values"),
        (f"{NETS}:Tiny(-1)", r"fails at nets.py:\d+"),
        ("absent.py:Net", "absent.py does not exist"),
        ("absent.package:Net", "No module named 'absent'"),
        ("torch:ones(1)", "gives a Tensor"),
    ],
)
def test_code_that_gives_no_module(source, message):
    with pytest.raises(irconv.InputError, match=message):
        irconv.load(source, input_shape="x=2,3")


def test_weights_alone_load_but_do_not_convert(tmp_path):
    torch.save(state := Tiny().state_dict(), tmp_path / "w.pth")
    np.testing.assert_array_equal(weight(irconv.load(tmp_path / "w.pth")), state["fc.weight"])
    with pytest.raises(irconv.InputError, match=r"net.py:Net --weights w.pth"):
        irconv.convert(tmp_path / "w.pth", output=tmp_path / "m.onnx")


def test_a_pickled_module_needs_trust(tmp_path):
    torch.save(source := trained(Tiny()), tmp_path / "m.pt")
    with pytest.raises(irconv.InputError, match="--trust"):
        irconv.load(tmp_path / "m.pt", input_shape="x=2,3")
    model = irconv.load(tmp_path / "m.pt", input_shape="x=2,3", trust=True)
    np.testing.assert_array_equal(weight(model), source.fc.weight.detach())


def test_a_folder_has_its_ports(tmp_path):
    source = trained(Tiny())
    first = convert(source, tmp_path, input_shape="my-input=batch,3")
    second = convert(tmp_path / "torch", tmp_path, "onnx")
    ports = [[(p.name, p.shape) for p in (*r.inputs, *r.outputs)] for r in (first, second)]
    assert ports[0] == ports[1]
    model = irconv.load(f"{tmp_path}/torch/model.py:load", input_shape="my-input=2,3")
    np.testing.assert_array_equal(weight(model), source.fc.weight.detach())


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path, axes = tmp_path_factory.mktemp("pt2") / "m.pt2", [{0: torch.export.Dim("n")}]
    module, example = trained(Classifier()).eval(), (torch.ones(2, 3, 6, 7),)
    torch.export.save(torch.export.export(module, example, dynamic_shapes=axes), path)
    return path


def edited(path, target, old, new):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(target, "w") as copy:
        assert any(old in source.read(name) for name in source.namelist())
        for name in source.namelist():
            data = source.read(name)
            copy.writestr(name, data.replace(old, new) if name.endswith(".json") else data)
    return target


def test_a_pt2_file_from_a_gpu(tmp_path, program):
    path = edited(program, tmp_path / "m.pt2", b'"cpu", "index": null', b'"cuda", "index": 0')
    report = convert(path, tmp_path)
    assert [(port.name, port.shape) for port in report.inputs] == [("image", ["batch", 3, 6, 7])]
    assert [port.name for port in report.outputs] == ["logits", "features"]
    result = generated(tmp_path / "torch").load()
    assert_same_weights(result.state_dict(), trained(Classifier()).state_dict())
    assert result.drop.p == 0.25


def test_a_live_program_with_keywords_and_a_class_of_results(tmp_path):
    pair = namedtuple("Pair", "low high")
    torch.utils._pytree._register_namedtuple(pair, serialized_type_name="tests.Pair")

    class Shift(nn.Module):
        def forward(self, by, x, *, y):
            return pair(x - by, y + by)

    exported = torch.export.export(Shift(), (2, torch.ones(2)), {"y": torch.ones(3).long()})
    report = convert(exported, tmp_path, "onnx")
    assert [(port.name, port.dtype) for port in report.inputs] == [("x", "float32"), ("y", "int64")]
    assert [port.name for port in report.outputs] == ["low", "high"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"use_pickle": false', b'"use_pickle": true'),
        (b"torch.ops.aten.linear.default", b"torch.os.getcwd"),
        (b"Symbol(", b"print("),
        (b'"name": "linear"', b'"name": "linear; pass"'),
    ],
)
def test_a_pt2_file_that_holds_code_needs_trust(tmp_path, program, old, new):
    with pytest.raises(irconv.InputError, match="--trust"):
        irconv.load(edited(program, tmp_path / "m.pt2", old, new))


@pytest.mark.parametrize("way", ["traced", "scripted", "frozen"])
def test_torchscript(tmp_path, way):
    source = trained(Classifier()).eval()
    if way == "traced":
        script, shape = torch.jit.trace(source, torch.ones(2, 3, 6, 7), strict=False), None
    else:
        script, shape = torch.jit.script(source), IMAGE
    (torch.jit.freeze(script) if way == "frozen" else script).save(tmp_path / "m.pt")
    report = convert(tmp_path / "m.pt", tmp_path, input_shape=shape)
    assert [port.name for port in report.outputs] == ["logits", "features"]
    if way != "frozen":
        result = generated(tmp_path / "torch").load()
        assert_same_weights(result.state_dict(), source.state_dict())
        assert result.drop.p == 0.25


@pytest.mark.parametrize("kind", ["program", "script"])
def test_damaged_and_boundless_archives(tmp_path, program, kind):
    path = tmp_path / "m.pt"
    if kind == "program":
        path.write_bytes(program.read_bytes())
    else:
        torch.jit.script(Tiny()).save(path)
    sound = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        code = next(m for m in archive.infolist() if m.filename.endswith((".py", "model.json")))
    start = code.header_offset + 200
    path.write_bytes(sound[:start] + bytes(20) + sound[start + 20 :])
    with pytest.raises(irconv.InputError, match=r"damaged|does not load"):
        irconv.load(path, input_shape="x=2,3")

    path.write_bytes(sound)
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("m/data/weights/weight_99", "w") as member,
    ):
        member.writelines([bytes(1 << 20)] * 257)
    with pytest.raises(irconv.InputError, match="limit on unpacked size"):
        irconv.load(path, input_shape="x=2,3")


def test_a_pt2_file_whose_input_is_too_large_to_trace(tmp_path):
    example = torch.ones(()).expand(3, 123)
    torch.export.save(torch.export.export(nn.ReLU(), (example,)), path := tmp_path / "m.pt2")
    with pytest.raises(irconv.InputError, match="Past the limit"):
        irconv.load(edited(path, tmp_path / "huge.pt2", b": 123}", b": 123000000000}"))


class Branching(Tiny):
    def forward(self, x):
        return self.fc(x) if x.sum() > 0 else self.bn(self.fc(x))


def test_a_scripted_branch_stays_a_branch(tmp_path):
    script = torch.jit.script(source := trained(Branching()))
    convert(script, tmp_path, input_shape="x=2,3")
    assert script.training
    for x in torch.ones(2, 3), -torch.ones(2, 3):
        torch.testing.assert_close(generated(tmp_path / "torch").load()(x), source.eval()(x))


class Saving(nn.Module):
    def forward(self, x):
        torch.save(x, "x.pt")
        return x


def test_torchscript_that_writes_files_needs_trust(tmp_path):
    torch.jit.script(Saving()).save(tmp_path / "m.pt")
    with pytest.raises(irconv.InputError, match=r"(?s)uses save.*--trust"):
        irconv.load(tmp_path / "m.pt", input_shape="x=2")


def test_without_torch(tmp_path, program):
    """The format is told and a checkpoint is read; a model gets the pip command."""
    torch.save(Tiny().state_dict(), tmp_path / "w.pth")
    script = f"""
import json, pathlib, sys
sys.modules["torch"] = None
import irconv
from irconv.frontends.pytorch.checkpoint import read_checkpoint
print(json.dumps(list(read_checkpoint(pathlib.Path({str(tmp_path / "w.pth")!r})))))
irconv.load({str(program)!r})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert json.loads(done.stdout) == list(Tiny().state_dict())
    assert 'pip install ".[torch]"' in done.stderr
