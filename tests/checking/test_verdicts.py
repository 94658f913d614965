"""Verdicts are right both ways: each fault here is found, and its sound twin passes."""

import numpy as np
import onnx
import pytest

import irconv
from irconv.graph.edit import set_attr
from tests.checking.support import alter_weight, bump, convert, saved, tamper
from tests.support.graphs import parse, random, reference


def differs(a, b=None, **options):
    with pytest.raises(irconv.MismatchError) as caught:
        irconv.verify(a, b, **options)
    return caught.value


def f32(*numbers):
    return np.float32(numbers)


SMALL = {
    "scores beside boxes": (
        "s = Mul(x, w)  p = Sigmoid(s)  q = Sigmoid(x)  b = Mul(q, big)  y = Concat<axis=1>(b, p)",
        np.float32(640),
    ),
    "scaled by column": ("s = Mul(x, w)  p = Sigmoid(s)  y = Mul(p, big)", f32(4000, 4000, 1, 1)),
    "logits beside a mask": ("s = Mul(x, w)  y = Add(s, big)", f32(-1e9, -1e9, 0, 0)),
}


@pytest.mark.parametrize("case", SMALL)
def test_small_values_count_beside_large_ones(case):
    body, big = SMALL[case]
    text = f"(float[8,4] x) => (float[8,N] y) {{ [scale] {body} }}"
    a, near, far = (parse(text, big=big, w=f32(1, 1, 1, w)) for w in (1, 1 + 2e-7, 1.05))
    irconv.verify(a, near)
    assert differs(a, far).layer == "scale"


def test_a_sum_that_is_near_zero_is_no_small_value():
    rng, text = np.random.default_rng(0), "(float[1,64] x) => (float[1,3] y) { %s }"
    for _ in range(8):
        w = rng.normal(size=(64, 3)).astype(np.float32) * f32(1, 1, 0.01)
        split = "a = MatMul(x, u)  b = MatMul(x, v)  y = Add(a, b)"
        irconv.verify(parse(text % "y = MatMul(x, w)", w=w), parse(text % split, u=4 * w, v=-3 * w))


def test_each_output_has_the_tolerance_of_its_own_type():
    text = """(float[8] x) => (float[8] y, float16[8] z) {
        y = Mul(x, u)  t = Mul(x, v)  z = Cast<to=10>(t) }"""
    w = random(8)
    [found] = irconv.verify(parse(text, u=w, v=w), parse(text, u=w, v=w * 1.005)).comparisons
    assert [output.tolerance for output in found.outputs] == [1e-4, 1e-2]
    differs(parse(text, u=w, v=w), parse(text, u=w * 1.005, v=w))


def test_bfloat16_inputs_and_outputs_are_checked(tmp_path, monkeypatch):
    text = """(bfloat16[4] x) => (bfloat16[4] y) {
        f = Cast<to=1>(x)  m = Mul(f, w)  y = Cast<to=16>(m) }"""
    for target in "onnx", "torch":
        assert all(x.made for x in convert(parse(text, w=(4,)), tmp_path / target, target).checks)
    tamper(monkeypatch, alter_weight("w", lambda w: np.negative(w, out=w)))
    with pytest.raises(irconv.MismatchError):
        convert(parse(text, w=(4,)), tmp_path)


@pytest.mark.parametrize("fill", [0, 1, np.nan])
def test_a_sample_that_hides_the_weights_is_joined_by_another(tmp_path, fill):
    text = "(float[1,4] x) => (float[1,3] y) { [fc] y = MatMul(x, w) }"
    w, sample = random(4, 3), saved(tmp_path, "in", x=np.full((1, 4), fill))
    irconv.verify(parse(text, w=w), parse(text, w=w), sample=sample)
    assert differs(parse(text, w=w), parse(text, w=w[::-1].copy()), sample=sample).layer == "fc"


def test_a_recording_on_zeros_proves_nothing(tmp_path):
    model = parse("(float[1,4] x) => (float[1,3] y) { y = MatMul(x, w) }", w=(4, 3))
    given = {"sample": saved(tmp_path, "x", x=np.zeros((1, 4)))}
    with pytest.raises(irconv.InputError, match="only zeros"):
        irconv.verify(model, expect=saved(tmp_path, "y", y=np.zeros((1, 3))), **given)


