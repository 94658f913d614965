"""The flag's wiring; the decoding itself is tested with Darknet."""

import pytest

import irconv
from tests.support.graphs import parse


@pytest.mark.parametrize("given", [{}, {"score_threshold": 0.0}, {"iou_threshold": 0.3}])
def test_only_the_thresholds_that_are_given_are_passed(tmp_path, monkeypatch, given):
    calls = []
    monkeypatch.setattr(irconv.passes, "decode_boxes", lambda model, **kw: calls.append(kw))
    model = parse("(float[4] x) => (float[4] y) { y = Exp(x) }")
    irconv.convert(model, output=tmp_path / "out.onnx", decode_boxes=True, **given)
    assert calls == [given, given]  # for the edited graph, and for the one it is held to
