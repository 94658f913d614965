"""A manifest that release 0.1.0 ran, and the summary that it wrote. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest

import irconv
from irconv.commands.batch.manifest import read_manifest
from irconv.commands.batch.summary import FILE_NAME, Summary

STORED = Path(__file__).with_name("stored")
DIGITS = Path(__file__).parents[3] / "models" / "digits"


@pytest.fixture
def project(tmp_path):
    shutil.copytree(DIGITS, tmp_path / "digits")
    shutil.copy(STORED / "manifest.toml", tmp_path)
    (tmp_path / "broken.onnx").touch()
    (tmp_path / "out").mkdir()
    summary = (STORED / FILE_NAME).read_text().replace("/project", tmp_path.as_posix())
    (tmp_path / "out" / FILE_NAME).write_text(summary)
    return tmp_path


def test_the_manifest_means_what_it_did():
    (plain, edited, broken), output = read_manifest(STORED / "manifest.toml")
    digits = STORED / "digits"
    assert output == STORED / "out"
    assert (plain.name, edited.name, broken.name) == ("digits", "edited/digits", "broken")
    assert (plain.targets, edited.targets) == (("onnx",), ("onnx", "torch"))
    assert plain.options == {
        "source": str(digits / "deploy.prototxt"),
        "weights": str(digits / "digits.caffemodel"),
        "from_": "caffe",
        "verify": True,
        "sample": str(digits / "samples.npz"),
        "expect": str(digits / "expected.npz"),
    }
    assert edited.options == {
        "source": str(digits / "deploy.prototxt"),
        "verify": False,
        "fuse_bn": True,
        "mean": [0.5],
        "input_shape": {"data": ["n", 1, 8, 8]},
    }


def test_the_summary_is_read_and_written_unchanged():
    summary = Summary.read(STORED / FILE_NAME)
    assert summary.exit_code == 2
    assert summary.to_json() == (STORED / FILE_NAME).read_text()


def test_a_batch_goes_on_from_the_summary(project):
    """Without the summary, the two files would be a stranger's, and their jobs refused."""
    (project / "out" / "digits.onnx").write_text("edited")
    (project / "out" / "broken.onnx").write_text("put here after the job failed")
    summary = irconv.batch(project / "manifest.toml", jobs=1)
    assert [job.status for job in summary.jobs] == [*["converted"] * 3, "failed"]
    assert (project / "out" / "digits.onnx.changed").read_text() == "edited"
    assert (project / "out" / "broken.onnx.changed").read_text().startswith("put here")


@pytest.mark.parametrize("name", ["manifest.toml", f"out/{FILE_NAME}"])
def test_a_later_version_is_refused_and_kept(project, name):
    text = (project / name).read_text()
    later = text.replace("version = 1", "version = 2").replace('"version": 1', '"version": 2')
    (project / name).write_text(later)
    with pytest.raises(irconv.InputError, match=r"version 2, and this irconv reads 1.\sUpgrade"):
        irconv.batch(project / "manifest.toml")
    assert (project / name).read_text() == later


def changed_summary(folder, **fields):
    stored = json.loads((STORED / FILE_NAME).read_text())
    stored["jobs"][0] |= fields
    (folder / FILE_NAME).write_text(json.dumps(stored))
    return folder / FILE_NAME


def test_a_key_that_a_later_release_adds_is_passed_over(tmp_path):
    assert Summary.read(changed_summary(tmp_path, memory=5)) == Summary.read(STORED / FILE_NAME)


@pytest.mark.parametrize(
    "fields", [{"sha256": []}, {"output": []}, {"error": "1"}, {"sources": {"\0": ""}}]
)
def test_a_damaged_summary_is_refused(tmp_path, fields):
    with pytest.raises(irconv.InputError, match=f"no summary of a batch.*{next(iter(fields))}"):
        Summary.read(changed_summary(tmp_path, **fields))