@pytest.mark.parametrize("broken", ["u", "v"])
def test_a_model_of_nan_is_no_pass(tmp_path, broken):
    weights = {"u": random(4, 4), "v": random(4, 3)}
    weights[broken][:] = np.nan
    model = parse(
        "(float[N,4] x) => (float[N,3] y) { h = MatMul(x, u)  y = MatMul(h, v) }", **weights
    )
    with pytest.raises(irconv.InputError, match=r"y is NaN(.|\n)*--no-verify"):
        convert(model, tmp_path)
    with pytest.raises(irconv.InputError, match="y is NaN"):
        irconv.verify(model, model)
    assert not list(tmp_path.iterdir())


def test_two_empty_results_are_no_pass(tmp_path):
    text = "(int64[4] x) => (int64[1,K] y) { c = Less(x, x)  y = NonZero(c) }"
    with pytest.raises(irconv.InputError, match="no values were left"):
        convert(parse(text), tmp_path)


def test_the_layers_after_a_random_operator_are_compared():
    text = """(float[2,4] x) => (float[2,4] y) {
        m = MatMul(x, a)  e = RandomNormalLike(m)  z = Add(m, e)  [decode] y = MatMul(z, b) }"""
    a, b = random(4, 4, seed=1), random(4, 4, seed=2)
    twin = onnx.compose.add_prefix(parse(text, a=a, b=b), "other_")
    assert "same random" in irconv.verify(parse(text, a=a, b=b), twin).comparisons[0].remarks[0]
    assert differs(parse(text, a=a, b=b), parse(text, a=a, b=b * 1.01)).layer == "decode"


def test_the_layers_after_a_random_operator_are_compared_through_a_scan():
    text = """(float[5,4] x) => (float[5,4] y) {
        e = RandomNormalLike(x)  z = Add(x, e)
        last, sums = Scan(start, z) <num_scan_inputs = 1, body = b (float[4] s, float[4] v) =>
            (float[4] t, float[4] u) { t = Add(s, v)  u = Tanh(t) }>
        [decode] y = MatMul(sums, w) }"""
    w = random(4, 4)
    first, second = (parse(text, start=(4,), w=w * gain) for gain in (1, 1.01))
    assert differs(first, second).layer == "decode"


def chaotic(head):
    body = " ".join(f"p{i} = MatMul(h{i}, w)  h{i + 1} = Tanh(p{i})" for i in range(50))
    text = f"(float[2,32] h0) => (float[2,8] y) {{ {body}  [head] y = MatMul(h50, v) }}"
    return parse(text, w=random(32, 32, seed=1) * 2.6, v=head)


def test_amplified_rounding_excuses_no_layer(tmp_path, monkeypatch):
    head = random(32, 8)
    tamper(monkeypatch, alter_weight("w", lambda w: np.multiply(w, 1 + 2e-7, out=w)))
    assert "one by one" in convert(chaotic(head), tmp_path / "sound").checks[-1].detail
    tamper(monkeypatch, alter_weight("v", lambda v: np.multiply(v, 1.01, out=v)))
    with pytest.raises(irconv.MismatchError) as caught:
        convert(chaotic(head), tmp_path)
    assert caught.value.layer == "head"


def test_rounding_counts_past_a_sequence_and_a_comparison_that_it_never_changes(tmp_path):
    text = """(float[2,64] x) => (float[2,64] y) {
        h = Add(x, large)  s = SequenceConstruct(h)  e = SequenceAt(s, first)  d = Sub(e, large)
        n = ReduceMax(h)  c = Equal(n, zero)  y = Where(c, zero, d) }"""
    stored = {"large": np.float32(1e4), "zero": np.float32(0), "first": np.int64(0)}
    model, x = parse(text, **stored), random(2, 64)
    given = {"sample": saved(tmp_path, "x", x=x)}
    [found] = irconv.verify(model, expect=saved(tmp_path, "y", y=x), **given).comparisons
    assert "rounding alone" in found.remarks[0]
    with pytest.raises(irconv.MismatchError):
        irconv.verify(model, expect=saved(tmp_path, "y", y=x * 1.05), **given)


def test_a_fault_is_found_beside_a_comparison_and_an_output_that_hides_others():
    text = """(float[2,8] x) => (float[2,8] y, int64[2,1] top) {
        h = MatMul(x, a)  top = ArgMax<axis=1>(h)
        c = Greater(h, zero)  r = Where(c, h, zero)  [last] y = MatMul(r, b) }"""
    stored, b = {"a": (8, 8), "zero": np.float32(0)}, random(8, 8, seed=2)
    assert differs(parse(text, b=b, **stored), parse(text, b=b * 1.01, **stored)).layer == "last"


def test_a_recording_that_rounding_swamps_proves_nothing(tmp_path):
    given = {"sample": saved(tmp_path, "x", h0=random(2, 32))}
    with pytest.raises(irconv.InputError, match="rounding alone moves y"):
        irconv.verify(
            chaotic(random(32, 8)), expect=saved(tmp_path, "y", y=np.zeros((2, 8))), **given
        )


