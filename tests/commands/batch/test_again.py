"""A second run redoes what has changed, and loses nothing."""

import json
import shutil
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import irconv
from irconv.commands.batch.jobs import scratch_tag
from irconv.commands.batch.summary import FILE_NAME
from irconv.files.staging import staged
from tests.support.graphs import parse

DIGITS = Path(__file__).parents[3] / "models" / "digits"


def statuses(*args, **options):
    return [job.status for job in irconv.batch(*args, jobs=1, verify=False, **options).jobs]


@pytest.mark.parametrize("how", ["force", pytest.param("interrupted", marks=pytest.mark.slow)])
def test_edits_are_kept(zoo, tmp_path, how):
    folder, out = zoo(2), tmp_path / "out"
    statuses(folder, "onnx,torch", output=out)
    (out / "m00-torch" / "model.py").write_text("# edited")
    (out / "m00-torch" / "train.py").write_text("# added")
    (out / "m00.onnx").write_text("edited")
    (out / "m00.onnx").chmod(0o600)
    if how == "interrupted":
        state = json.loads((out / FILE_NAME).read_text())
        for job in state["jobs"]:
            job.update(status="pending", sha256={}, settings="")
        (out / FILE_NAME).write_text(json.dumps(state))
    assert statuses(folder, "onnx,torch", output=out, force=how == "force") == ["converted"] * 4
    assert sorted(p.name for p in out.glob("*.changed*")) == [
        "m00-torch.changed",
        "m00.onnx.changed",
    ]
    assert (out / "m00-torch.changed" / "model.py").read_text() == "# edited"
    assert (out / "m00.onnx.changed").read_text() == "edited"
    assert stat.S_IMODE((out / "m00.onnx").stat().st_mode) == 0o600


def test_only_a_batchs_own_scratch_is_removed(zoo, tmp_path):
    out = tmp_path / "out"
    (abandoned := out / f".irconv-scratch-{scratch_tag(out)}0").mkdir(parents=True)
    with staged(out / "other.txt", [], force=False) as path:
        path.write_text("another command's")
        statuses(zoo(1), "onnx", output=out)
    assert (out / "other.txt").exists()
    assert not abandoned.exists()


def test_new_weights_beside_the_source(tmp_path, save):
    shutil.copytree(DIGITS, tmp_path, dirs_exist_ok=True)
    save(tmp_path / "a.onnx")
    manifest = tmp_path / "batch.toml"
    manifest.write_text(
        "models = [{ source = 'deploy.prototxt' }, { source = 'a.onnx', name = 'b' }]"
    )
    statuses(manifest, "onnx", output=tmp_path)
    (tmp_path / "notes.txt").write_text("hello")
    assert statuses(manifest, "onnx", output=tmp_path) == ["up to date"] * 2
    shutil.copy(tmp_path / "digits.caffemodel", tmp_path / "deploy.caffemodel")
    assert statuses(manifest, "onnx", output=tmp_path) == ["converted", "up to date"]


@pytest.mark.slow
def test_a_new_image_to_calibrate_with(tmp_path):
    def add_image(number):
        pixels = np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "images" / f"{number}.png")

    model = parse("(float[1,3,8,8] x) => (y) { y = Conv(x, w) }", w=(4, 3, 3, 3))
    onnx.save(model, tmp_path / "a.onnx")
    (tmp_path / "images").mkdir()
    options = "precision = 'int8', calibrate = 'images', pixels = 'rgb,0..1'"
    (manifest := tmp_path / "batch.toml").write_text(
        f"models = [{{ source = 'a.onnx', {options} }}]"
    )
    for number in range(2):
        add_image(number)
        assert statuses(manifest, "onnx", output=tmp_path / "out") == ["converted"]
        assert statuses(manifest, "onnx", output=tmp_path / "out") == ["up to date"]


@pytest.mark.slow
def test_a_module_that_code_imports(tmp_path):
    (tmp_path / "net.py").write_text("from blocks import Block\ndef build(): return Block()\n")
    options = "source = 'net.py:build', input_shape = 'input=1,4'"
    (manifest := tmp_path / "batch.toml").write_text(f"models = [{{ {options} }}]")
    for layer in "ReLU", "Tanh":
        (tmp_path / "blocks.py").write_text(f"from torch.nn import {layer} as Block\n")
        assert statuses(manifest, "onnx", output=tmp_path / "out") == ["converted"]
        assert statuses(manifest, "onnx", output=tmp_path / "out") == ["up to date"]
    assert onnx.load(tmp_path / "out" / "build.onnx").graph.node[0].op_type == "Tanh"
