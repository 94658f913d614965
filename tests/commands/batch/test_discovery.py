"""Which files of a folder go together, and what is passed over."""

import os
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest

import irconv
from irconv import events
from irconv.commands.batch.discovery import find_models
from irconv.commands.batch.pairing import descriptions_for
from tests.safety.test_losses import heed_permissions
from tests.support.artifacts import command
from tests.support.graphs import parse


def write_cfg(path, filters=1):
    layer = f"[convolutional]\nfilters={filters}\nsize=1\nstride=1\nactivation=leaky\n"
    path.write_text(f"[net]\nwidth=4\nheight=4\nchannels=1\n{layer}")
    return path


def write_weights(path, filters=1):
    path.write_bytes(struct.pack("<3iq", 0, 2, 0, 0) + np.ones(2 * filters, "f").tobytes())
    return path


def search(folder):
    with events.collected_warnings() as warnings:
        return [model.name for model in find_models(folder, None)], "\n".join(warnings)


@pytest.mark.parametrize(
    ("weights", "cfgs", "expected"),
    [
        ("net_best", "net net-mish", "net"),
        ("net_10000", "net net-mish network", "net"),
        ("Net_Mish_final", "net net-mish", "net-mish"),
        ("anything", "net", "net"),
        ("net_iter_5", "net_deploy net_train_val other_deploy", "net_deploy"),
        ("net_best", "net-leaky net-mish", "net-leaky net-mish"),
        ("net-mish_best", "net net-leaky", "net net-leaky"),
        ("net_2_best", "net net-2-wide", "net net-2-wide"),
        ("netb", "net netbig", "net netbig"),
    ],
)
def test_names_decide_only_beyond_doubt(tmp_path, weights, cfgs, expected):
    paths = [write_cfg(tmp_path / f"{name}.cfg") for name in cfgs.split()]
    found = descriptions_for(write_weights(tmp_path / f"{weights}.weights"), paths)
    assert [path.stem for path in found] == expected.split()


def test_the_fit_decides_where_the_names_do_not(tmp_path):
    cfgs = [write_cfg(tmp_path / "a.cfg", 2), write_cfg(tmp_path / "b.cfg", 3)]
    assert descriptions_for(write_weights(tmp_path / "best.weights", 2), cfgs) == cfgs[:1]


def test_a_doubt_fails_the_job(tmp_path):
    write_cfg(tmp_path / "a.cfg"), write_cfg(tmp_path / "b.cfg")
    write_weights(tmp_path / "best.weights")
    [job] = irconv.batch(tmp_path, "onnx", output=tmp_path / "out").jobs
    assert job.exit_code == 2
    assert "a.cfg, b.cfg" in job.message and "manifest" in job.message


@pytest.mark.parametrize("name", ["a.onnx.data", "a.weights", "data/w"])
def test_external_data_is_no_darknet_weights(tmp_path, name):
    model = parse("(float[2,64] x) => (y) { y = MatMul(x, w) }", w=np.zeros((64, 64), "f"))
    (tmp_path / "data").mkdir()
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location=name)
    write_cfg(tmp_path / "net.cfg"), write_weights(tmp_path / "net.weights")
    assert search(tmp_path) == (["a", "net"], "")


def test_links_are_followed_and_omissions_told(tmp_path, save):
    zoo = tmp_path / "zoo"
    for name in "zoo/v2/a", "zoo/tested/b", "zoo/.cache/c", "elsewhere/d":
        save(tmp_path / f"{name}.onnx")
    (zoo / "tested" / "report.json").write_text('{"accuracy": 0.9}')
    irconv.convert(zoo / "v2" / "a.onnx", "torch", output=zoo / "earlier", verify=False)
    links = {"latest": "v2", "more": "../elsewhere", "v2/up": "../..", "loop": "loop", "gone": "x"}
    for name, target in links.items():
        (zoo / name).symlink_to(target)
    (tmp_path / "elsewhere" / "back").symlink_to(zoo)
    (zoo / "zeros.bin").write_bytes(bytes(64))
    names, warnings = search(zoo)
    assert names == ["more/d", "tested/b", "v2/a"]
    for name in ".cache", "earlier", "latest", "v2/up", "loop", "gone", "more/back", "zeros.bin":
        assert str(zoo / name) in warnings


@pytest.mark.slow
def test_an_unreadable_subfolder_fails_alone(tmp_path, save):
    save(tmp_path / "zoo" / "a.onnx")
    (tmp_path / "zoo" / "closed").mkdir(0o000)
    words = "batch", tmp_path / "zoo", "--to", "onnx", "-o", tmp_path / "out", "--no-verify"
    done = command(*words, preexec_fn=heed_permissions)
    assert done.returncode == 2
    assert f"closed cannot be read: {os.strerror(13)}" in done.stderr
    assert Path(tmp_path, "out", "a.onnx").exists()
