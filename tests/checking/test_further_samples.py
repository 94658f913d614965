"""Samples that come from the graph reach what noise does not."""

import numpy as np
import pytest

import irconv
from irconv.checking.samples import search
from irconv.checking.samples.search import find_samples
from irconv.checking.subject import Subject
from tests.checking.support import convert
from tests.support.graphs import parse, random

F = np.float32


def branch(result, condition, then, otherwise="Identity(x)"):
    return (
        f"{result} = If({condition}) <then_branch = t () => ({result}t) {{ {result}t = {then} }},"
        f" else_branch = e () => ({result}e) {{ {result}e = {otherwise} }}>"
    )


def samples_of(text, **stored):
    return find_samples(Subject("IR", irconv.load(parse(text, **stored))))


def altered(array, index):
    (array := array.copy())[index] += 1
    return array


LENGTH = "s = Shape<start=1, end=2>(x)  n = Squeeze(s)"
ATTENTION = """q = MatMul(x, w)  k = Transpose<perm=[0,2,1]>(x)  s = MatMul(q, k)  {}
    p = Softmax(t)  y = MatMul(p, x)"""
SCALED = "h = Sub(one, m)  a = Mul(h, low)  t = Add(s, a)"
TABLE, POSITIONS = random(5000), random(300)

# Each: the graph, its constants, and those of a twin that differs where noise does not reach.
FAULTS = {
    "a threshold that includes its value": (
        "(float[2,9] x) => (y) { h = Mul(x, two)  c = Greater(h, k)  y = Where(c, two, x) }",
        {"two": F(2), "k": F(100)},
        {"k": F(101)},
    ),
    "a clamp": ("(float[2,9] x) => (y) { y = Min(x, k) }", {"k": F(500)}, {"k": F(600)}),
    "zeros": (
        "(float[2,9] x) => (y) { c = Cast<to=9>(x)  h = Exp(x)  y = Where(c, h, k) }",
        {"k": F(1)},
        {"k": F(2)},
    ),
    "a masked step": (
        """(float[2,9,8] x) => (y) { c = Equal(x, k)  f = Cast<to=1>(c)  m = ReduceMin(f, last)
        h = Mul(m, w)  y = Add(h, x) }""",
        {"k": F(-7), "last": [2], "w": F(1)},
        {"w": F(2)},
    ),
    "a constant within a loop": (
        """(int64[9] x) => (y) { y = Loop(once, , x) <body = b (int64 i, bool c, int64[9] s) =>
        (bool d, int64[9] t) { d = Identity(c)  e = Equal(s, k)  t = Where(e, v, s) }> }""",
        {"once": 1, "k": 777, "v": 1},
        {"v": 2},
    ),
    "a constant of the second model alone": (
        "(float[4] x, int64 mode) => (y) { c = Equal(mode, k)  h = Neg(x)  y = Where(c, h, x) }",
        {"k": 2**40},
        {"k": 321},
    ),
    "one flag and not the other": (
        f"""(float[4] x, bool a, bool b) => (y) {{ n = Not(b)  c = And(a, n)
        {branch("y", "c", "Mul(x, w)")} }}""",
        {"w": F(2)},
        {"w": F(3)},
    ),
    "long inputs": (
        f"(float[N,T] x) => (y) {{ {LENGTH}  c = Greater(n, k)  {branch('y', 'c', 'Mul(x, w)')} }}",
        {"k": 700, "w": F(2)},
        {"w": F(3)},
    ),
    "where long inputs begin": (
        f"""(float[N,T] x) => (y) {{ {LENGTH}  f = Cast<to=1>(n)  h = Div(f, w)  c = Less(k, h)
        {branch("y", "c", "Neg(x)")} }}""",
        {"k": F(100), "w": F(2)},
        {"k": F(100.5)},
    ),
    "the longer side": (
        f"""(float[N,H,W] x) => (y) {{ s = Shape(x)  n = ReduceMax(s)  c = Greater(n, k)
        {branch("y", "c", "Mul(x, w)")} }}""",
        {"k": 300, "w": F(2)},
        {"w": F(3)},
    ),
    "a class in a map that is called a mask": (
        "(int64[2,9] mask) => (y) { c = Equal(mask, k)  y = Where(c, v, mask) }",
        {"k": 255, "v": 0},
        {"v": 1},
    ),
    "the last row of a table": (
        "(int64[2,9] x) => (y) { y = Gather(t, x) }",
        {"t": TABLE},
        {"t": altered(TABLE, -1)},
    ),
    "the last position, sliced": (
        f"(float[N,T] x) => (y) {{ {LENGTH}  p = Slice(t, start, s)  y = Add(x, p) }}",
        {"t": POSITIONS, "start": [0]},
        {"t": altered(POSITIONS, -1)},
    ),
    "the last position, gathered": (
        f"""(float[N,T] x) => (y) {{ {LENGTH}  r = Range(zero, n, one)  i = Add(r, two)
        p = Gather(t, i)  y = Add(x, p) }}""",
        {"t": POSITIONS, "zero": 0, "one": 1, "two": 2},
        {"t": altered(POSITIONS, -1)},
    ),
    "a sliding window": (
        f"""(float[N,T] x) => (y) {{ {LENGTH}  r = Range(zero, n, one)  i = Unsqueeze(r, last)
        d = Sub(i, r)  c = Less(d, k)  m = Cast<to=1>(c)  y = MatMul(x, m) }}""",
        {"zero": 0, "one": 1, "last": [1], "k": 90},
        {"k": 91},
    ),
    "queries under a mask without a name": (
        f"(float[2,6,8] x, float[2,1,6] m) => (y) {{ {ATTENTION.format(SCALED)} }}",
        {"w": random(8, 8), "one": F(1), "low": F(-1e9)},
        {"w": random(8, 8, seed=1)},
    ),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_that_noise_misses_is_found(case):
    text, stored, changed = FAULTS[case]
    model = parse(text, **stored)
    irconv.verify(model, parse(text, **stored))
    with pytest.raises(irconv.MismatchError):
        irconv.verify(model, parse(text, **stored | changed))


def test_a_plain_cnn_gets_no_further_sample():
    text = "(float[N,3,H,W] x) => (y) { c = Conv(x, w)  r = Relu(c)  y = Softmax<axis=1>(r) }"
    assert [x.is_further for x in samples_of(text, w=(4, 3, 3, 3))] == [False, False]


@pytest.mark.filterwarnings("ignore:The inputs have dynamic axes")
def test_a_setting_may_need_another_size():
    text = f"""(float[1,T] x, int64 rate) => (y) {{ c = Equal(rate, k)
        {branch("y", "c", "MatMul(x, w)")} }}"""
    taken = {int(s.inputs[1]): s.inputs[0].shape for s in samples_of(text, k=16000, w=(512, 2))}
    assert taken[16000] == (1, 512)
    assert {15999, 16001} < taken.keys()


@pytest.mark.parametrize(
    ("port", "use", "hidden", "visible"),
    [
        ("float[2,1,6] m", SCALED, 0, 1),
        ("float[2,1,6] m", "a = Mul(m, low)  t = Add(s, a)", 1, 0),
        ("float[2,1,6] m", "c = Cast<to=9>(m)  t = Where(c, s, low)", 0, 1),
        ("int64[2,1,6] m", "c = Cast<to=9>(m)  n = Not(c)  t = Where(n, low, s)", 0, 1),
        ("bool[2,1,6] m", "t = Where(m, low, s)", 1, 0),
        ("float[2,1,6] mask", "t = Add(s, mask)", -1e4, 0),
    ],
)
def test_masks_are_right_in_the_first_samples(port, use, hidden, visible):
    text = f"(float[2,6,8] x, {port}) => (y) {{ {ATTENTION.format(use)} }}"
    for sample in samples_of(text, w=(8, 8), one=F(1), low=F(-1e9))[:2]:
        assert set(sample.inputs[1].flat) == {hidden, visible}
        assert (sample.inputs[1][..., 0] == visible).all()


def test_padding_ends_the_sequences_and_stands_in_them_but_never_first():
    text = """(int64[2,12] x) => (y) { c = Equal(x, pad)  e = Gather(t, x)  y = Where(c, z, e) }"""
    ids = samples_of(text, pad=1, t=TABLE, z=F(0))[2].inputs[0]
    assert (ids[:, -1] == 1).all() and (ids[:, 1:6] == 1).any(1).all() and (ids[:, 0] != 1).all()
    assert {0, 2, 4999} < set(ids.flat)


def test_the_longest_input_is_made_once_and_only_if_it_costs_little():
    text = f"""(float[N,T] x) => (y) {{ {LENGTH}  p = Slice(t, start, s)  h = Add(x, p)
        u = Unsqueeze(h, last)  v = Transpose<perm=[0,2,1]>(u)
        a = MatMul(u, v)  y = Softmax(a) }}"""
    for rows, longest in (300, [(1, 300)]), (100_000, []):
        shapes = [x.inputs[0].shape for x in samples_of(text, t=(rows,), start=[0], last=[2])]
        assert shapes == [(2, 23), (1, 40), *longest, (2, 1)]


def test_no_sample_divides_by_zero_or_gives_nan():
    text = """(int32[9] a, float[9] x) => (y, z) { c = Greater(a, zero)  d = Div(a, a)
        y = Where(c, d, zero)  g = Less(x, limit)  l = Log(x)  z = Where(g, l, l) }"""
    samples = samples_of(text, zero=np.int32(0), limit=F(0))
    assert all((x > 0).all() for sample in samples for x in sample.inputs)


def test_a_second_model_that_takes_less_is_not_called_alike():
    text, stored, _ = FAULTS["the last position, sliced"]
    with pytest.raises(irconv.InputError, match=r"does not run on .*\[1, 300\]"):
        irconv.verify(parse(text, **stored), parse(text, **stored | {"t": POSITIONS[:100]}))


def test_indices_count_from_the_end_where_both_models_take_that():
    text = "(int64[2,9] x) => (y) {{ {}  y = Gather(t, i) }}"
    model, guard = parse(text.format("i = Identity(x)"), t=TABLE), "i = Abs(x)"
    with pytest.raises(irconv.MismatchError):
        irconv.verify(model, parse(text.format(guard), t=TABLE))
    refusing = "s = Sign(x)  n = Sub(s, one)  p = Mul(n, s)  f = Mul(p, far)  i = Add(x, f)"
    irconv.verify(model, parse(text.format(refusing), t=TABLE, one=1, far=10**6))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["torch", "keras"])
