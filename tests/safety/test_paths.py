"""The name of a file or a folder need not be UTF-8."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import onnx
import pytest

import irconv
from tests.support.graphs import parse

DIGITS = Path(__file__).parents[2] / "models" / "digits"
NAME = os.fsdecode(b"caf\xe9")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working directory and the temp folder."""
    shutil.copytree(DIGITS, folder := tmp_path / NAME)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    Path("deploy.prototxt").rename(f"{NAME}.prototxt")
    return folder


@pytest.mark.parametrize(
    "to", ["onnx", *(pytest.param(to, marks=pytest.mark.slow) for to in ("torch", "savedmodel"))]
)
def test_source_output_and_report(folder, to):
    source, output = folder / f"{NAME}.prototxt", folder / "out" / NAME
    report = irconv.convert(source, to, output=output, report=f"{NAME}.html")
    assert any(check.made for check in report.checks)
    assert os.listdir(b"out") == [b"caf\xe9"]  # noqa: PTH208
    assert output.is_dir() or report.files == [NAME]
    assert irconv.verify(source, output).mismatch is None


@pytest.mark.slow
def test_a_batch_with_external_data(folder):
    model = parse("(float[2,64] x) => (y) { y = MatMul(x, w) }", w=(64, 64))
    (folder.parent / "zoo").mkdir()
    onnx.save(model, folder.parent / "zoo" / "a.onnx", save_as_external_data=True, location="w")
    zoo = (folder.parent / "zoo").rename(folder / "zoo")
    (zoo / "a.onnx").rename(zoo / f"{NAME}.onnx")
    for status in "converted", "up to date":
        [job] = irconv.batch(zoo, "onnx", output="out", jobs=1).jobs
        assert (job.status, job.not_checked) == (status, [])
        assert list(job.sha256) == [f"{NAME}.onnx"]
