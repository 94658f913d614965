"""`--decode-boxes` is held to numpy: sound passes agree with it, and planted faults do not."""

import dataclasses

import numpy as np
import onnx_ir as ir
import pytest

import irconv
from irconv import passes
from irconv.checking.boxes import Decoding, distance_exponent
from irconv.errors import MismatchError
from irconv.graph.heads import Head, heads, set_heads
from irconv.graph.read import is_op
from tests.frontends.darknet import cases
from tests.support.graphs import parse


def quick_and_slow(every, *quick):
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in every]


def convert(folder, name, **options):
    cfg, dialect = cases.stage(folder, name), cases.dialect(name)
    return irconv.convert(
        cfg, output=folder / "m.onnx", dialect=dialect, decode_boxes=True, **options
    )


def decoding_check(report):
    [check] = [check for check in report.checks if check.name == "box decoding against numpy"]
    return check


@pytest.mark.parametrize("name", [*cases.DETECTORS, *cases.SUPPRESSIONS])
@pytest.mark.filterwarnings("ignore")
def test_numpy_finds_what_darknet_found(tmp_path, name):
    recorded = cases.recorded(name)
    found = heads(irconv.load(cases.stage(tmp_path, name), dialect=cases.dialect(name)))
    decoding = Decoding(found, distance_exponent(found[-1]), **cases.THRESHOLDS)
    tensors = [recorded["outputs"][head.output] for head in found]
    boxes, scores, classes, images = decoding.detect(tensors, recorded["input"].shape[2:])
    got = np.column_stack([images, classes, scores, boxes])
    np.testing.assert_allclose(got, recorded["detections"], atol=1e-4)


@pytest.mark.parametrize(
    "name", quick_and_slow([*cases.DETECTORS, *cases.SUPPRESSIONS], "detection", "nms_diou")
)
def test_every_kind_of_head_agrees(tmp_path, name):
    check = decoding_check(convert(tmp_path, name))
    assert check.made
    assert "detections in synthetic heads" in check.detail


def test_made_up_heads_fill_every_head_class_and_image():
    found = [Head(name, 3, [(4, 6), (9, 5)], image="x") for name in "ab"]
    decoding, pixels = Decoding(found, None), (32, 48)
    like = [np.zeros((2, 16, 4, 6), np.float32), np.zeros((2, 16, 8, 12), np.float32)]
    tensors = decoding.without_ties(decoding.made_up(like, pixels, 0), pixels)
    for head, tensor in zip(found, tensors, strict=True):

        def counts(head=head, tensor=tensor, **thresholds):
            *_, classes, images = Decoding([head], None, **thresholds).detect([tensor], pixels)
            return np.bincount(3 * images + classes, minlength=6)

        every = counts(iou_threshold=1, score_threshold=0)
        assert np.all(np.diff([0 * every, counts(), counts(iou_threshold=1), every], axis=0) > 0)


@pytest.mark.parametrize(
    "options",
    [
        {"swap_rb": True, "mean": [1, 2, 3], "fuse_bn": True, "layout": "nhwc"},
        {"score_threshold": 0, "iou_threshold": 0, "nms": "iou"},
        {"score_threshold": 1, "iou_threshold": 1},
    ],
)
def test_with_other_options(tmp_path, options):
    assert decoding_check(convert(tmp_path, "yolo", **options)).made


@pytest.mark.parametrize("layout", quick_and_slow([None, "nchw", "nhwc"], "nchw"))
def test_heads_that_an_earlier_conversion_made_channels_last(tmp_path, layout):
    irconv.convert(cases.stage(tmp_path, "yolo"), output=tmp_path / "first.onnx", layout="nhwc")
    options = {"output": tmp_path / "m.onnx", "layout": layout, "decode_boxes": True}
    assert decoding_check(irconv.convert(tmp_path / "first.onnx", **options)).made


