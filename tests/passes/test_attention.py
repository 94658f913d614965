import numpy as np
import pytest

from irconv.passes.recover import recover_attention
from tests.support.artifacts import assert_converts
from tests.support.graphs import after, feeds, op_types, parse

PORTS = "float[N,2,L,4] q, float[N,2,4,S] k, float[N,2,S,3] v, bool[N,1,L,S] seen, float[L,S] given"
WEIGHTS = {"root": 0.5**0.5, "two": 2, "third": 1 / 3, "zero": 0, "low": -np.inf, "least": -1e9}
PRODUCT = "p = MatMul(q, k)"
PLAIN = "w = Softmax(s)  y = MatMul(w, v)"
GUARDED = "w = Softmax(s)  n = IsNaN(w)  g = Where(n, zero, w)  y = MatMul(g, v)"

ZEROED = """i = Cast<to=6>(seen)  last = Constant<value_ints=[-1]>()  most = ReduceMax(i, last)
    any = Cast<to=9>(most)  safe = Where(any, m, zero)  s = Add(p, safe)  w = Softmax(s)
    z = MatMul(w, v)  y = Where(any, z, zero)"""


def graph(body, outputs="y"):
    weights = {name: np.float32(number) for name, number in WEIGHTS.items()}
    return parse(f"({PORTS}) => ({outputs}) {{ {body} }}", **weights)


def sample(model):
    inputs = feeds(model, N=2, L=5, S=6)
    inputs[3][0, 0, 0] = False  # a query that sees no key
    return inputs


@pytest.mark.parametrize(
    ("body", "layer", "has_scale"),
    [
        (f"s = MatMul(q, k)  {PLAIN}", "DotAttention", True),
        (f"{PRODUCT}  s = Div(p, two)  {PLAIN}", "DotAttention", False),
        (f"{PRODUCT}  s = Mul(third, p)  {PLAIN}", "DotAttention", True),
        (
            f"""a = Mul(q, root)  b = Mul(k, root)  p = MatMul(a, b)  m = Where(seen, zero, low)
            s = Add(p, m)  {GUARDED}""",
            "DotAttentionWithMask",
            False,
        ),
        (
            f"{PRODUCT}  d = Div(p, two)  m = Where(seen, zero, least)  s = Add(m, d)  {PLAIN}",
            "DotAttentionWithBias",
            False,
        ),
        (f"{PRODUCT}  s = Add(p, given)  {GUARDED}", "DotAttentionWithBias", True),
        (f"{PRODUCT}  m = Where(seen, zero, low)  {ZEROED}", "DotAttentionWithMask", True),
    ],
)
def test_attention_is_one_call(body, layer, has_scale, tmp_path):
    model = graph(body)
    assert op_types(after(model, recover_attention, inputs=sample(model)))[-1] == layer
    assert_converts(model, "torch", tmp_path, sample(model))
    code = (tmp_path / "torch" / "model.py").read_text()
    assert "F.scaled_dot_product_attention(" in code and ("scale=" in code) == has_scale


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        (f"s = MatMul(q, k)  {PLAIN}", "y, w"),
        (f"{PRODUCT}  w = Softmax<axis=2>(p)  y = MatMul(w, v)", "y"),
        (f"{PRODUCT}  m = Where(seen, zero, low)  s = Add(p, m)  {PLAIN}", "y"),
        (f"{PRODUCT}  s = Add(p, given)  {PLAIN}", "y"),
        (f"{PRODUCT}  s = Mul(p, given)  {PLAIN}", "y"),
        (f"{PRODUCT}  m = Identity(given)  {ZEROED}", "y"),
    ],
    ids=["read weights", "other axis", "NaN", "any mask", "no scale", "other mask"],
)
def test_a_lookalike_is_left(body, outputs):
    model = graph(body, outputs)
    assert "Softmax" in op_types(after(model, recover_attention, inputs=sample(model)))
