"""Which inputs are checked with, and what the report says of the checks."""

import numpy as np
import pytest

import irconv
from irconv import registry
from irconv.checking.measures import difference
from irconv.checking.samples.search import find_samples
from irconv.checking.subject import Subject
from tests.checking.support import convert, saved
from tests.support.graphs import parse, random, reference

DENSE = "(float[N,4] x) => (float[N,3] y) { [fc] z = MatMul(x, w)  [act] y = Tanh(z) }"

DEMANDING = {
    "strides of 32": (
        """(float[N,1,H,W] x) => (float[N,1,H,W] y) {
        p = MaxPool<kernel_shape=[32,32], strides=[32,32]>(x)
        u = Resize(p, , s)  y = Add(u, x) }""",
        {"s": np.float32([1, 1, 32, 32])},
    ),
    "tokens and a mask": (
        """(int64[?,?] ids, int64[?,?] mask) => (float[?,?] y) {
        e = Gather(t, ids)  m = Cast<to=1>(mask)  y = Mul(e, m) }""",
        {"t": (3,)},
    ),
    "lengths": (
        """(float[T,N,2] x, int32[N] lengths) => (float[T,1,N,3] y) {
        y = RNN<hidden_size=3>(x, w, r, , lengths) }""",
        {"w": (1, 3, 2), "r": (1, 3, 3)},
    ),
    "divisors": ("(int32[N] a, int32[N] b) => (int32[N] y) { y = Div(a, b) }", {}),
    "logarithms": ("(float[N,3] x) => (float[N,3] y) { y = Log(x) }", {}),
    "free channels": (
        "(float[?,?,?,?] x) => (float[?,?,?,?] y) { y = Conv(x, w) }",
        {"w": (2, 5, 3, 3)},
    ),
}


@pytest.mark.parametrize("case", DEMANDING)
def test_two_sizes_are_found_on_which_the_source_runs(case):
    text, stored = DEMANDING[case]
    model = parse(text, **stored)
    first, second, *_ = find_samples(Subject("IR", irconv.load(model)))
    assert first.inputs[0].shape != second.inputs[0].shape
    for sample in first, second:
        assert np.isfinite(reference(model, sample.inputs)[0]).all()


def test_samples_are_seeded():
    model = irconv.load(parse(DENSE, w=(4, 3)))
    first, second = (find_samples(Subject("IR", model))[0] for _ in range(2))
    assert np.array_equal(first.inputs[0], second.inputs[0])


def test_without_inputs_that_run_it_asks_for_a_sample(tmp_path):
    model = parse("(float[11,13] x, int64[1] s) => (float[A] y) { y = Reshape(x, s) }")
    with pytest.raises(irconv.InputError, match="--sample"):
        convert(model, tmp_path)
    sample = saved(tmp_path, "in", s=[143], x=random(11, 13))
    assert all(check.made for check in convert(model, tmp_path, sample=sample).checks)


def test_a_dynamic_axis_that_takes_one_size_is_reported(tmp_path):
    model = parse("(float[N,4] x) => (float[4] y) { y = Reshape(x, s) }", s=np.array([4]))
    assert "ran only at [1, 4]" in convert(model, tmp_path).warnings[0]


def test_no_verify_lists_every_check_as_not_made(tmp_path):
    checks = convert(parse(DENSE, w=(4, 3)), tmp_path, verify=False).checks
    assert [(check.made, check.detail) for check in checks] == [
        (False, "--no-verify was given")
    ] * 3


def test_what_onnxruntime_cannot_run_is_written_only_unchecked_or_against_a_recording(tmp_path):
    text = "(double[1,1,3] x) => (double[1,1,4] y) { y = ConvTranspose(x, w) }"
    model = parse(text, w=np.ones((1, 1, 2)))
    with pytest.raises(irconv.UnsupportedError, match=r"cannot be checked(.|\n)*--no-verify"):
        convert(model, tmp_path)
    assert not any(check.made for check in convert(model, tmp_path / "a", verify=False).checks)

    sample = saved(tmp_path, "in", x=[[[1.0, 2, 3]]])
    right, wrong = (saved(tmp_path, f"y{n}", y=[[[1.0, 3, 5, n]]]) for n in (3, 4))
    checks = convert(model, tmp_path / "b", "torch", sample=sample, expect=right).checks
    assert [(check.name, check.error) for check in checks if check.made] == [
        ("artifact against tensors in y3.npz", 0)
    ]
    with pytest.raises(irconv.MismatchError):
        convert(model, tmp_path, "torch", sample=sample, expect=wrong)


