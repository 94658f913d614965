"""An output appears whole or not at all, and writing it never loses anything."""

import itertools
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import irconv
from irconv.runtime import onnx_writer
from tests.safety.support import snapshot
from tests.support.artifacts import heed_ctrl_c, run
from tests.support.graphs import assert_close, feeds, parse, reference

MODEL = parse("(float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }", w=(64, 64))


@pytest.fixture
def source(tmp_path):
    onnx.save(MODEL, tmp_path / "source.onnx")
    return tmp_path / "source.onnx"


def assert_refused(folder, message, *args, **options):
    before = snapshot(folder)
    with pytest.raises(irconv.InputError, match=message):
        irconv.convert(*args, verify=False, **options)
    assert snapshot(folder) == before


def test_an_existing_output_needs_force(source, tmp_path):
    (tmp_path / "out.onnx").write_text("mine")
    assert_refused(tmp_path, "--force", source, output=tmp_path / "out.onnx")
    irconv.convert(source, output=tmp_path / "out.onnx", force=True)
    onnx.checker.check_model(tmp_path / "out.onnx")


@pytest.mark.parametrize("alias", [None, Path.symlink_to, Path.hardlink_to])
def test_the_source_is_never_the_output(source, tmp_path, alias):
    output = tmp_path / "alias.onnx" if alias else source
    if alias:
        alias(output, source)
    assert_refused(tmp_path, "would destroy", source, output=output, force=True)


def test_the_source_is_never_the_report(tmp_path):
    onnx.save(MODEL, source := tmp_path / "model.json", format="protobuf")
    assert_refused(tmp_path, "would destroy", source, output=tmp_path / "a.onnx", report=source)


def test_the_sources_folder_is_never_the_output(source, tmp_path):
    assert_refused(tmp_path, "would destroy", source, "torch", output=tmp_path, force=True)


def test_force_replaces_only_a_folder_of_ours(source, tmp_path):
    out = tmp_path / "out"
    irconv.convert(source, "torch", output=out, verify=False)
    irconv.convert(source, "torch", output=out, verify=False, force=True)
    (out / "train.py").write_text("mine")
    assert_refused(tmp_path, r"train\.py", source, "torch", output=out, force=True)
    (out / "train.py").unlink()
    (out / "report.json").write_text('{"files": ["model.py", "model.safetensors", "report.json"]}')
    assert_refused(tmp_path, "did not write", source, "torch", output=out, force=True)


@pytest.mark.parametrize("name", ["__pycache__/notes.txt", "variables/mine.npy", "assets/words"])
def test_force_spares_what_lies_in_a_subfolder(source, tmp_path, name):
    out = tmp_path / "out"
    for own in "__pycache__/model.cpython-311.pyc", "variables/variables.index", name:
        (out / own).parent.mkdir(parents=True, exist_ok=True)
        (out / own).touch()
    (out / "report.json").write_text(
        '{"irconv": "0.1.0", "files": ["assets", "report.json", "variables"]}'
    )
    assert_refused(tmp_path, f"did not write: {name}\\.", source, "torch", output=out, force=True)
    (out / name).unlink()
    irconv.convert(source, "torch", output=out, verify=False, force=True)


@pytest.mark.parametrize("renames", [1, 2])
def test_ctrl_c_just_after_a_rename_puts_the_old_folder_back(
    source, tmp_path, monkeypatch, renames
):
    irconv.convert(source, "torch", output=tmp_path / "out", verify=False)
    (tmp_path / "out" / "model.py").write_text("# the old one")
    before, rename, calls = snapshot(tmp_path), Path.replace, itertools.count(1)

    def interrupted(origin, destination):
        rename(origin, destination)
        if next(calls) == renames:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        irconv.convert(source, "torch", output=tmp_path / "out", verify=False, force=True)
    assert snapshot(tmp_path) == before


def test_missing_folders_are_made_and_on_failure_removed(source, tmp_path):
    unsupported = parse("(float[2] x) => (string[2] y) { y = Cast<to=8>(x) }")
    with pytest.raises(irconv.UnsupportedError):
        irconv.convert(unsupported, "torch", output=tmp_path / "a" / "b" / "out", verify=False)
    assert not (tmp_path / "a").exists()
    irconv.convert(source, output=tmp_path / "a" / "b" / "out.onnx")
    assert (tmp_path / "a" / "b" / "out.onnx").is_file()


def test_a_file_in_place_of_the_folder(source, tmp_path):
    assert_refused(tmp_path, "cannot be written", source, output=source / "out.onnx")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_kill_in_mid_write_keeps_the_old_output(source, tmp_path, number):
    (tmp_path / "out.onnx").write_text("old")
    code = (
        "import os, irconv.cli, irconv.runtime.onnx_writer as w;"
        f"w.write_array = lambda *_: os.kill(os.getpid(), {int(number)}); irconv.cli.main()"
    )
    words = ["convert", source, "-o", tmp_path / "out.onnx", "--force"]
    done = subprocess.run([sys.executable, "-c", code, *words], preexec_fn=heed_ctrl_c)
    assert done.returncode not in (0, 1, 2, 3)
    assert (tmp_path / "out.onnx").read_text() == "old"
    if number != signal.SIGKILL:
        assert {path.name for path in tmp_path.iterdir()} == {"source.onnx", "out.onnx"}


def test_past_the_size_limit_the_weights_lie_beside_the_model(source, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_writer, "MAX_FILE_BYTES", 8192)
    report = irconv.convert(source, output=tmp_path / "out.onnx")
    assert report.files == ["out.onnx", "out.onnx.data"]
    inputs = feeds(MODEL)
    assert_close(run(tmp_path / "out.onnx", report, inputs), reference(MODEL, inputs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "paddle"}, "--to paddle is no target"),
        ({"output": "out.bin"}, "does not imply a target"),
        ({"from_": "mxnet"}, "--from mxnet is no format"),
        ({"input_shape": "1,3"}, "names no input"),
        ({"input_shape": "x=-1,64"}, "a word if its size may vary"),
        ({"input_shape": "data=1,64"}, "the inputs are x"),
        ({"input_shape": "x=1,2,3"}, "3 axes"),
        ({"input_shape": "x=2,63"}, "cannot take inputs"),
        ({"layout": "chwn"}, "nchw or nhwc"),
        ({"dialect": "alexeyab"}, "onnx has none"),
        ({"outputs": "yy"}, "Similar names: y"),
        ({"to": "torch", "opset": 13}, "no meaning for torch"),
        ({"iou_threshold": 0.5}, "without --decode-boxes"),
    ],
)
def test_bad_options(source, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    assert_refused(tmp_path, message, source, **{"output": "out.onnx"} | options)