@pytest.mark.parametrize("options", [{}, {"tolerance": 1e-3}])
def test_a_saturated_sigmoid_is_no_mismatch(tmp_path, options):
    text = "(float[1,4] x) => (float[1,4] y) { [fc] z = Add(x, b)  y = Sigmoid(z) }"
    model, x = parse(text, b=np.float32(-15)), random(1, 4)
    given = {"sample": saved(tmp_path, "x", x=x), **options}
    exact = 1 / (1 + np.exp(15 - x.astype(float)))
    irconv.verify(model, expect=saved(tmp_path, "y", y=exact), **given)
    convert(model, tmp_path, "torch", **given)
    assert differs(model, parse(text, b=np.float32(-16)), **given).layer == "fc"


def test_a_saturated_lstm_is_no_mismatch(tmp_path):
    bias = np.zeros((1, 24), np.float32)
    bias[0, 3:6] = -14  # the output gate
    text = "(float[5,1,2] x) => (float[5,1,1,3] y) { y = LSTM<hidden_size=3>(x, w, r, b) }"
    model = parse(text, w=(1, 12, 2), r=(1, 12, 3), b=bias)
    assert all(check.made for check in convert(model, tmp_path, "torch").checks)


def test_made_up_lengths_are_never_zero(tmp_path):
    text = """(float[3,8,2] x, int32[8] n, float[1,8,3] h) => (float[1,8,3] y) {
        steps, y = GRU<hidden_size=3>(x, w, r, , n, h) }"""
    model = parse(text, w=(1, 9, 2), r=(1, 9, 3))
    assert all(check.made for check in convert(model, tmp_path, "torch").checks)


def quantised(offset, depth):
    layers = "".join(
        f"m{i} = MatMul(x{i}, w)  h{i} = Sub(m{i}, {'half' if i == 0 else 'none'})"
        f"  q{i} = QuantizeLinear(h{i}, s, z)  x{i + 1} = DequantizeLinear(q{i}, s, z)\n"
        for i in range(depth)
    )
    stored = {"w": random(256, 256) / 9, "s": np.float32(0.02), "z": np.uint8(128)}
    text = f"(float[1,256] x0) => (float[1,256] x{depth}) {{ {layers} }}"
    return parse(text, half=np.float32(offset), none=np.float32(0), **stored)


@pytest.mark.parametrize("depth", [1, 2])
def test_a_quantiser_that_floors_is_no_near_tie(tmp_path, depth):
    sound, floors, x = quantised(0, depth), quantised(0.01, depth), random(1, 256)
    differs(sound, floors)
    recorded = saved(tmp_path, "y", y=reference(floors, [x])[0])
    differs(sound, sample=saved(tmp_path, "x", x=x), expect=recorded)


def test_a_few_quantised_outputs_may_be_one_level_off(tmp_path):
    model, x = quantised(0, 1), random(1, 256)
    [y], sample = reference(model, [x]), saved(tmp_path, "x", x=x)
    level = np.float32(0.02) * np.select([np.arange(256) % 24 == n for n in (0, 1)], [1, -1])
    irconv.verify(model, sample=sample, expect=saved(tmp_path, "one", y=y + level))
    differs(model, sample=sample, expect=saved(tmp_path, "two", y=y + 2 * level))
    differs(model, sample=sample, expect=saved(tmp_path, "biased", y=y + np.abs(level)))


HIDING = {
    "an index as a float": "i = ArgMax<axis=1>(z)  y = Cast<to=1>(i)",
    "a lookup": "i = ArgMax<axis=1>(z)  y = GatherElements<axis=1>(x, i)",
    "a threshold": "c = Greater(z, x)  n = Neg(x)  y = Where(c, x, n)",
    "scores beside boxes": "l = Sub(z, far)  p = Sigmoid(l)  y = Concat<axis=1>(x, x, x, p)",
}


@pytest.mark.parametrize("case", HIDING)
def test_a_varied_output_can_hide_a_layer_too(case):
    text = f"(float[6,4] x) => (float[6,N] y) {{ [fc] z = MatMul(x, w)  {HIDING[case]} }}"
    a, b = (parse(text, w=random(4, 4) * gain, far=np.float32(25)) for gain in f32(1, 1.002))
    irconv.verify(a, a)
    assert differs(a, b).layer == "fc"