def test_a_source_without_its_framework_says_how_to_check_it(tmp_path, monkeypatch):
    frontend = type(registry.frontends()["onnx"])
    read = frontend.read
    monkeypatch.setattr(frontend, "read", lambda *a: registry.Imported(read(*a).model))
    source, *others = convert(parse(DENSE, w=(4, 3)), tmp_path).checks
    assert not source.made
    assert "--expect" in source.detail
    assert all(check.made for check in others)


@pytest.mark.parametrize(
    ("body", "tolerance"),
    [
        ("h = Cast<to=10>(x)  m = Mul(h, w)  y = Cast<to=1>(m)", 1e-2),
        ("f = Cast<to=1>(w)  y = Mul(x, f)", 1e-4),
    ],
)
def test_only_computing_in_float16_widens_the_tolerance(tmp_path, body, tolerance):
    model = parse(f"(float[4] x) => (float[4] y) {{ {body} }}", w=random(4).astype(np.float16))
    assert {check.tolerance for check in convert(model, tmp_path).checks} == {tolerance}


def test_expected_tensors_name_the_first_layer_that_differs(tmp_path):
    w, x = random(4, 3), random(2, 4)
    model, sample = parse(DENSE, w=w), saved(tmp_path, "in", x=x.astype(float))
    expect = saved(tmp_path, "right", y=np.tanh(x @ w, dtype=float), fc=x @ w)
    checks = convert(model, tmp_path / "right", sample=sample, expect=expect).checks
    assert checks[1].name == "IR against tensors in right.npz"
    assert "2 samples of different sizes" in checks[-1].detail
    for z, layer in (x @ w, "act"), (x @ w + 0.01, "fc"):
        expect = saved(tmp_path, "wrong", y=np.tanh(x @ w + 0.01), z=z)
        with pytest.raises(irconv.MismatchError) as caught:
            convert(model, tmp_path, sample=sample, expect=expect)
        assert caught.value.layer == layer


@pytest.mark.parametrize(
    ("sample", "expect", "message"),
    [
        ({"a": random(2, 4), "b": random(2, 4)}, None, "no array for the input x"),
        ({"x": random(2, 5)}, None, r"the shape \[2, 5\], and it needs \[N, 4\]"),
        ({"x": np.full((2, 4), "a")}, None, "are no float32"),
        ({"x": np.array([{}])}, None, "more than plain arrays"),
        ({"x": random(2, 4)}, {"a": [1], "b": [2]}, "no tensor of such a name"),
    ],
)
def test_files_that_do_not_fit(tmp_path, sample, expect, message):
    files = {"sample": saved(tmp_path, "in", **sample)}
    files["expect"] = expect and saved(tmp_path, "want", **expect)
    with pytest.raises(irconv.InputError, match=message):
        convert(parse(DENSE, w=(4, 3)), tmp_path, **files)


@pytest.mark.parametrize(
    ("got", "want", "error"),
    [
        ([1.0, 4.5], [1.0, 5.0], 0.1),
        ([np.nan, np.inf, 3.0], [np.nan, np.inf, 2.0], 0.5),
        ([np.nan, 1.0], [1.0, np.nan], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([[1.0]], [1.0], np.inf),
        (np.float32([1]), [1.0], np.inf),
        ([2**60 + 1], [2**60], np.inf),
        ([], [], 0),
    ],
)
def test_the_measure_of_error(got, want, error):
    assert difference(np.asarray(got), np.asarray(want)).error == pytest.approx(error)
