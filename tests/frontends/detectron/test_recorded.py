"""The rebuilt detectors give what the real Detectron gave, and the checks would see if not."""

import numpy as np
import onnx_ir as ir
import pytest

import irconv
from irconv import passes
from irconv.graph.read import array
from tests.frontends.detectron import files, models
from tests.support.artifacts import run
from tests.support.graphs import assert_close


def computed(path, target, feeds=None, **options):
    out, feeds = path.with_name(target), feeds or models.inputs()
    report = irconv.convert(path, target, output=out, verify=False, **options)
    return run(out, report, [feeds[port.name] for port in report.inputs])


@pytest.mark.parametrize(
    ("name", "target"),
    [*((name, "onnx") for name in models.CHANGES), ("resnext-voting", "torch")],
)
def test_against_detectron(name, target, tmp_path):
    want, names = files.recorded(name), ["rpn_cls_logits_fpn3", "rois", "cls_prob", "pred_boxes"]
    *got, found = computed(files.write(tmp_path, name), target, outputs=[*names, "detections"])
    assert_close(got, [want[name] for name in names])
    assert len(found) > 5
    assert_close(list(found.T), list(want["detections"].T))  # scores are small beside boxes


def test_the_second_stage_takes_any_regions(tmp_path):
    want = files.recorded("resnet")
    inputs = {**models.inputs(), "rois": want["rois"][::-7].copy()}
    got = computed(files.write(tmp_path), "onnx", inputs, inputs=["rois"], outputs=["cls_prob"])
    assert_close(got, [want["cls_prob"][::-7]])


@pytest.mark.parametrize("change", [{"TEST.SCORE_THRESH": 1}, {"TEST.RPN_MIN_SIZE": 1000}])
def test_finding_nothing(change, tmp_path):
    [detections] = computed(files.write(tmp_path, "resnext-voting", change), "onnx")
    assert detections.shape == (0, 6)


def test_the_checks_see_a_small_fault(tmp_path, monkeypatch):
    recover, layer = passes.recover_layers, "fpn_res5_0_sum"

    def recover_layers(model):
        recover(model)
        bias = model.graph.initializers[f"{layer}_b"]
        bias.const_value = ir.tensor(array(bias) * np.float32(1.01))

    monkeypatch.setattr(passes, "TIDYING", [passes.fold_constants, recover_layers])
    with pytest.raises(irconv.MismatchError) as caught:
        irconv.convert(
            files.write(tmp_path), output=tmp_path / "o.onnx", input_shape="data=1,3,64,64"
        )
    assert caught.value.layer == layer


@pytest.mark.slow
def test_a_verified_conversion_with_edits(tmp_path):
    out, edits = tmp_path / "out.onnx", {"swap_rb": True, "input_shape": "data=1,3,96,128"}
    report = irconv.convert(files.write(tmp_path), output=out, **edits)
    assert all(check.error < 1e-4 and "earlier" in check.detail for check in report.checks[1:])
    data, im_info = models.inputs().values()
    got = run(out, report, [data[:, ::-1].copy(), im_info])
    assert_close(got, [files.recorded("resnet")["detections"]])
