"""--engine onnx2tf. The real one runs where IRCONV_ONNX2TF or PATH leads to it."""

import os
import shutil
import sys

import onnx
import pytest

import irconv
from irconv.backends.savedmodel.onnx2tf import SETTING, find_command
from tests.support.artifacts import run
from tests.support.graphs import assert_close, feeds, parse, reference

pytest.importorskip("tensorflow")
installed = pytest.mark.skipif(
    not os.environ.get(SETTING) and not shutil.which("onnx2tf"),
    reason=f"onnx2tf is not on PATH, and {SETTING} is not set",
)
posix = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")

MODEL = parse(
    """(float[N,3,6,8] "image:0", float[N,5,4] sequence) => (float[N,4,6,8] z, float[N,5,4] a) {
        c = Conv<pads=[1,1,1,1]>("image:0", w)  z = Relu(c)  a = Softmax<axis=1>(sequence)
    }""",
    w=(4, 3, 3, 3),
)


@installed
@pytest.mark.slow
@pytest.mark.parametrize(("target", "layout"), [("tflite", None), ("savedmodel", "nchw")])
def test_the_real_onnx2tf(target, layout, tmp_path):
    onnx.save(MODEL, source := tmp_path / "net.onnx")
    options = {"engine": "onnx2tf", "layout": layout}
    report = irconv.convert(source, target, output=tmp_path / "out", **options)
    assert report.engine == "onnx2tf" and report.checks[-1].made
    assert [port.perm for port in report.inputs] == [None if layout else [0, 2, 3, 1], None]
    inputs = feeds(MODEL, N=3)
    got = run(tmp_path / "out", report, inputs)
    assert_close(got, reference(MODEL, inputs))
    assert source.read_bytes() == MODEL.SerializeToString()


def program(path, script=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


@posix
def test_where_it_is_looked_for(tmp_path, monkeypatch):
    monkeypatch.delenv(SETTING, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(irconv.InputError, match="pip install uv"):
        find_command()
    uvx = program(tmp_path / "uvx")
    assert find_command()[:3] == [uvx, "--python", "3.12"]
    on_path = program(tmp_path / "onnx2tf")
    assert find_command() == [on_path]
    monkeypatch.setenv(SETTING, str(tmp_path / "env"))
    with pytest.raises(irconv.InputError, match="neither onnx2tf nor its environment"):
        find_command()
    named = program(tmp_path / "env/bin/onnx2tf")
    assert find_command() == [named]


@posix
@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo busy; echo 'ERROR: Frob OP is not yet implemented.'; exit 1", "model: ERROR: Frob"),
        ("mkdir out", "without writing"),
    ],
)
def test_its_failures_are_told(script, message, tmp_path, monkeypatch):
    monkeypatch.setenv(SETTING, program(tmp_path / "onnx2tf", script))
    with pytest.raises(irconv.UnsupportedError, match=message):
        irconv.convert(MODEL, output=tmp_path / "net.tflite", engine="onnx2tf")
    assert not (tmp_path / "net.tflite").exists()