def test_ties_in_a_sample_are_no_alarm(tmp_path):
    """All scores are equal or at the threshold, and neighbours overlap by just the limit."""
    model = irconv.load(parse("(float[1, 7, 3, 6] x) => (float[1, 7, 3, 6] y) { y = Identity(x) }"))
    set_heads(model, [Head("y", classes=2, anchors=[(2, 1)], anchor_unit="cell")])
    cells = np.float32([0.5, 0.5, 0, 0, 0.7, 0.9, 0.25 / 0.7]).reshape(1, 7, 1, 1)
    cells = np.tile(cells, (1, 1, 3, 6))
    cells[0, 5, 0] = np.linspace(0.5, 1, 6)
    np.save(tmp_path / "x.npy", cells)
    options = {"sample": tmp_path / "x.npy", "decode_boxes": True, "iou_threshold": 1 / 3}
    check = decoding_check(irconv.convert(model, output=tmp_path / "m.onnx", **options))
    assert "the heads for x.npy" in check.detail
    assert "tie" not in check.detail


def reading(change, only=-1):
    """A pass that misreads one head."""

    def fault(decode, model, options):
        found = heads(model)
        found[only] = dataclasses.replace(found[only], **change(found[only]))
        set_heads(model, found)
        decode(model, **options)

    return fault


def calling(**wrong):
    return lambda decode, model, options: decode(model, **options | wrong)


def rising_scores(decode, model, options):
    decode(model, **options)
    [*_, by_score, _] = (node for node in model.graph if is_op(node, "TopK"))
    by_score.attributes["largest"] = ir.AttrInt64("largest", 0)


FAULTS = {
    "anchors crossed": ("yolo", reading(lambda head: {"anchors": head.anchors[::-1]}, 0)),
    "x and y swapped": ("region", reading(lambda head: {"box": (1, 0, 2, 3)})),
    "origin": ("gaussian", reading(lambda head: {"origin": 0.5})),
    "an uncertainty lost": ("gaussian", reading(lambda head: {"uncertainties": (1, 3, 5)})),
    "growth": ("detection", reading(lambda head: {"growth": "linear"})),
    "exponent": ("nms_diou", reading(lambda head: {"beta_nms": 0.85})),
    "plain IoU": ("nms_greedy", calling(nms="iou")),
    "score threshold": ("yolo", calling(score_threshold=0.26)),
    "IoU threshold": ("yolo", calling(iou_threshold=0.46)),
    "IoU threshold on four boxes": ("pj_detection", calling(iou_threshold=0.5)),
    "order": ("yolo", rising_scores),
}


@pytest.mark.parametrize(
    "kind", quick_and_slow(FAULTS, "x and y swapped", "IoU threshold", "order")
)
def test_a_fault_in_the_pass_is_caught(tmp_path, monkeypatch, kind):
    (name, fault), decode = FAULTS[kind], passes.decode_boxes
    monkeypatch.setattr(passes, "decode_boxes", lambda model, **x: fault(decode, model, x))
    with pytest.raises(MismatchError, match="The box decoding differs from numpy"):
        convert(tmp_path, name)


def test_another_edit_is_still_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "swap_rb", lambda model, images: None)
    with pytest.raises(MismatchError, match="The rewritten IR differs from the IR"):
        convert(tmp_path, "yolo", swap_rb=True)


def test_no_verify_lists_the_check_as_not_made(tmp_path):
    assert not decoding_check(convert(tmp_path, "region", verify=False)).made


@pytest.mark.parametrize("name", quick_and_slow(["region", "yolo", "nms_greedy"], "region"))
def test_fp16_decodes_in_float32(tmp_path, name):
    assert convert(tmp_path, name, precision="fp16").checks[-1].made
    nodes = ir.load(tmp_path / "m.onnx").graph
    halves = {node.op_type for node in nodes if node.outputs[0].dtype == ir.DataType.FLOAT16}
    assert "Conv" in halves
    assert not halves & {"Gather", "Add", "Sigmoid"}


@pytest.mark.slow
def test_fp16_bears_near_ties_in_the_loop(tmp_path):
    np.save(tmp_path / "x.npy", cases.recorded("nms_greedy")["input"])
    assert (
        convert(tmp_path, "nms_greedy", precision="fp16", sample=tmp_path / "x.npy").checks[-1].made
    )
