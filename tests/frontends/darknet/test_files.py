"""Files as people have them, and weights that do not fit."""

import mmap
import struct

import numpy as np
import pytest

import irconv
from irconv.errors import ConversionWarning
from irconv.graph.metadata import Role, role
from irconv.runtime.sessions import open_session
from tests.frontends.darknet import cases
from tests.support.graphs import assert_close

RECORDED = cases.recorded("yolo")
WEIGHTS = RECORDED["weights"].tobytes()
TEXT = cases.cfg_text(cases.NETWORKS["yolo"])
BACKBONE_BYTES = 20 + 4 * (4 * 4 + 4 * 3 * 3 * 3)


def assert_is_yolo(model):
    assert_close(open_session(model)([RECORDED["input"]]), list(RECORDED["outputs"].values()))


def with_weights(folder, weights):
    return cases.write(folder, cases.NETWORKS["yolo"], weights)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"# caf\xe9\n; too\n{TEXT}".replace("=", "\t= ").replace(",", ", ").encode("cp1252"),
        TEXT.replace("]", "]  # a note").replace("=4\n", "=4 # was 8\n").encode(),
        TEXT.replace("[conv]", "[ Convolutional ]").encode(),
    ],
    ids=["windows", "utf-16", "blanks", "comments", "headings"],
)
def test_however_the_cfg_was_saved(data, tmp_path):
    (tmp_path / "mon réseau.CFG").write_bytes(data)
    (tmp_path / "final.WEIGHTS").write_bytes(WEIGHTS)
    assert_is_yolo(irconv.load(tmp_path / "mon réseau.CFG"))


def test_either_file_first_or_alone(tmp_path):
    cfg = cases.stage(tmp_path, "yolo")
    weights = cfg.with_suffix(".weights").rename(tmp_path / "net.conv.7")
    for source, other in (weights, cfg), (weights, None), (cfg, None):
        assert_is_yolo(irconv.load(source, weights=other))


def test_a_missing_or_doubled_file(tmp_path):
    cfg = cases.stage(tmp_path, "yolo")
    with pytest.raises(irconv.InputError, match="both cfg files"):
        irconv.load(cfg, weights=cfg)
    weights = cfg.with_suffix(".weights").rename(tmp_path / "a.weights")
    (tmp_path / "b.weights").write_bytes(WEIGHTS)
    with pytest.raises(irconv.InputError, match=r"a\.weights, b\.weights"):
        irconv.load(cfg)
    cfg.unlink()
    with pytest.raises(irconv.InputError, match="there is no cfg beside"):
        irconv.load(weights)


def test_weights_are_mapped_and_keep_their_roles(tmp_path):
    stored = irconv.load(cases.stage(tmp_path, "yolo")).graph.initializers
    roles = {name: role(value) for name, value in stored.items() if "convolutional_0" in name}
    assert roles == {
        "convolutional_0.weight": Role.PARAMETER,
        "convolutional_0_bn.weight": Role.PARAMETER,
        "convolutional_0_bn.bias": Role.PARAMETER,
        "convolutional_0_bn.running_mean": Role.BUFFER,
        "convolutional_0_bn.running_var": Role.BUFFER,
    }
    owner = stored["convolutional_0.weight"].const_value.numpy()
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap)


def test_shared_weights_stay_shared(tmp_path):
    stored = irconv.load(cases.stage(tmp_path, "shared_weights")).graph.initializers
    assert len(stored["convolutional_1.weight"].uses()) == 2


def test_the_short_header(tmp_path):
    assert_is_yolo(
        irconv.load(with_weights(tmp_path, struct.pack("<4i", 0, 1, 0, 9) + WEIGHTS[20:]))
    )


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        (b"", "is empty"),
        (WEIGHTS[:9], "ends inside its header"),
        (WEIGHTS[:-10], f"inside convolutional_5: .* {len(WEIGHTS):,} .* {len(WEIGHTS) - 10:,}"),
        (WEIGHTS[:BACKBONE_BYTES], "ends before convolutional_1.*\n.*backbone"),
        (WEIGHTS + bytes(64), "too long.*\n.*another network"),
        (WEIGHTS + bytes(4), "--dialect"),
        (cases.recorded("xnor")["weights"].tobytes(), "variances of convolutional_0"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html></html>", "web page"),
    ],
    ids=["empty", "header", "cut", "backbone", "surplus", "4 over", "foreign", "lfs", "html"],
)
def test_weights_that_do_not_fit(weights, words, tmp_path):
    with pytest.raises(irconv.InputError, match=words):
        irconv.load(with_weights(tmp_path, weights))


def test_a_backbone_is_cut_from_a_shorter_or_longer_file(tmp_path):
    def backbone(weights):
        model = irconv.load(with_weights(tmp_path, weights), outputs="maxpool_4")
        return open_session(model)([RECORDED["input"]])

    want = backbone(WEIGHTS)
    assert_close(backbone(WEIGHTS[:BACKBONE_BYTES]), want, 0)
    with pytest.warns(ConversionWarning, match="too long"):
        assert_close(backbone(WEIGHTS + bytes(64)), want, 0)


@pytest.mark.filterwarnings("ignore:net.weights")
@pytest.mark.parametrize("length", [BACKBONE_BYTES, None])
def test_a_cut_does_not_excuse_the_header_of_another_dialect(length, tmp_path):
    cfg = with_weights(tmp_path, WEIGHTS[:16] + WEIGHTS[20:length])
    with pytest.raises(irconv.InputError, match="--dialect"):
        irconv.load(cfg, outputs="convolutional_0")


@pytest.mark.filterwarnings("ignore:net.weights")
@pytest.mark.parametrize(
    "weights", [WEIGHTS[:BACKBONE_BYTES], WEIGHTS + bytes(64)], ids=["short", "long"]
)
def test_a_cut_does_not_excuse_a_head(weights, tmp_path):
    with pytest.raises(irconv.InputError, match="bytes"):
        irconv.load(with_weights(tmp_path, weights), outputs="yolo_2")


def test_a_tree_is_read_only_from_the_folder_of_the_cfg(tmp_path):
    (tmp_path / "words.tree").write_text(cases.TREE)
    (folder := tmp_path / "model").mkdir()
    network = cases.NETWORKS["region_tree"].replace("words.tree", "../words.tree")
    cfg = cases.write(folder, network, cases.recorded("region_tree")["weights"])
    assert irconv.load(cfg).graph.outputs[0].name == "region_1"
    (folder / "words.tree").unlink()
    with pytest.raises(irconv.InputError, match=r"It needs words\.tree"):
        irconv.load(cfg)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_weights_that_overflow_do_so_as_in_darknet(tmp_path):
    header, numbers = WEIGHTS[:20], np.full(1 + 3 * 3 * 3, 3e38, "<f4")
    network = "net width=4 height=4 channels=3\nconv filters=1 size=3 xnor=1 activation=linear"
    model = irconv.load(cases.write(tmp_path, network, header + numbers.tobytes()))
    [weight] = (x for x in model.graph.initializers.values() if len(x.shape) == 4)
    assert np.isposinf(weight.const_value.numpy()).all()  # it sums their magnitudes in float32
