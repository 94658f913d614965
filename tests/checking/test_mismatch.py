"""A fault is caught, and its layer is named."""

import sys

import numpy as np
import pytest

import irconv
from irconv import cli, passes, registry
from irconv.graph.edit import set_attr
from tests.checking.support import alter_weight, bump, convert, tamper
from tests.support.artifacts import TARGETS
from tests.support.graphs import parse, random


def classifier(gain=1.0, end="y = Softmax(logits)", result="float[N,5] y", bias=0.0):
    return parse(
        f"""(float[N,3,8,8] x) => ({result}) {{
        [conv1] a = Conv(x, w1)  b = Relu(a)  [conv2] c = Conv(b, w2)  d = Relu(c)
        [conv3] e = Conv(d, w3)  f = Flatten(e)  [fc] logits = Gemm<transB=1>(f, w4, b4)
        {end} }}""",
        w1=(4, 3, 3, 3), w2=random(4, 4, 3, 3) / 4, w3=random(6, 4, 3, 3) / 4,
        w4=random(5, 24) * np.float32(gain), b4=np.float32([bias, 0, 0, 0, 0]),
    )  # fmt: skip


def caught(model, folder, target="onnx", **options):
    with pytest.raises(irconv.MismatchError) as error:
        convert(model, folder, target, **options)
    assert not (folder / "out").exists()
    return error.value


@pytest.mark.parametrize("target", TARGETS)
def test_one_wrong_weight_ends_with_exit_1(tmp_path, monkeypatch, capfd, target):
    (source := tmp_path / "net.onnx").write_bytes(classifier().SerializeToString())
    tamper(monkeypatch, bump("w2", 0.05), target)
    words = ["irconv", "convert", str(source), "--to", target, "-o", str(tmp_path / "out")]
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(SystemExit) as stop:
        cli.main()
    assert stop.value.code == 1
    assert "first at the layer conv2" in capfd.readouterr().err
    assert list(tmp_path.iterdir()) == [source]


HIDING = {
    "one-hot": {"bias": 1e4},
    "peaked": {"bias": 30, "gain": 0.001},
    "uniform": {"gain": 1e-7},
    "sigmoid": {"gain": 1e6, "end": "y = Sigmoid(logits)"},
    "index": {"bias": 100, "end": "y = ArgMax<axis=1>(logits)", "result": "int64[N,1] y"},
    "zero": {"end": "y = Sub(logits, logits)"},
    "empty": {"end": "n = IsNaN(logits)  y = NonZero(n)", "result": "int64[2,K] y"},
}


@pytest.mark.parametrize("case", HIDING)
def test_an_output_that_hides_faults_is_not_all_that_is_compared(tmp_path, monkeypatch, case):
    model = classifier(**HIDING[case])
    assert all(check.made for check in convert(model, tmp_path / "sound").checks)
    tamper(monkeypatch, bump("w2", 0.5))
    assert caught(model, tmp_path).layer == "conv2"


def test_a_fault_in_an_unlikely_class(tmp_path, monkeypatch):
    model = parse(
        "(float[N,4] x) => (float[N,3] y) { [fc] z = Gemm<transB=1>(x, w, b)  y = Softmax(z) }",
        w=random(3, 4) / 4,
        b=np.float32([0, 0, -25]),
    )
    tamper(monkeypatch, bump("w", 0.1, index=-1))
    assert caught(model, tmp_path).layer == "fc"


def test_rounding_that_a_model_amplifies_is_no_fault(tmp_path, monkeypatch):
    model = parse(
        """(float[64] x) => (float[64] y, float[64] z) {
        [up] z = Add(x, big)  s = Mul(z, w)  y = Sub(s, twice) }""",
        big=np.float32(1e5),
        w=np.float32(2),
        twice=np.float32(2e5),
    )
    tamper(monkeypatch, bump("w", 2e-7))
    assert "rounding alone moves y" in convert(model, tmp_path / "sound").checks[-1].detail
    caught(model, tmp_path, tolerance=1e-4)
    tamper(monkeypatch, bump("w", 1e-4))
    caught(model, tmp_path)


def test_a_faulty_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "TIDYING", [bump("w3", 0.1)])
    error = caught(classifier(), tmp_path)
    assert error.layer == "conv3"
    assert "rewritten IR differs from the IR" in str(error)


def test_a_faulty_frontend(tmp_path, monkeypatch):
    frontend = type(registry.frontends()["onnx"])
    read = frontend.read

    def misread(self, options):
        bump("w2", 0.1)((imported := read(self, options)).model)
        return imported

    monkeypatch.setattr(frontend, "read", misread)
    (source := tmp_path / "net.onnx").write_bytes(classifier().SerializeToString())
    assert caught(source, tmp_path).layer == "conv2"


def test_nan_is_a_mismatch_at_any_tolerance(tmp_path, monkeypatch):
    tamper(monkeypatch, bump("w4", np.nan))
    assert "NaN" in str(caught(classifier(), tmp_path, tolerance=np.inf))


def test_the_tolerance_can_be_set(tmp_path, monkeypatch):
    model = classifier(end="y = Relu(logits)")
    tamper(monkeypatch, alter_weight("w4", lambda w: np.multiply(w, 1.001, out=w)))
    assert caught(model, tmp_path).layer == "fc"
    check = convert(model, tmp_path, tolerance=0.01).checks[-1]
    assert (check.error, check.tolerance) == (pytest.approx(1e-3, rel=0.01), 0.01)


def test_a_fault_that_shows_only_past_batch_size_1(tmp_path, monkeypatch):
    model = parse("(float[N,1] x) => (float[N,1] y) { [norm] y = LogSoftmax<axis=1>(x) }")
    tamper(monkeypatch, lambda model: set_attr(model.graph[0], "axis", 0))
    assert caught(model, tmp_path).layer == "norm"


def test_a_fault_that_shows_only_for_pixel_values(tmp_path, monkeypatch):
    text = "(float[1,3,4,4] x) => (float[1,3,4,4] y) { [limit] y = Min(x, top) }"
    tamper(monkeypatch, bump("top", 20))
    assert caught(parse(text, top=np.float32(200)), tmp_path).layer == "limit"


def test_an_artifact_that_does_not_load_is_a_bug(tmp_path, monkeypatch):
    tamper(monkeypatch, lambda model: setattr(model.graph[0], "op_type", "Nonsense"))
    with pytest.raises(RuntimeError, match="The source runs, but"):
        convert(classifier(), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_rewritten_graph_that_does_not_run_is_no_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "TIDYING", [lambda m: set_attr(m.graph[0], "group", 3)])
    with pytest.raises(RuntimeError, match="The source runs, but"):
        convert(classifier(), tmp_path)
