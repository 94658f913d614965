"""--precision and --calibrate."""

import dataclasses

import numpy as np
import onnx
import pytest

import irconv
from irconv.cli.terminal import print_summary
from irconv.commands.convert import precision as reducing
from tests.backends.deployment.support import DIGITS, convnet, saved
from tests.support.artifacts import run
from tests.support.graphs import assert_close, parse, random, reference

TARGETS = ["onnx", "tflite"]


@pytest.fixture
def calibration(tmp_path):
    return saved(tmp_path / "calibration.npz", image=random(32, 3, 8, 8))


def weight_types(path):
    tensors = onnx.load(path).graph.initializer
    return {onnx.numpy_helper.to_array(t).dtype.name for t in tensors if len(t.dims) > 1}


@pytest.mark.parametrize("target", TARGETS)
def test_digits_lose_at_most_one_point_in_int8(target, tmp_path, capsys):
    source, held_out = DIGITS / "deploy.prototxt", np.load(DIGITS / "held_out.npz")

    def accuracy(path, report):
        [probabilities] = run(path, report, [held_out["data"]])
        return np.mean(probabilities.argmax(1) == held_out["labels"])

    full, small = tmp_path / "full.onnx", tmp_path / "small"
    before = accuracy(full, irconv.convert(source, output=full, verify=False))
    report = irconv.convert(
        source, target, output=small, precision="int8", calibrate=DIGITS / "calibration.npz"
    )
    assert before > 0.98
    assert accuracy(small, report) >= before - 0.01
    assert report.size == small.stat().st_size < 0.6 * report.float_size
    exact, lossy = report.checks[-2:]
    assert exact.name.startswith("float32") and exact.tolerance == 1e-4
    assert lossy.name.startswith("int8") and 0 < lossy.error < lossy.tolerance
    print_summary(report, small)
    assert " kB in int8, from " in capsys.readouterr().out


@pytest.mark.parametrize("target", TARGETS)
def test_fp16_halves_the_size_and_keeps_the_ports(target, tmp_path):
    model = parse(
        "(float[N,96] x) => (float[N,96] y) { p = MatMul(x, w)  y = Tanh(p) }", w=(96, 96)
    )
    report = irconv.convert(model, target, output=tmp_path / "out", precision="fp16")
    assert report.size < 0.55 * report.float_size
    assert 1e-5 < report.checks[-1].error < report.checks[-1].tolerance == 1e-2
    x = [random(5, 96)]
    assert_close(run(tmp_path / "out", report, x), reference(model, x), 1e-2)


@pytest.mark.parametrize("options", [{}, {"opset": 12}, {"layout": "nhwc"}, {"mean": 0.5}])
@pytest.mark.parametrize(("precision", "dtype"), [("fp16", "float16"), ("int8", "uint8")])
def test_onnx_stays_standard(precision, dtype, options, calibration, tmp_path):
    path = tmp_path / "out.onnx"
    report = irconv.convert(
        convnet(), output=path, precision=precision, calibrate=calibration, **options
    )
    onnx.checker.check_model(path, full_check=True)
    assert dtype in weight_types(path)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    assert report.checks[-1].error < {"fp16": 3e-3, "int8": 0.1}[precision]


def test_fp16_leaves_what_would_overflow(tmp_path):
    model = parse(
        """(float[2,8] x) => (float[2,8] y) {
            [first] a = MatMul(x, w)  [grow] b = MatMul(a, large)  [shrink] c = MatMul(b, tiny)
            y = MatMul(c, w)
        }""",
        w=(8, 8),
        large=random(8, 8) * 6e4,
        tiny=random(8, 8) * 1e-6,
    )
    report = irconv.convert(model, output=tmp_path / "out.onnx", precision="fp16")
    assert any("grow, shrink" in warning for warning in report.warnings)
    assert weight_types(tmp_path / "out.onnx") == {"float16", "float32"}


