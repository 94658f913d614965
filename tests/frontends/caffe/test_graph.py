"""Ports, names, phases and cuts."""

import re
from pathlib import Path

import numpy as np
import pytest

import irconv
from irconv.commands.load import read
from irconv.frontends.caffe import registry
from irconv.graph.metadata import Role, role
from irconv.options import Reading
from tests.frontends.caffe import wire
from tests.frontends.caffe.nets import (
    BIAS,
    CONV,
    CONVOLVED,
    IMAGES,
    INPUT,
    NET,
    WEIGHT,
    WEIGHTS,
    layer,
    load,
    ports,
    refusal,
    run,
    write,
)
from tests.frontends.caffe.record import FOLDER
from tests.support.graphs import assert_close

ROOT = Path(__file__).parents[3]
FC = layer("fc", "InnerProduct", "conv", "inner_product_param { num_output: 2 }")


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("linear", {"data": ["batch", 3, 2, 4], "gate": ["batch", 3]}),
        ("fixed_batch", {"data": [2, 3, 2]}),
        ("fork_roi_pooling", {"data": ["batch", 2, 9, 9], "rois": ["regions", 5]}),
        ("recurrent", {"cont": [4, "batch"], "context": ["batch", 2], "h0": [1, "batch", 3]}),
    ],
)
def test_the_batch_axis_is_dynamic_where_the_graph_allows(case, expected):
    inputs = ports(load(FOLDER / f"{case}.prototxt")[0].graph.inputs)
    assert {name: inputs[name] for name in expected} == expected


def test_input_shape_fixes_and_frees(tmp_path):
    model, _ = load(write(tmp_path), input_shape="data=5,3,H,W")
    assert ports(model.graph.outputs) == {"conv": [5, 2, "H", "W"]}
    assert "has 4 axes" in refusal(write(tmp_path), input_shape="data=3,4,4")
    message = refusal(write(tmp_path, NET + FC), input_shape="data=1,3,H,W")
    assert "fc (InnerProduct): it needs fixed sizes" in message


def test_a_training_net_is_read_in_the_test_phase(tmp_path):
    def data(phase):
        return f"""include {{ phase: {phase} }} data_param {{ batch_size: 8 backend: LMDB }}
            transform_param {{ crop_size: 4 mean_value: [1, 2, 3] mirror: true }}"""

    rest = (
        CONV
        + layer("noise", "TanH", "conv", "exclude { phase: TEST }", "conv")
        + layer("staged", "TanH", "conv", 'include { stage: "debug" }', "conv")
        + layer("labels", "Slice", "label", tops="target unused")
        + layer("loss", "EuclideanLoss", "target conv")
        + layer("half", "Power", "loss", "power_param { scale: 0.5 }")
        + layer("accuracy", "Accuracy", "conv target")
    )
    for phases in ["TRAIN", "TEST"], ["TRAIN"]:
        readers = "".join(layer("lmdb", "Data", "", data(p), "data label") for p in phases)
        model, warnings = load(source := write(tmp_path, readers + rest))
        assert ports(model.graph.inputs) == {"data": ["batch", 3, 4, 4]}
        assert ports(model.graph.outputs) == {"conv": ["batch", 2, 4, 4]}
        assert "mean_value 1,2,3 is not applied" in warnings
        assert "loss, half, accuracy: Left out" in warnings
        assert_close(run(source), [CONVOLVED])


def test_an_input_with_no_shape_and_no_reader_is_left_out(tmp_path):
    source = write(tmp_path, NET + layer("info", "Input", ""))
    assert list(ports(load(source)[0].graph.inputs)) == ["data"]
    assert "--input-shape info=" in refusal(source, outputs="info")


@pytest.mark.parametrize("more", ["", "data_param { crop_size: 4 }"])
def test_an_image_list_without_its_own_settings(more, tmp_path):
    source = write(tmp_path, layer("data", "ImageData", "", more) + CONV)
    assert "does not give the shape of the input data" in refusal(source)


