"""Behind a step function, a near tie is no mismatch, and a fault still is."""

import numpy as np
import pytest

import irconv
from irconv.checking.decisions import is_fair_choice
from irconv.graph.edit import set_attr
from tests.checking.support import alter_weight, bump, convert, saved, tamper
from tests.support.graphs import parse, random, reference

# The first two columns of z tie, and lie on a step of each function below.
X = np.float32([[2.5, 2.5, 0.25, 1.25], [2.5, 2.5, 1.75, 0.75]])
BOXES = np.float32([[[0, 0, 1, 1], [0, 0, 1, 1.1], [2, 2, 3, 3], [4, 4, 5, 5]]])
STEPS = {
    "argmax": ("i = ArgMax<axis=1>(z)  y = Gather(t, i)", {"t": (4,)}),
    "top k": ("v, i = TopK(z, k)  y = Gather(t, i)", {"k": np.array([1]), "t": (4,)}),
    "round": ("r = Round(z)  y = Exp(r)", {}),
    "cast": ("s = Sub(t, z)  i = Cast<to=6>(s)  y = Cast<to=1>(i)", {"t": np.float32(4.5)}),
    "comparison": ("c = Greater(z, t)  y = Cast<to=1>(c)", {"t": np.float32(2.5)}),
    "quantiser": ("q = QuantizeLinear(z, s)  y = DequantizeLinear(q, s)", {"s": np.float32(1)}),
    "pool indices": (
        "u = Unsqueeze(z, a)  p, i = MaxPool<kernel_shape=[4]>(u)  f = Flatten(i)"
        "  y = Cast<to=1>(f)",
        {"a": np.array([1])},
    ),
    "suppression": (
        "u = Unsqueeze(z, a)  i = NonMaxSuppression(boxes, u, k, o)  y = Cast<to=1>(i)",
        {"a": np.array([0]), "boxes": BOXES, "k": np.array([3]), "o": np.float32([0.5])},
    ),
    "in a branch": (
        """m = ReduceMax<keepdims=0>(x)  c = Greater(m, t)  y = If(c) <
        then_branch = a () => (float[2,4] r) { r = Round(z) },
        else_branch = b () => (float[2,4] n) { n = Neg(z) }>""",
        {"t": np.float32(0)},
    ),
}


def stepping(case):
    body, stored = STEPS[case]
    text = f"(float[2,4] x) => (float[A,B] y) {{ [scale] z = Mul(x, w)  {body} }}"
    return parse(text, w=np.ones(4, np.float32), **stored)


@pytest.mark.parametrize("case", STEPS)
def test_a_near_tie_is_no_mismatch(tmp_path, monkeypatch, case):
    tamper(monkeypatch, bump("w", 1e-6, index=1))
    report = convert(stepping(case), tmp_path, sample=saved(tmp_path, "in", x=X))
    assert report.checks[-1].made
    assert "near ties" in report.checks[-1].detail


@pytest.mark.parametrize("case", STEPS)
def test_a_fault_before_the_step_is_one(tmp_path, monkeypatch, case):
    tamper(monkeypatch, bump("w", 1e-2, index=1))
    with pytest.raises(irconv.MismatchError) as caught:
        convert(stepping(case), tmp_path, sample=saved(tmp_path, "in", x=X))
    assert caught.value.layer == "scale"


def test_a_fault_after_a_near_tie_is_named(tmp_path, monkeypatch):
    tamper(monkeypatch, lambda model: (bump("w", 1e-6, 1)(model), bump("t", 0.1, 1)(model)))
    with pytest.raises(irconv.MismatchError, match="The tensor y"):
        convert(stepping("argmax"), tmp_path, sample=saved(tmp_path, "in", x=X))


@pytest.mark.parametrize(
    ("case", "change"),
    [
        ("argmax", lambda model: set_attr(model.graph[1], "select_last_index", 1)),
        ("top k", lambda model: set_attr(model.graph[1], "largest", 0)),
        ("comparison", lambda model: setattr(model.graph[1], "op_type", "GreaterOrEqual")),
        ("round", lambda model: setattr(model.graph[1], "op_type", "Floor")),
        ("quantiser", bump("s", 0.4)),
        ("suppression", bump("o", 0.45)),
    ],
)
def test_a_fault_in_the_step_is_one(tmp_path, monkeypatch, case, change):
    tamper(monkeypatch, change)
    with pytest.raises(irconv.MismatchError):
        convert(stepping(case), tmp_path, sample=saved(tmp_path, "in", x=X))