def test_fp16_has_room_for_bytes_unless_data_show_the_range(calibration, tmp_path):
    model = parse(
        "(float[N,3,8,8] image) => (float[N,4,8,8] y) { y = Conv(image, w) }",
        w=random(4, 3, 1, 1, low=100, high=200),
    )
    path, x = tmp_path / "out.onnx", [np.full((1, 3, 8, 8), 255, np.float32)]
    report = irconv.convert(model, output=path, precision="fp16")
    assert_close(run(path, report, x), reference(model, x))
    irconv.convert(model, output=path, precision="fp16", calibrate=calibration, force=True)
    assert weight_types(path) == {"float16"}


def test_fp16_keeps_sizes_exact_and_branches_whole(tmp_path):
    model = parse(
        """(float[N,2] x, bool flag) => (float[N,2] y, float[2] size) {
            p = MatMul(x, w)  s = Shape(p)  f = Cast<to=1>(s)  size = Mul(f, three)
            y = If<then_branch = a () => (float[N,2] t) { t = MatMul(p, w) },
                   else_branch = b () => (float[N,2] e) { e = Neg(p) }>(flag)
        }""",
        w=(2, 2),
        three=np.float32(3),
    )
    report = irconv.convert(model, output=tmp_path / "out.onnx", precision="fp16")
    _, size = run(tmp_path / "out.onnx", report, [random(4099, 2), np.array(True)])
    assert size.tolist() == [3 * 4099, 6]


@pytest.mark.parametrize("target", TARGETS)
def test_a_broken_quantisation_fails(target, calibration, tmp_path, monkeypatch):
    """Each range is a tenth of the true one."""
    quantise = reducing.quantise

    def miscalibrated(model, plan):
        ranges = {name: (low / 10, high / 10) for name, (low, high) in plan.ranges.items()}
        quantise(model, dataclasses.replace(plan, ranges=ranges))

    monkeypatch.setattr(reducing, "quantise", miscalibrated)
    with pytest.raises(irconv.MismatchError, match="int8 artifact differs"):
        irconv.convert(
            convnet(), target, output=tmp_path / "out", precision="int8", calibrate=calibration
        )
    assert not (tmp_path / "out").exists()


def test_a_sample_shows_calibration_in_the_wrong_range(calibration, tmp_path):
    sample = saved(tmp_path / "real.npz", image=random(1, 3, 8, 8) * 255)
    options = {"output": tmp_path / "out.onnx", "precision": "int8", "calibrate": calibration}
    with pytest.raises(irconv.MismatchError, match=r"Checked on real\.npz"):
        irconv.convert(convnet(), sample=sample, **options)


@pytest.mark.parametrize(
    ("spoil", "symptom"),
    [
        (lambda x: x * 255, "Softmax that gives prob saturates"),
        (lambda x: x / 255, "prob is nearly the same"),
        (lambda x: x[:1].repeat(20, 0), "prob is nearly the same"),
        (lambda x: x[:1] * 0, "every input is constant"),
    ],
)
def test_calibration_data_that_would_hide_the_loss(spoil, symptom, tmp_path):
    data = saved(tmp_path / "data.npz", data=spoil(np.load(DIGITS / "calibration.npz")["data"]))
    with pytest.raises(irconv.InputError, match=symptom):
        irconv.convert(
            DIGITS / "deploy.prototxt", output=tmp_path / "o.onnx", precision="int8", calibrate=data
        )


@pytest.mark.parametrize("activation", ["Sigmoid", "Tanh", "LogSoftmax"])
def test_saturation_is_seen_through_moves(activation, tmp_path):
    model = parse(
        f"""(float[N,8] x) => (float[M] y) {{
        p = MatMul(x, w)  a = {activation}(p)  y = Reshape(a, s) }}""",
        w=(8, 4),
        s=np.int64([-1]),
    )
    options = {"output": tmp_path / "out.onnx", "precision": "int8"}
    with pytest.raises(irconv.InputError, match=f"{activation} that gives a saturates"):
        irconv.convert(model, calibrate=saved(tmp_path / "a.npz", x=random(20, 8) * 255), **options)
    report = irconv.convert(model, calibrate=saved(tmp_path / "b.npz", x=random(20, 8)), **options)
    assert report.checks[-1].error < 0.05


