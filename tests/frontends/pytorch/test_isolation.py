"""A model gets its own imports and its own tensors, and leaves the caller's process as it was."""

import importlib
import logging
import os
import py_compile
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

import irconv
from irconv.frontends.pytorch.quiet import quietly
from irconv.frontends.pytorch.sources import open_source
from irconv.options import Reading
from irconv.options.values import parse_source
from tests.frontends.pytorch.nets import Tiny, trained
from tests.support.artifacts import generated

NET = """
import importlib, os, sys
from torch import nn
{top}

class Net(nn.Module):
    def forward(self, x):
        {inner}
        return x * blocks.GAIN
"""
WAYS = {
    "neighbour": ("blocks.py", "import blocks", ""),
    "package": ("parts/blocks.py", "from parts import blocks", ""),
    "in forward": ("blocks.py", "", "import blocks"),
    "by name": ("blocks.py", "", "blocks = importlib.import_module('blocks')"),
    "own path": (
        "lib/blocks.py",
        "sys.path.append(os.path.dirname(__file__) + '/lib')",
        "import blocks",
    ),
    "a library's name": ("pytest.py", "import pytest as blocks", ""),
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def project(folder, gain, way="neighbour"):
    file, top, inner = WAYS[way]
    (blocks := Path(folder, file)).parent.mkdir(parents=True, exist_ok=True)
    blocks.write_text(f"GAIN = {gain}")
    Path(folder, "net.py").write_text(NET.format(top=top, inner=inner))
    return f"{folder}/net.py:Net"


def opened(source, **options):
    return open_source(Reading(parse_source(source), **options))


def gain(network):
    with network.borrowed() as module:
        return module(torch.ones(())).item()


@pytest.mark.parametrize("way", WAYS)
def test_two_projects_with_the_same_names(way):
    path = list(sys.path)
    a, b = opened(project("a", 2, way)), opened(project("b", 3, way))
    assert [gain(a), gain(b), gain(a)] == [2, 3, 2]
    assert b.all_files() == [Path("b/net.py"), Path("b", WAYS[way][0]).resolve()]
    assert (sys.path, sys.modules["pytest"], sys.modules.get("blocks")) == (path, pytest, None)
    assert not list(Path().rglob("__pycache__"))


@pytest.mark.slow
def test_verify_tells_them_apart():
    a, b = project("a", 2, "in forward"), project("b", 3, "in forward")
    with pytest.raises(irconv.MismatchError):
        irconv.verify(a, b, input_shape="x=2")


@pytest.mark.parametrize("source", ["net.py:Net", "net:Net"])
def test_an_edit_shows_whatever_the_cache_says(source):
    project(".", 2)
    py_compile.compile("blocks.py")
    assert gain(opened(source)) == 2
    before = Path("blocks.py").stat()
    project(".", 3)
    os.utime("blocks.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert gain(opened(source)) == 3


def test_the_callers_module_of_that_name_is_neither_used_nor_lost(monkeypatch):
    project("caller", 5)
    monkeypatch.syspath_prepend("caller")
    monkeypatch.setitem(sys.modules, "blocks", None)
    del sys.modules["blocks"]
    callers = importlib.import_module("blocks")
    assert gain(opened(project("a", 2))) == 2
    assert sys.modules["blocks"] is callers


@pytest.mark.slow
def test_pickled_modules_get_their_own_classes():
    save = "import net, torch; torch.save(net.Net(), 'm.pt')"
    for folder, value in ("a", 2), ("b", 3):
        project(folder, value, "in forward")
        subprocess.run([sys.executable, "-c", save], cwd=folder, check=True)
    a, b = (opened(f"{folder}/m.pt", trust=True) for folder in "ab")
    assert [gain(a), gain(b)] == [2, 3]
    assert [file.name for file in b.all_files()] == ["m.pt", "net.py", "blocks.py"]


@pytest.mark.slow
def test_a_neighbour_with_a_librarys_name_is_not_imported_for_torch():
    source = project(".", 2)
    for name in "onnx", "profile", "sympy":
        Path(f"{name}.py").write_text("raise SystemExit")
    report = irconv.convert(source, output="m.onnx", input_shape="x=2")
    assert report.source["files"] == ["net.py", "blocks.py"]


def test_a_loaded_model_shares_nothing_with_the_live_one():
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * scale + self.pair[0]

    live, scale = Scaled(3, 2), torch.tensor([2.0, 3])
    live.pair = (torch.tensor([4.0, 5]),)
    stored = irconv.load(live, input_shape="x=1,3").graph.initializers.values()
    before = [value.const_value.numpy().tolist() for value in stored]
    for tensor in *live.state_dict().values(), scale, *live.pair:
        tensor.zero_()
    assert [value.const_value.numpy().tolist() for value in stored] == before


def test_conversions_in_several_threads():
    def process():
        streams = sys.stdout, sys.stderr, logging.root.manager.disable
        return (
            streams,
            logging.getLogRecordFactory(),
            warnings.filters[:],
            torch.get_rng_state().tolist(),
        )

    def convert(index):
        irconv.convert(modules[index], "torch", output=f"m{index}", input_shape="x=2,3")

    modules = [shared := trained(Tiny()), shared, Tiny(4)]
    irconv.load(shared, input_shape="x=2,3")  # importing the exporter adds warnings filters
    before, attributes = process(), vars(shared)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(convert, range(3)))
    assert process() == before
    assert vars(shared) is attributes
    assert shared.training
    x = torch.rand(2, 3)
    for index, module in enumerate(modules):
        torch.testing.assert_close(generated(Path(f"m{index}")).load()(x), module.eval()(x))


def test_other_threads_are_heard_meanwhile(capsys, caplog):
    def speak(word):
        print(word)
        logging.getLogger("caller").error(word)

    with quietly():
        speak("torch")
        (thread := threading.Thread(target=speak, args=["caller"])).start()
        thread.join()
    assert (capsys.readouterr().out, caplog.messages) == ("caller\n", ["caller"])
