"""Each case computes what onnxruntime does, in the form that a Keras user would write."""

import subprocess
import sys

import numpy as np
import pytest

import irconv
from tests.backends.keras.cases import CASES
from tests.support.artifacts import assert_converts
from tests.support.graphs import parse


@pytest.mark.parametrize("name", CASES)
def test_case(name, tmp_path):
    case = CASES[name]
    tolerance = 1e-2 if "float16" in name else 1e-12 if "float64" in name else 1e-4
    report = assert_converts(case.model, "keras", tmp_path, case.inputs(), tolerance)
    file = tmp_path / "keras" / "model.py"
    assert report.needs_source == case.is_subclass
    assert [phrase for phrase in case.phrases if phrase not in file.read_text()] == []
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=B,E,F,I,UP,W", file]
    lint = subprocess.run([*ruff, "--no-cache"], capture_output=True, text=True, check=False)
    assert lint.returncode == 0, lint.stdout


def test_all_that_is_refused_comes_in_one_message(tmp_path):
    model = parse(
        """(float[4] x, int64 axis) => (float[4] y, float[4] z) {
        [first] y = CumSum(x, axis)  [second] z = Bernoulli(x) }"""
    )
    with pytest.raises(irconv.UnsupportedError, match=r"(?s)first: CumSum.*second: Bernoulli"):
        irconv.convert(model, "keras", output=tmp_path / "out", verify=False)
    assert not (tmp_path / "out").exists()


def test_zeros_of_either_sign_tie(tmp_path):
    model = parse("(float[2,3] x) => (y, z) { y = ArgMax<axis=1>(x)  z = ArgMin<axis=1>(x) }")
    assert_converts(model, "keras", tmp_path, [np.float32([[-0.0, 0, -1], [0, -0.0, 1]])])


def test_random_numbers_are_drawn_anew(tmp_path):
    model = parse("""(float[N,500] x) => (y, z) {
        y = RandomNormalLike<mean=3.0, scale=2.0>(x)
        z = RandomUniform<shape=[900], low=-3.0>() }""")
    report = irconv.convert(model, "keras", output=tmp_path / "out", verify=False)
    network = irconv.registry.backends()[report.target].open(tmp_path / "out")
    (y, z), (again, _) = (network([np.zeros((4, 500), np.float32)]) for _ in range(2))
    assert y.shape == (4, 500) and (y != again).any()
    np.testing.assert_allclose([y.mean(), y.std(), z.min(), z.max()], [3, 2, -3, 1], atol=0.3)
