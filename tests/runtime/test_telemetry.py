"""onnxruntime's telemetry must be off in every process that irconv runs in.

No test turns it on: a process that is about to import onnxruntime without the variable ends first.
"""

import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import irconv
from irconv import registry
from tests.support.graphs import parse

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "models/digits/deploy.prototxt"
VARIABLE = "ORT_DISABLE_TELEMETRY"
GUARD = f"""
import os, sys

def guard(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime.capi"):
        with open(os.environ["IMPORT_LOG"], "a") as log:
            print(os.environ.get("{VARIABLE}"), file=log)
        if os.environ.get("{VARIABLE}") != "1":
            os._exit(99)

sys.addaudithook(guard)
"""
ON_DASK = """
from distributed import LocalCluster

with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
    import irconv  # after the worker has started, so that it inherits nothing

    irconv.batch("models", to="onnx", output="out", scheduler=cluster.scheduler_address)
"""


def python(folder, *words, **settings):
    """With a home of its own, and none of the variables that turn telemetry off."""
    (folder / "sitecustomize.py").write_text(GUARD)
    (folder / "home").mkdir()
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder / "home"),
        "PYTHONPATH": str(folder),
        "IMPORT_LOG": str(folder / "imports"),
    }
    words = [sys.executable, *map(str, words)]
    subprocess.run(words, cwd=folder, env=environment | settings, check=True)


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(["-m", "irconv", "convert", DIGITS, "-o", "out.onnx"], id="command"),
        pytest.param(["-c", f"import irconv; irconv.verify(*[{str(DIGITS)!r}] * 2)"], id="library"),
        pytest.param(["-m", "irconv", "batch", "models", "--to", "onnx", "-o", "out"], id="batch"),
        pytest.param(["-c", ON_DASK], id="dask", marks=pytest.mark.slow),
        pytest.param(
            ["-c", f"import sys; sys.path.insert(0, {str(ROOT)!r}); import tests.support.graphs"],
            id="tests",
        ),
    ],
)
def test_it_is_off_before_the_import(words, tmp_path):
    (tmp_path / "models").mkdir()
    onnx.save(parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path / "models/net.onnx")
    python(tmp_path, *words)
    assert set((tmp_path / "imports").read_text().split()) == {"1"}
    assert not list((tmp_path / "home").iterdir())  # where the device id and the events would be


def test_the_usage_snippet_turns_it_off(tmp_path):
    report = irconv.convert(DIGITS, output=(path := tmp_path / "out.onnx"), verify=False)
    python(tmp_path, "-c", registry.backends()["onnx"].usage(path, report))
    assert not list((tmp_path / "home").iterdir())


@pytest.mark.parametrize(("setting", "is_disabled"), [({}, True), ({VARIABLE: "0"}, False)])
def test_an_earlier_import_is_switched_off_unless_the_user_chose(setting, is_disabled, tmp_path):
    program = f"""
import os, sys, unittest.mock
onnxruntime = sys.modules["onnxruntime"] = unittest.mock.Mock()
import irconv
assert onnxruntime.disable_telemetry_events.called is {is_disabled}
assert os.environ["{VARIABLE}"] == "{int(is_disabled)}"
"""
    python(tmp_path, "-c", program, **setting)
