"""irconv computes what the real Darknets did."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir
import pytest

import irconv
from irconv import passes
from irconv.graph.heads import heads, set_heads
from irconv.runtime.sessions import open_session
from tests.frontends.darknet import cases
from tests.support.artifacts import TARGETS, run
from tests.support.graphs import assert_close

FULLY_CONVOLUTIONAL = [
    *("antialiasing", "convolutions", "joins", "lrn", "pools", "reorgs", "shared_weights"),
    *("gaussian", "pj_layers", "pj_region", "region", "region_tree", "xnor", "yolo"),
]


def load(folder, name, **options):
    return irconv.load(cases.stage(folder, name), dialect=cases.dialect(name), **options)


def assert_detects(results, want):
    boxes, scores, classes, images = results
    assert len(want) and classes.dtype == images.dtype == np.int64
    np.testing.assert_array_equal(np.stack([images, classes], 1), want[:, :2])
    assert_close([scores, boxes], [want[:, 2], want[:, 3:]], 1e-5)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", cases.NETWORKS)
def test_outputs(name, target, tmp_path):
    recorded, output, dialect = cases.recorded(name), tmp_path / target, cases.dialect(name)
    cfg = cases.stage(tmp_path, name)
    report = irconv.convert(cfg, target, output=output, dialect=dialect, verify=False)

    assert report.source["dialect"] == dialect
    assert not [warning for warning in report.warnings if cfg.name in warning]
    assert [port.name for port in report.outputs] == list(recorded["outputs"])
    assert all(port.shape[0] == "batch" for port in report.inputs + report.outputs)
    assert_close(run(output, report, [recorded["input"]]), list(recorded["outputs"].values()))
    if target == "onnx":
        onnx.checker.check_model(output, full_check=True)


@pytest.mark.parametrize("name", FULLY_CONVOLUTIONAL)
def test_free_height_and_width(name, tmp_path):
    """The cfg is given another size than the recorded one, which must not stick."""
    recorded = cases.recorded(name)
    channels, height, width = recorded["input"].shape[1:]
    network = cases.NETWORKS[name].replace(f"height={height} width={width}", "height=48 width=32")
    cfg = cases.write(tmp_path, network, recorded["weights"])
    model = irconv.load(cfg, dialect=cases.dialect(name), input_shape=f"input=n,{channels},h,w")

    assert_close(open_session(model)([recorded["input"]]), list(recorded["outputs"].values()))
    if name in cases.DETECTORS:
        passes.decode_boxes(model, **cases.THRESHOLDS)
        assert_detects(open_session(model)([recorded["input"]]), recorded["detections"])


@pytest.mark.parametrize("name", cases.DETECTORS)
def test_detections(name, tmp_path):
    recorded, model = cases.recorded(name), load(tmp_path, name)
    passes.decode_boxes(model, **cases.THRESHOLDS)

    assert [value.name for value in model.graph.outputs] == ["boxes", "scores", "classes", "images"]
    assert_detects(open_session(model)([recorded["input"]]), recorded["detections"])
    onnx.checker.check_model(onnx_ir.to_proto(model), full_check=True)


@pytest.mark.parametrize("name", ["yolo", "nms_greedy"])
def test_no_detections(name, tmp_path):
    model = load(tmp_path, name)
    passes.decode_boxes(model, score_threshold=1)
    results = open_session(model)([cases.recorded(name)["input"]])
    assert [result.shape for result in results] == [(0, 4), (0,), (0,), (0,)]


def test_detections_of_a_converted_file(tmp_path):
    """The heads' description survives in ONNX, and so does a change of layout."""
    recorded, first = cases.recorded("yolo"), tmp_path / "heads.onnx"
    irconv.convert(cases.stage(tmp_path, "yolo"), output=first, layout="nhwc", verify=False)
    model = irconv.load(first)
    passes.decode_boxes(model, **cases.THRESHOLDS)
    results = open_session(model)([recorded["input"].transpose(0, 2, 3, 1)])
    assert_detects(results, recorded["detections"])


@pytest.mark.filterwarnings("ignore:net.cfg")
@pytest.mark.parametrize("name", cases.SUPPRESSIONS)
def test_boxes_are_suppressed_by_the_last_heads_kind(name, tmp_path):
    recorded, model = cases.recorded(name), load(tmp_path, name)
    passes.decode_boxes(model, **cases.THRESHOLDS)
    assert_detects(open_session(model)([recorded["input"]]), recorded["detections"])
    onnx.checker.check_model(onnx_ir.to_proto(model), full_check=True)


@pytest.mark.parametrize(
    "target",
    ["onnx", "torch", *(pytest.param(t, marks=pytest.mark.slow) for t in ("keras", "tflite"))],
)
def test_distance_iou_in_each_target(target, tmp_path):
    recorded, output = cases.recorded("nms_diou"), tmp_path / target
    cfg = cases.stage(tmp_path, "nms_diou")
    report = irconv.convert(cfg, target, output=output, decode_boxes=True, **cases.THRESHOLDS)
    want = recorded["detections"]
    assert_detects(run(output, report, [recorded["input"]]), want)
    assert_detects(run(output, report, [recorded["input"][:1]]), want[want[:, 0] == 0])


def test_distance_iou_follows_int8_layers(tmp_path):
    recorded, output = cases.recorded("nms_greedy"), tmp_path / "m.onnx"
    np.savez(tmp_path / "inputs.npz", input=recorded["input"])
    options = {"precision": "int8", "calibrate": tmp_path / "inputs.npz", **cases.THRESHOLDS}
    cfg = cases.stage(tmp_path, "nms_greedy")
    report = irconv.convert(cfg, output=output, decode_boxes=True, **options)
    scores = run(output, report, [recorded["input"]])[1]
    assert len(scores) == pytest.approx(len(recorded["detections"]), rel=0.05)


def test_plain_iou_on_request(tmp_path):
    cfg, output = cases.stage(tmp_path, "nms_greedy"), tmp_path / "m.onnx"
    report = irconv.convert(cfg, output=output, decode_boxes=True, nms="iou", **cases.THRESHOLDS)
    plain = cases.recorded("nms_default")
    assert len(plain["detections"]) < len(cases.recorded("nms_greedy")["detections"])
    assert_detects(run(output, report, [plain["input"]]), plain["detections"])


def test_a_beta_that_a_converted_file_lacks_is_not_guessed(tmp_path):
    model = load(tmp_path, "nms_diou")
    set_heads(model, [replace(head, beta_nms=None) for head in heads(model)])
    with pytest.raises(irconv.InputError, match="--nms iou"):
        passes.decode_boxes(model)


@pytest.mark.parametrize(
    ("name", "options", "error", "words"),
    [
        ("classifier", {}, irconv.InputError, "needs a detector"),
        ("yolo", {"outputs": "convolutional_1"}, irconv.InputError, "needs a detector"),
        ("yolo", {"inputs": "convolutional_0"}, irconv.UnsupportedError, "input, which is cut"),
        ("region_tree", {}, irconv.UnsupportedError, "region_1: its classes form a tree"),
    ],
)
def test_what_cannot_be_decoded(name, options, error, words, tmp_path):
    model = load(tmp_path, name, **options)
    with pytest.raises(error, match=words):
        passes.decode_boxes(model)