def test_a_snapshot_loses_its_splits_and_its_training_mode(tmp_path):
    training = wire.field(10, 0)
    copies = ["x_bn_0_split_0", "x_bn_0_split_1"]
    statistics = np.array([2.0]), np.array([8.0]), np.array([2.0])
    per_batch = training + wire.field(8, b"\x08\x00") + wire.field(139, wire.field(1, 0))
    (tmp_path / "m").write_bytes(
        wire.layer("lmdb", kind="Data", tops=["data", "label"], more=wire.field(8, b"\x08\x00"))
        + wire.layer(
            "bn", *statistics, kind="BatchNorm", bottoms=["data"], tops=["x"], more=per_batch
        )
        + wire.layer("x_bn_0_split", kind="Split", bottoms=["x"], tops=copies)
        + wire.layer("loss", kind="SoftmaxWithLoss", bottoms=[copies[0], "label"], tops=["loss"])
        + wire.layer("top1", kind="Accuracy", bottoms=[copies[1], "label"], tops=["top1"])
    )
    x = np.array([[1], [5]], np.float32)
    assert ports(load(tmp_path / "m", input_shape="data=2,1")[0].graph.outputs) == {"x": [2, 1]}
    assert_close(run(tmp_path / "m", x, input_shape="data=2,1"), [(x - 1) / 2])


def test_the_last_version_of_a_blob_has_its_name(tmp_path):
    text = INPUT + layer("abs", "AbsVal", "data", tops="data") + CONV
    text += layer("relu", "ReLU", "conv", tops="conv") + layer("conv.bias", "TanH", "conv")
    model = read(Reading(write(tmp_path, text))).model
    assert [(node.name, node.outputs[0].name) for node in model.graph] == [
        ("abs", "abs"),
        ("conv", "conv_out"),
        ("relu", "conv"),
        ("conv.bias", "conv.bias"),
    ]
    assert "conv.bias" not in model.graph.initializers


def test_shared_blobs_are_one_initializer():
    model = read(Reading(FOLDER / "shared_weights.prototxt")).model
    assert list(model.graph.initializers) == ["first.weight", "first.bias", "second.bias"]


def test_a_shared_blob_may_be_stored_under_any_sharer(tmp_path):
    shared = CONV.replace(
        "convolution_param", 'param { name: "w" } param { name: "b" } convolution_param'
    )
    twin = shared.replace('"conv"', '"twin"')
    source = write(tmp_path, INPUT + shared + twin, wire.layer("twin", WEIGHT, BIAS))
    assert_close(run(source), [CONVOLVED, CONVOLVED])


def test_batch_norm_has_buffers_and_no_parameters():
    graph = read(Reading(ROOT / "models/digits/deploy.prototxt")).model.graph
    node = next(node for node in graph if node.op_type == "BatchNormalization")
    assert list(map(role, node.inputs[1:])) == [Role.CONSTANT] * 2 + [Role.BUFFER] * 2
    assert node.attributes["momentum"].value == pytest.approx(0.99)


def test_unsupported_layers_come_in_one_list_and_can_be_cut_off(tmp_path):
    python = 'python_param { module: "rpn" layer: "Softmax" }'
    text = NET + layer("mine", "Python", "conv", python) + layer("warp", "Warp", "mine")
    source = write(tmp_path, text + layer("flat", "Flatten", "warp"))
    message = refusal(source, irconv.UnsupportedError)
    assert "mine: a Python layer, rpn.Softmax" in message
    assert "warp: the type Warp is unknown" in message
    assert_close(run(source, outputs="conv"), [CONVOLVED])
    assert_close(run(source, inputs="warp", input_shape="warp=N,3,4,4"), [IMAGES.reshape(2, -1)])


def test_a_start_takes_the_shape_that_it_is_given(tmp_path):
    pool = layer("pool", "Pooling", "conv", "pooling_param { kernel_size: 2 stride: 2 }")
    model, _ = load(write(tmp_path, NET + pool), inputs="conv", input_shape="conv=1,2,5,5")
    assert ports(model.graph.outputs) == {"pool": [1, 2, 3, 3]}


def test_a_backbones_weights_serve_a_cut_network(tmp_path):
    source = write(tmp_path, NET + FC, WEIGHTS + wire.layer("fc_old", BIAS))
    assert "unused ones for fc_old" in refusal(source)
    assert_close(run(source, outputs="conv"), [CONVOLVED])


def test_the_example_in_the_docs(tmp_path, monkeypatch):
    page = (ROOT / "docs/caffe.md").read_text()
    text, code = (re.search(f"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("text", "python"))
    (tmp_path / "deploy.prototxt").write_text(INPUT + text)
    gain = np.array([1, 2, 3], np.float32)
    (tmp_path / "net.caffemodel").write_bytes(wire.layer("act", gain))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_translators", dict(registry._translators))
    exec(code, {})
    assert_close(run(tmp_path / "net.onnx"), [np.tanh(IMAGES / 2) * gain[:, None, None]])


def test_the_digits_model_gives_caffes_outputs():
    folder = ROOT / "models/digits"
    images, expected = np.load(folder / "samples.npz"), np.load(folder / "expected.npz")
    assert_close(run(folder / "deploy.prototxt", images["data"]), [expected["prob"]])