def test_the_tolerance_is_that_of_the_reduced_artifact(calibration, tmp_path):
    options = {"output": tmp_path / "out.onnx", "precision": "int8", "calibrate": calibration}
    with pytest.raises(irconv.MismatchError, match=r"0\.001 is allowed"):
        irconv.convert(convnet(), tolerance=1e-3, **options)
    checks = irconv.convert(convnet(), tolerance=0.5, **options).checks
    assert [check.tolerance for check in checks[-2:]] == [1e-4, 0.5]


def test_a_choice_is_measured_by_its_scores(tmp_path):
    model = parse(
        """(int64[2] token, float gain) => (int64[2] label) {
            e = Gather(table, token)  p = MatMul(e, w)  logits = Mul(p, gain)
            label = ArgMax<axis=1, keepdims=0>(logits)
        }""",
        table=(25, 8),
        w=(8, 5),
    )
    data = saved(tmp_path / "data.npz", token=np.arange(25), gain=2.0, labels=np.zeros(25))
    report = irconv.convert(model, output=tmp_path / "out.onnx", precision="int8", calibrate=data)
    assert "3 samples" in report.checks[-1].detail
    assert "measured at logits" in report.checks[-1].detail


def test_no_verify_says_that_nothing_was_measured(calibration, tmp_path):
    report = irconv.convert(
        convnet(), output=tmp_path / "o.onnx", precision="int8", calibrate=calibration, verify=False
    )
    assert report.checks[-1].name.startswith("int8") and not report.checks[-1].made
    with pytest.raises(irconv.UnsupportedError, match="quantised already"):
        irconv.convert(tmp_path / "o.onnx", output=tmp_path / "again.onnx", precision="fp16")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "needs typical inputs"),
        ({"precision": "int4"}, "fp16 or int8"),
        ({"calibrate": "data.npz"}, "no effect without --precision"),
        ({"precision": "fp16", "to": "torch"}, "for onnx, optimum and tflite"),
        ({"precision": "int8", "calibrate": "missing.npz"}, "does not exist"),
        ({"engine": "onnx2tf"}, "onnx has none"),
        ({"engine": "onnx2tf", "to": "tflite", "precision": "fp16"}, "only float32"),
        ({"precision": "fp16", "io_type": "int8"}, "needs --precision int8"),
        ({"keep_float": "conv*"}, "no effect without --precision"),
    ],
)
def test_options_that_do_not_fit(options, message, tmp_path):
    with pytest.raises(irconv.InputError, match=message):
        irconv.convert(convnet(), output=tmp_path / "out.onnx", **options)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image": random(4, 8, 8, 3)}, "source's layout"),
        ({"image": np.full((4, 3, 8, 8), np.nan)}, "NaN"),
        ({"image": random(0, 3, 8, 8)}, "no samples"),
        ({"x": random(4, 3, 8, 8), "y": random(4)}, "no array for the input image"),
    ],
)
def test_calibration_data_that_do_not_fit(arrays, message, tmp_path):
    data = saved(tmp_path / "data.npz", **arrays)
    with pytest.raises(irconv.InputError, match=message):
        irconv.convert(convnet(), output=tmp_path / "out.onnx", precision="int8", calibrate=data)


@pytest.mark.parametrize("target", TARGETS)
def test_a_pool_that_is_padded_with_minus_infinity(target, calibration, tmp_path):
    model = parse(
        """(float[N,3,8,8] image) => (float[N,4,?,?] y) {
            c = Conv(image, w)
            p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(c)
            y = Conv(p, v)
        }""",
        w=(8, 3, 3, 3),
        v=(4, 8, 1, 1),
    )
    path = tmp_path / "out"
    report = irconv.convert(model, target, output=path, precision="int8", calibrate=calibration)
    assert report.checks[-1].error < 0.05
