"""The decoding is held to the formula and to Darknet; tests/checking has its own check."""

import numpy as np
import pytest

import irconv
from irconv.graph.heads import Head, set_heads
from irconv.runtime.sessions import open_session
from tests.frontends.darknet import cases
from tests.support.artifacts import run
from tests.support.graphs import assert_close, parse

# A grid of one row and two columns, with one anchor. Each cell has x, y, log width, log height,
# objectness and two class scores.
LEFT = [0.5, 0.5, np.log(2), 0, 0.8, 0.5, 0.25]
RIGHT = [0.0, 0.5, np.log(2), 0, 1.0, 0.9, 0.1]
# The anchor is half a cell wide and high. The boxes share a third of their union.
LEFT_BOX, RIGHT_BOX = [0, 0.25, 0.5, 0.75], [0.25, 0.25, 0.75, 0.75]


@pytest.mark.parametrize(
    ("thresholds", "want"),
    [
        ({}, [(RIGHT_BOX, 0.9, 0), (LEFT_BOX, 0.4, 0)]),
        ({"iou_threshold": 0.3}, [(RIGHT_BOX, 0.9, 0)]),
        (
            {"score_threshold": 0.0, "iou_threshold": 0.3},
            [(RIGHT_BOX, 0.9, 0), (LEFT_BOX, 0.2, 1)],
        ),
    ],
)
def test_boxes_worked_out_from_the_formula(tmp_path, thresholds, want):
    model = irconv.load(parse("(float[1, 7, 1, 2] x) => (float[1, 7, 1, 2] y) { y = Abs(x) }"))
    set_heads(model, [Head("y", classes=2, anchors=[(0.5, 0.5)], anchor_unit="cell")])
    irconv.convert(model, output=tmp_path / "m.onnx", decode_boxes=True, **thresholds)
    cells = np.float32([LEFT, RIGHT]).T.reshape(1, 7, 1, 2)
    boxes, scores, classes = zip(*want, strict=True)
    images = np.zeros(len(want), np.int64)
    assert_close(
        open_session(tmp_path / "m.onnx")([cells]),
        [np.float32(boxes), np.float32(scores), np.int64(classes), images],
    )


def test_the_artifact_finds_what_darknet_found(tmp_path):
    recorded, output = cases.recorded("yolo"), tmp_path / "m.onnx"
    options = {"decode_boxes": True, "fuse_bn": True, "layout": "nhwc", **cases.THRESHOLDS}
    report = irconv.convert(cases.stage(tmp_path, "yolo"), output=output, **options)
    boxes, scores, classes, images = run(output, report, [recorded["input"]])
    got = np.column_stack([images, classes, scores, boxes])
    np.testing.assert_allclose(got, recorded["detections"], atol=1e-4)