@pytest.mark.parametrize("case", FAULTS)
def test_no_back_end_fails_on_them(tmp_path, case, target):
    text, stored, _ = FAULTS[case]
    assert all(check.made for check in convert(parse(text, **stored), tmp_path, target).checks)


@pytest.mark.slow
def test_a_transplant_is_checked_in_pytorch_though_that_takes_no_negative_ids(tmp_path):
    torch = pytest.importorskip("torch")
    source, target = (torch.nn.Sequential(torch.nn.Embedding(50, 4)) for _ in range(2))
    report = irconv.transplant(
        source, target, output=tmp_path / "out.pt", input_shape="input=batch,length:int64"
    )
    assert all(check.made and "read by irconv" not in check.detail for check in report.checks)


def test_no_sample_is_smaller_than_a_pool_s_window():
    text = "(float[1,1,n] x) => (y) { y = MaxPool<kernel_shape=[2], strides=[2]>(x) }"
    assert min(sample.inputs[0].shape[2] for sample in samples_of(text)) >= 2


def test_no_sample_sets_a_loop_with_a_step_into_chaos():
    """The state is multiplied by the input's size in each turn, and wraps around."""
    text = """(float[1,8] x) => (float[1,8] y) {
        gain = Abs(x)  k = Mul(gain, half)
        y = Loop(turns, "", x) <body = b (int64 i, bool go, float[1,8] s) => (bool on, t) {
            on = Identity(go)  m = Mul(s, k)  f = Floor(m)  r = Sub(m, f)  t = Add(r, half) }> }"""
    samples = samples_of(text, turns=np.int64(50), half=F(0.5))
    assert max(abs(sample.inputs[0]).max() for sample in samples) <= 2


def test_no_long_sample_where_the_data_decide_how_much_a_large_model_computes(monkeypatch):
    monkeypatch.setattr(search, "_CHEAP", 0)
    text = """(float[1,N] x) => (y) {{
        s = Shape<start=1>(x)  p = Slice(positions, zero, s)  h = Add(x, p)  {}
        c = Reshape(k, column)  y = MatMul(c, w) }}"""
    stored = {"positions": POSITIONS, "zero": [0], "column": [-1, 1], "w": (1, 4)}
    kept = "m = Greater(h, x)  n = Squeeze(m, zero)  k = Compress<axis=1>(h, n)"
    longest = [
        max(sample.inputs[0].size for sample in samples_of(text.format(middle), **stored))
        for middle in ("k = Neg(h)", kept)
    ]
    assert longest == [300, 40]
