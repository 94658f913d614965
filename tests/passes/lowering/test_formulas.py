"""The exact formulas against NumPy, in a default onnxruntime session."""

import math

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
import torch

import irconv
from irconv.graph import formulas
from irconv.graph.build import Builder, new_model
from tests.support.artifacts import generated
from tests.support.edge_values import FLOATS, INTEGERS, NOT_FINITE, pairs

UNARY = {
    formulas.log1p: np.log1p,
    formulas.expm1: np.expm1,
    formulas.erfc: np.vectorize(math.erfc),
    formulas.softplus: lambda x: np.logaddexp(x, 0),
    formulas.log_sigmoid: lambda x: -np.logaddexp(-x, 0),
    formulas.trunc: np.trunc,
}
DIVISIONS = {
    formulas.floor_divide: np.floor_divide,
    formulas.remainder: np.remainder,
    formulas.truncated_remainder: np.fmod,
}
BINARY = DIVISIONS | {
    formulas.atan2: np.arctan2,
    formulas.logaddexp: np.logaddexp,
    formulas.truncated_divide: lambda x, y: np.trunc(x / y),
}
TYPES = [np.float16, np.float32, np.float64]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def name_of(item):
    return item.__name__


def run(formula, *arrays):
    b = Builder(new_model("formula", "a test"))
    feeds = {f"x{index}": array for index, array in enumerate(arrays)}
    inputs = [b.input(name, x.shape, ir.DataType.from_numpy(x.dtype)) for name, x in feeds.items()]
    b.output(formula(b, *inputs), "y")
    session = onnxruntime.InferenceSession(ir.to_proto(b.model).SerializeToString())
    return session.run(None, feeds)[0]


def assert_within_ulps(actual, expected, ulps):
    limits = np.finfo(expected.dtype)
    rtol = limits.eps * (1 if expected.dtype == np.float16 else ulps)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=limits.tiny, strict=True)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("formula", UNARY, ids=name_of)
def test_functions_of_one_operand(formula, dtype):
    sweep = np.geomspace(1e-9, 30, 4000)
    x = np.concatenate([FLOATS, NOT_FINITE, sweep, -sweep]).astype(dtype)
    expected = UNARY[formula](x.astype(np.float64)).astype(dtype)
    tail = 500 if dtype == np.float64 else 50  # the rounding of x * x, in exp(-x * x)
    assert_within_ulps(run(formula, x), expected, tail if formula is formulas.erfc else 10)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("formula", BINARY, ids=name_of)
def test_functions_of_two_operands(formula, dtype):
    x, y = pairs(np.concatenate([FLOATS, NOT_FINITE, [0.1, -0.1]]).astype(dtype))
    assert_within_ulps(run(formula, x, y), BINARY[formula](x, y), 10)


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.int8, np.uint8])
@pytest.mark.parametrize("formula", DIVISIONS, ids=name_of)
def test_integer_divisions_are_exact(formula, dtype):
    limits = np.iinfo(dtype)
    x, y = pairs(np.append(INTEGERS, [limits.max, limits.min + 1]).astype(dtype))
    x, y = x[y != 0], y[y != 0]
    np.testing.assert_array_equal(run(formula, x, y), DIVISIONS[formula](x, y), strict=True)


@pytest.mark.parametrize("formula", [formulas.log1p, formulas.expm1, formulas.trunc], ids=name_of)
def test_zero_keeps_its_sign(formula):
    assert np.signbit(run(formula, np.float32([0.0, -0.0]))).tolist() == [False, True]


def test_gradients_are_those_of_pytorchs_own_functions(tmp_path):
    own = {formulas.log1p: torch.log1p, formulas.expm1: torch.expm1, formulas.erfc: torch.erfc}
    own |= {formulas.log_sigmoid: torch.nn.functional.logsigmoid}
    own |= {formulas.atan2: torch.atan2, formulas.logaddexp: torch.logaddexp}
    arrays = pairs(np.float32([0, 1e-30, 0.125, -0.125, 0.5, -0.9, 6, 60]))
    kept = np.hypot(*arrays) > 1e-20  # atan2 has no gradient at the origin
    x, y = (torch.tensor(array[kept], requires_grad=True) for array in arrays)
    b = Builder(new_model("formulas", "a test"))
    inputs = [b.input(name, x.shape) for name in "xy"]
    for formula in own:
        b.output(formula(b, *inputs[: 1 + (formula in BINARY)]), formula.__name__)
    irconv.convert(b.model, "torch", output=tmp_path / "out", verify=False)
    for formula, result in zip(own, generated(tmp_path / "out").load()(x, y), strict=True):
        operands = [x, y][: 1 + (formula in BINARY)]
        actual = torch.autograd.grad(result.sum(), operands, retain_graph=True)
        expected = torch.autograd.grad(own[formula](*operands).sum(), operands)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-6)
