import numpy as np
import pytest

from irconv import passes
from tests.support.graphs import after, op_types, parse, random

NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "zero": 0, "eps": 1e-5}
NUMBERS |= {"root2": 2**0.5, "cubic": 0.044715, "root2_pi": (2 / np.pi) ** 0.5}
WEIGHTS = {name: np.float32(number) for name, number in NUMBERS.items()} | {
    "last": np.int64([-1]),
    "second": np.int64([1]),
    "groups": np.int64([0, 2, -1]),
    "ones": np.ones(2, np.float32),
    "zeros": np.zeros(2, np.float32),
    "gamma": (4,),
    "beta": (4,),
    "gamma3": (4, 1, 1),
    "beta3": (1, 4, 1, 1),
    "matrix": (4, 4),
    "kernel": (4, 4, 1, 1),
}


def standardised(axes):
    return f"""m = ReduceMean(x, {axes})  c = Sub(x, m)  s = Pow(c, two)  v = ReduceMean(s, {axes})
        e = Add(v, eps)  d = Sqrt(e)  n = Div(c, d)"""


def recovered(body, *more, outputs="y"):
    model = parse(f"(float[N,4,4,4] x) => ({outputs}) {{ {body} }}", **WEIGHTS)
    return op_types(after(model, *more))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Div(x, root2)  e = Erf(a)  p = Add(e, one)  m = Mul(x, p)  y = Mul(m, half)", "Gelu"),
        ("a = Div(x, root2)  e = Erf(a)  p = Add(one, e)  m = Mul(half, x)  y = Mul(p, m)", "Gelu"),
        (
            """c = Pow(x, three)  k = Mul(cubic, c)  s = Add(x, k)  a = Mul(s, root2_pi)
            t = Tanh(a)  p = Add(t, one)  h = Mul(x, half)  y = Mul(h, p)""",
            "Gelu",
        ),
        ("s = Softplus(x)  t = Tanh(s)  y = Mul(x, t)", "Mish"),
        ("a = Add(x, three)  c = Clip(a, zero, six)  m = Mul(x, c)  y = Div(m, six)", "HardSwish"),
        (standardised("last") + " g = Mul(n, gamma)  y = Add(g, beta)", "LayerNormalization"),
        (
            """r = Reshape(x, groups)  n = InstanceNormalization(r, ones, zeros)  s = Shape(x)
            b = Reshape(n, s)  g = Mul(b, gamma3)  y = Add(g, beta3)""",
            "GroupNormalization",
        ),
        ("c = Conv(x, kernel)  y = Add(c, beta3)", "Conv"),
    ],
)
def test_a_layer_is_recovered(body, expected):
    assert recovered(body) == [expected]


@pytest.mark.parametrize(
    ("body", "outputs", "absent"),
    [
        (
            "a = Div(x, two)  e = Erf(a)  p = Add(e, one)  m = Mul(x, p)  y = Mul(m, half)",
            "y",
            "Gelu",
        ),
        (standardised("second") + " y = Relu(n)", "y", "LayerNormalization"),
        (standardised("last") + " y = Relu(n)", "y, d", "LayerNormalization"),
    ],
    ids=["another constant", "other axes", "an inner value is read"],
)
def test_a_lookalike_is_left(body, outputs, absent):
    assert absent not in recovered(body, outputs=outputs)


def test_a_vector_along_the_width_is_no_bias():
    assert recovered("c = Conv(x, kernel)  y = Add(c, beta)") == ["Conv", "Add"]


def test_linear_and_silu():
    body = "m = MatMul(x, matrix)  h = Add(beta, m)  s = Sigmoid(h)  y = Mul(s, h)"
    assert recovered(body, passes.recover_linear) == ["LinearWithBias", "SiLU"]


def test_a_shared_matrix_stays_one_weight():
    model = parse("(float[2,4] x) => (y) { h = MatMul(x, w)  y = MatMul(h, w) }", w=(4, 4))
    first, second = after(model, passes.recover_linear).graph
    assert first.inputs[1] is second.inputs[1]


def test_a_zero_state_is_dropped():
    text = """(float[5,N,3] x) => (y) {
        n = Shape<start=1, end=2>(x)  s = Concat<axis=0>(one, n, two)  h = ConstantOfShape(s)
        y = RNN<hidden_size=2>(x, w, r, "", "", h)
    }"""
    model = parse(text, one=np.int64([1]), two=np.int64([2]), w=(1, 2, 3), r=random(1, 2, 2))
    assert op_types(after(model)) == ["RNN"]