def test_random_values_must_have_the_same_spread(tmp_path):
    text = """(float[8,8] x) => (float[8,8] y) {
        [draw] e = RandomNormalLike<scale=%s>(x)  y = Add(x, e) }"""
    a, x = parse(text % "0.1"), random(8, 8)
    assert differs(a, parse(text % "9.0")).layer == "draw"
    sample, noise = saved(tmp_path, "x", x=x), np.random.default_rng(0).normal(0, 0.1, x.shape)
    irconv.verify(a, sample=sample, expect=saved(tmp_path, "near", y=x + noise))
    differs(a, sample=sample, expect=saved(tmp_path, "far", y=x + noise + 9))


def test_a_mask_makes_no_near_tie(tmp_path):
    text = "(float[1,4] x) => (int64[1,1] y) { z = Add(x, mask)  y = ArgMax<axis=1>(z) }"
    model, sample = parse(text, mask=f32(0, 0, 0, -1e9)), saved(tmp_path, "x", x=[[1, 2, 3, 4]])
    irconv.verify(model, sample=sample, expect=saved(tmp_path, "best", y=[[2]]))
    differs(model, sample=sample, expect=saved(tmp_path, "worst", y=[[0]]))


def test_a_grey_sample_does_not_hide_swapped_colours(tmp_path):
    text, w = "(float[1,3,4,4] x) => (float[1,2,4,4] y) { y = Conv(x, w) }", random(2, 3, 1, 1)
    grey = saved(tmp_path, "x", x=random(1, 1, 4, 4).repeat(3, 1))
    differs(parse(text, w=w), parse(text, w=w[:, ::-1].copy()), sample=grey)


def test_either_side_may_have_the_saturated_sigmoid():
    text = "(float[2,4] x) => (float[2,4] y) { z = Add(x, b)  %s }"
    stored = {"b": np.float32(-15), "one": np.float32(1)}
    spelled = parse(text % "n = Neg(z)  e = Exp(n)  d = Add(e, one)  y = Div(one, d)", **stored)
    irconv.verify(spelled, parse(text % "y = Sigmoid(z)", **stored))


def test_an_output_that_is_given_twice_is_compared_twice():
    a = parse("(float[4] x) => (float[4] y, float[4] y) { y = Relu(x) }")
    differs(a, parse("(float[4] x) => (float[4] y, float[4] z) { y = Relu(x)  z = Tanh(x) }"))


def test_a_misspelt_output_in_a_recording_is_refused(tmp_path):
    model, x = parse("(float[4] x) => (float[4] y) { t = Neg(x)  y = Abs(t) }"), random(4)
    expect = saved(tmp_path, "y", t=-x, yy=x)
    with pytest.raises(irconv.InputError, match=r"holds yy, .* lacks its output y"):
        irconv.verify(model, sample=saved(tmp_path, "x", x=x), expect=expect)


def test_int8_that_loses_the_scores_beside_boxes_fails(tmp_path):
    text = "(float[N,8] x) => (float[N,4] y) { y = MatMul(x, w) }"
    model, data = parse(text, w=random(8, 4) * f32(640, 640, 640, 1)), random(40, 8)
    with pytest.raises(irconv.MismatchError):
        convert(model, tmp_path, precision="int8", calibrate=saved(tmp_path, "x", x=data))


@pytest.mark.parametrize(
    ("change", "layer", "kind"),
    [
        (bump("w", 0.5), "conv", "weight"),
        (lambda model: set_attr(model.graph[1], "epsilon", 1e-3), "norm", "epsilon"),
    ],
)
def test_a_conversion_names_a_tested_cause(tmp_path, monkeypatch, change, layer, kind):
    text = """(float[1,2,4,4] x) => (float[1,3,2,2] y) {
        [conv] c = Conv(x, w)  [norm] y = BatchNormalization(c, g, b, m, v) }"""
    model = parse(text, w=(3, 2, 3, 3), g=(3,), b=(3,), m=(3,), v=f32(0.1, 0.2, 0.1))
    tamper(monkeypatch, change)
    with pytest.raises(irconv.MismatchError, match=f"Likely cause: .*{kind}") as caught:
        convert(model, tmp_path)
    assert caught.value.layer == layer


def test_inputs_and_outputs_without_common_names_are_paired_by_shape():
    a = parse("(float[2] p, float[3] q) => (float[2] r, float[3] s) { r = Sin(p)  s = Cos(q) }")
    b = parse("(float[3] t, float[2] u) => (float[3] v, float[2] w) { w = Sin(u)  v = Cos(t) }")
    [found] = irconv.verify(a, b).comparisons
    assert [(x.name, x.other_name, x.error) for x in found.outputs] == [
        ("r", "w", 0),
        ("s", "v", 0),
    ]
