"""Darknet's readings of a cfg, what is refused, and cutting around it."""

import re
import struct

import numpy as np
import pytest

import irconv
from irconv.errors import ConversionWarning
from irconv.graph.dims import dims
from irconv.graph.read import attr
from irconv.runtime.sessions import open_session
from tests.frontends.darknet import cases
from tests.support.graphs import assert_close, op_types, random

NET = "net channels=2 height=4 width=6"
X = random(3, 2, 4, 6)


def load(folder, *sections, numbers=(), net=NET, **options):
    weights = struct.pack("<4i", 0, 1, 0, 0) + np.array(numbers, "<f4").tobytes()
    return irconv.load(cases.write(folder, "\n".join([net, *sections]), weights), **options)


def result(model, x=X):
    return open_session(model)([x])


@pytest.mark.parametrize(
    ("sections", "words", "want"),
    [
        (["activation activation=tanh#note"], "as relu", np.maximum(X, 0)),
        (["activation activation=tanh activation=relu"], "first one counts", np.tanh(X)),
        (["empty", "route layers=-1,"], "stray comma", np.concatenate([X, X], 1)),
        (["upsample stride=1 scale=2,5"], "reads 2,5 in scale as 2", 2 * X),
        (["activation activation="], "activation has no value", X),
        (["activation Activation=relu"], "in lower case", X),
        (["empty colour=red"], "line 7, empty_0: colour is ignored", X),
        (["empty", "shortcut from=0 alpha=3"], "alpha is ignored: alexeyab", 2 * X),
    ],
)
def test_quirks_are_followed_with_a_warning(sections, words, want, tmp_path):
    with pytest.warns(ConversionWarning, match=words):
        assert_close(result(load(tmp_path, *sections)), [want])


@pytest.mark.filterwarnings("error:net.cfg")
def test_training_options_are_silent(tmp_path):
    net = f"{NET} batch=64 mosaic=1 steps=1,2,"
    model = load(tmp_path, "dropout probability=.5 stopbackward=1", "cost type=sse", net=net)
    assert_close(result(model), [X])


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        (["conv filters=many"], "line 7, convolutional_0: filters=many is not a number"),
        (["conv filters=0"], "must be at least 1"),
        (["conv filters=99999999999"], "too large"),
        (["conv filters=2000000000 size=3"], "too many"),
        (["conv filters=3 groups=2"], "groups=2 must divide"),
        (["conv size=5"], "does not fit its input, 2 x 4 x 6"),
        (["upsample stride=1000000"], "would have the shape"),
        (["route"], "layers is missing"),
        (["route layers=-1"], "no earlier one"),
        (["empty", "max stride=2", "route layers=0,1", "max"], "2 x 4 x 6 and 2 x 2 x 3"),
        (["empty", "max stride=2", "shortcut from=0"], "--dialect pjreddie"),
        (["cost", "empty"], "cost_0, which has no output"),
        (["yolo classes=80 num=3"], "= 255 channels, and gets 2"),
        (["reorg stride=4"], "does not divide"),
        ([], "no layers"),
    ],
)
def test_a_faulty_cfg(sections, words, tmp_path):
    with pytest.raises(irconv.InputError, match=re.escape(words)):
        load(tmp_path, *sections)


def test_all_unsupported_layers_come_in_one_list(tmp_path):
    sections = ["activation activation=silu", "lstm", "max maxpool_zero_nonmax=1", "l2norm", "warp"]
    sections.append("conv activation=frelu")
    with pytest.raises(irconv.UnsupportedError) as caught:
        load(tmp_path, *sections)
    names = re.findall(r"^(\w+):", str(caught.value), re.MULTILINE)
    assert names == ["activation_0", "lstm_1", "maxpool_2", "l2norm_3", "warp_4", "convolutional_5"]


@pytest.mark.filterwarnings("ignore:route_2")
def test_an_unknown_section_at_a_dead_end_is_not_dropped(tmp_path):
    with pytest.raises(irconv.UnsupportedError, match="new_head_1"):
        load(tmp_path, "empty", "new_head", "route layers=0")


def test_cutting_before_and_after_an_unknown_section(tmp_path):
    sections, numbers = (
        ["conv activation=linear", "warp", "conv activation=linear"],
        [1, 2, 3, 4, 5],
    )
    before = load(tmp_path, *sections, numbers=numbers, outputs="convolutional_0")
    assert_close(result(before), [1 + 2 * X[:, :1] + 3 * X[:, 1:]])

    cut = {"inputs": "warp_1", "input_shape": "warp_1=n,1,h,w"}
    after = load(tmp_path, *sections, numbers=numbers, **cut)
    assert_close(result(after, X[:, :1]), [4 + 5 * X[:, :1]])
    with pytest.raises(irconv.InputError, match="weights after warp_1"):
        load(tmp_path, *sections, numbers=[*numbers, 6], **cut)


def test_input_shape_replaces_the_size_of_the_cfg(tmp_path):
    model = load(tmp_path, "max stride=2", input_shape="input=1,2,10,20")
    assert dims(model.graph.outputs[0]) == (1, 2, 5, 10)


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ("n,2,h,w", "connected_0: It works at only one height and width"),
        ("1,3,4,6", "3 channels. It needs 2"),
        ("1,2,4", "Give N,C,H,W"),
    ],
)
def test_an_input_shape_that_cannot_be(shape, words, tmp_path):
    with pytest.raises(irconv.InputError, match=words):
        load(tmp_path, "connected", numbers=np.ones(49), input_shape=f"input={shape}")


def test_a_global_pool_frees_the_size_for_a_connected_layer(tmp_path):
    sections = "avgpool", "connected activation=linear"
    model = load(tmp_path, *sections, numbers=[0, 1, 1], input_shape="input=n,2,h,w")
    x = random(2, 2, 9, 5)
    assert_close(result(model, x), [x.mean((2, 3)).sum(1, keepdims=True)])


@pytest.mark.parametrize(
    ("dialect", "divisor"),
    [
        ("alexeyab", lambda variance: np.sqrt(variance + 1e-5)),
        ("pjreddie", lambda variance: np.sqrt(variance) + 1e-6),
        ("singleshotpose", lambda variance: np.sqrt(variance + 1e-4)),
    ],
)
@pytest.mark.parametrize("variance", [0, 1e-12, 1e-6, 2])
def test_batch_norm_is_exact_in_each_dialect(dialect, divisor, variance, tmp_path):
    section, numbers = "conv batch_normalize=1 activation=linear", [0.5, 2, 0.25, variance, 1, 0]
    model = load(tmp_path, section, numbers=numbers, dialect=dialect)
    want = 2 * (X[:, :1] - 0.25) / divisor(variance) + 0.5
    assert_close(result(model), [want.astype(np.float32)], 1e-6)
    assert op_types(model) == ["Conv", "BatchNormalization"]
    assert attr(model.graph[1], "epsilon") > 0


def test_num_keypoints_tells_singleshotpose(tmp_path):
    """Its reorg is a true SpaceToDepth, and its region does nothing."""
    sections = "reorg stride=2", "region coords=6 classes=1 anchors="
    model = load(tmp_path, *sections, net=f"{NET} num_keypoints=3")
    want = np.concatenate([X[:, :, i::2, j::2] for i in (0, 1) for j in (0, 1)], 1)
    assert_close(result(model), [want])


def test_a_pool_keeps_only_the_padding_that_it_reads(tmp_path):
    model = load(tmp_path, "max size=2 stride=2", input_shape="input=1,2,4,7")
    assert attr(model.graph[0], "pads") == [0, 0, 0, 1]