@pytest.mark.parametrize("case", ["argmax", "round", "suppression"])
def test_near_ties_in_recorded_outputs(tmp_path, case):
    model, sample = stepping(case), saved(tmp_path, "in", x=X)
    [near] = reference(model, [X * np.float32([1, 1 + 1e-6, 1, 1])])
    report = convert(model, tmp_path, sample=sample, expect=saved(tmp_path, "near", y=near))
    assert "near ties" in report.checks[1].detail
    [far] = reference(model, [X * np.float32([1, 1, 9, 1])])
    with pytest.raises(irconv.MismatchError):
        convert(model, tmp_path / "far", sample=sample, expect=saved(tmp_path, "far", y=far))


def test_flips_that_cascade_through_a_quantised_network(tmp_path, monkeypatch):
    layers = "".join(
        f"c{i} = Conv<pads=[1,1,1,1]>(x{i}, w{i})  q{i} = QuantizeLinear(c{i}, s, zero)"
        f"  x{i + 1} = DequantizeLinear(q{i}, s, zero)\n"
        for i in range(4)
    )
    stored = {f"w{i}": random(8, 8, 3, 3, seed=i) / 4 for i in range(4)}
    text = f"(float[1,8,32,32] x0) => (float[1,8,32,32] x4) {{ {layers} }}"
    model = parse(text, s=np.float32(0.02), zero=np.int8(0), **stored)
    tamper(monkeypatch, alter_weight("w0", lambda w: np.multiply(w, 1 + 2e-5, out=w)))
    assert "near ties" in convert(model, tmp_path / "sound").checks[-1].detail
    tamper(monkeypatch, bump("w2", 0.01))
    with pytest.raises(irconv.MismatchError, match="The tensor c2"):
        convert(model, tmp_path)


def test_equal_elements_may_be_picked_in_any_order():
    node = next(n for n in irconv.load(stepping("top k")).graph if n.op_type == "TopK")
    mine = np.array([[0, 1], [0, 1]])
    verdicts = [
        is_fair_choice(node, mine, np.array([picks] * 2), [X])
        for picks in ([1, 0], [0, 0], [0, 2], [0, 4])
    ]
    assert verdicts == [True, False, False, False]


def test_layers_before_and_after_random_numbers_are_checked(tmp_path, monkeypatch):
    model = parse(
        """(float[2,4] x) => (float[2,4] y) {
        [encode] m = Mul(x, a)  e = RandomNormalLike(m)  z = Add(m, e)  [decode] y = Mul(z, b) }""",
        a=(4,),
        b=(4,),
    )
    assert all(check.made for check in convert(model, tmp_path / "sound").checks)
    for weight, layer in ("b", "decode"), ("a", "encode"):
        tamper(monkeypatch, bump(weight, 0.1))
        with pytest.raises(irconv.MismatchError) as caught:
            convert(model, tmp_path)
        assert caught.value.layer == layer


def test_an_integer_kernel_may_break_all_ties_one_way(tmp_path):
    """On an even image, every element of a sum lies midway between two levels."""
    text = """(uint8[1,4,8,8] x) => (float[1,4,1,1] y) {
        a = DequantizeLinear(x, one, zero)  h = Add(a, a)
        q = QuantizeLinear(h, four, middle)  d = DequantizeLinear(q, four, middle)
        m = GlobalAveragePool(d)  r = QuantizeLinear(m, four, middle)
        e = DequantizeLinear(r, four, middle)  y = Softmax<axis=1>(e) }"""
    one, zero = np.float32(0.1), np.uint8(0)
    model = parse(text, one=one, four=4 * one, zero=zero, middle=np.uint8(99))
    image = np.broadcast_to(np.uint8([1, 3, 4, 5]).reshape(1, 4, 1, 1), (1, 4, 8, 8))
    np.save(tmp_path / "even.npy", image)
    report = irconv.convert(model, output=tmp_path / "out.onnx", sample=tmp_path / "even.npy")
    assert "one level off" in report.checks[-1].detail
