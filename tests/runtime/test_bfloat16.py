"""Graphs in bfloat16, for which onnxruntime has hardly any kernels."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import irconv
from irconv.runtime.sessions import open_session
from tests.support.graphs import assert_close, parse, random, reference

BFLOAT16 = ml_dtypes.bfloat16
NETWORK = """(float[n, 2, 6, 6] x) => (float[n, 3] y) {
    narrow = Cast<to=16>(x)  c = Conv(narrow, w)  r = Relu(c)  p = GlobalAveragePool(r)
    f = Flatten(p)  shape = Shape(f)  half = ConstantOfShape<value=bfloat16[1] {16128}>(shape)
    s = Add(f, half)  y = Cast<to=1>(s)
}"""


def test_each_operator_rounds_its_result():
    text = "(bfloat16[64] x) => (bfloat16[64] y) { p = Mul(x, w)  y = Add(p, x) }"
    x, w = (random(64, seed=seed).astype(BFLOAT16) for seed in (1, 2))
    [y] = open_session(irconv.load(parse(text, w=w)))([x])
    assert y.dtype == BFLOAT16
    np.testing.assert_array_equal(y, x * w + x)


@pytest.mark.parametrize("opset", [17, 22])
def test_the_artifact_is_valid_runs_and_keeps_its_weights_small(tmp_path, opset):
    w, x = random(3, 2, 3, 3).astype(BFLOAT16), random(2, 2, 6, 6)
    onnx.save(parse(NETWORK, opset, w=w), source := tmp_path / "source.onnx")
    report = irconv.convert(source, output=tmp_path / "out.onnx")
    assert all(check.made for check in report.checks)
    onnx.checker.check_model(written := onnx.load(tmp_path / "out.onnx"), full_check=True)
    assert {t.name: t.data_type for t in written.graph.initializer}["w"] == 16
    in_float32 = NETWORK.replace("to=16", "to=1").replace("bfloat16[1] {16128}", "float[1] {0.5}")
    want = reference(parse(in_float32, w=w.astype(np.float32)), [x])
    assert_close(reference(written, [x]), want, tolerance=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["onnx", "torch", "keras"])
def test_ports_in_bfloat16(tmp_path, target):
    text = "(bfloat16[n, 2, 6, 6] x) => (bfloat16[n, 3, 4, 4] y) { c = Conv(x, w)  y = Tanh(c) }"
    model = parse(text, 22, w=random(3, 2, 3, 3).astype(BFLOAT16))
    report = irconv.convert(model, to=target, output=tmp_path / "out")
    assert all(check.made for check in report.checks)
