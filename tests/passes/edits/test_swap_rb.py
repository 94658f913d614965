import numpy as np
import pytest

import irconv
from irconv.graph.metadata import Role, role
from tests.passes.edits.support import changed, edited, operators, statistics, weights
from tests.support.graphs import feeds, parse

IMAGE = "(float[N,3,8,8] x) => (float[N,C,H,W] y)"


def swapped(model, folder, axis=1):
    def flip(x):
        return np.flip(x, axis) if x.ndim == 4 and x.shape[axis] == 3 else x

    return edited(model, folder, flip, swap_rb=True)


def test_four_convolutions_read_the_image(tmp_path):
    model = parse(
        IMAGE
        + """{
        a = Conv(x, wa)  b = Conv<pads=[1,1,1,1]>(x, wb)  c = Conv<pads=[2,2,2,2]>(x, wc)
        p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)  d = Conv(p, wd)
        all = Concat<axis=1>(a, b, c, d)  y = Conv(all, last) }""",
        wa=(2, 3, 1, 1), wb=(2, 3, 3, 3), wc=(2, 3, 5, 5), wd=(2, 3, 1, 1), last=(4, 8, 1, 1),
    )  # fmt: skip
    result, report = swapped(model, tmp_path)
    assert changed(model, result) == {"wa", "wb", "wc", "wd"}
    assert np.array_equal(weights(result)["wb"], weights(model)["wb"][:, ::-1])
    assert operators(result) == operators(model)
    assert not report.warnings


@pytest.mark.parametrize("multiplier", [1, 2])
def test_a_depthwise_first_layer_passes_the_swap_on(tmp_path, multiplier):
    count = 3 * multiplier
    model = parse(
        IMAGE
        + """{ d = Conv<group=3>(x, dw, db)  n = BatchNormalization(d, g, b, m, v)
        r = PRelu(n, slope)  p = Conv(r, pw)  y = Conv(p, last) }""",
        dw=(count, 1, 3, 3), db=(count,), slope=(count, 1, 1), pw=(4, count, 1, 1),
        last=(2, 4, 1, 1), **statistics(count),
    )  # fmt: skip
    result, _ = swapped(model, tmp_path)
    assert changed(model, result) == {"dw", "db", "g", "b", "m", "v", "slope", "pw"}
    assert operators(result) == operators(model)


def test_an_inner_layer_of_three_channels_stays(tmp_path):
    model = parse(
        IMAGE + "{ a = Conv(x, first)  r = Relu(a)  y = Conv(r, inner) }",
        first=(3, 3, 3, 3),
        inner=(3, 3, 3, 3),
    )
    assert changed(model, swapped(model, tmp_path)[0]) == {"first"}


def test_a_weight_that_an_inner_layer_shares_is_copied(tmp_path):
    model = parse(IMAGE + "{ a = Conv(x, w)  y = Conv(a, w) }", w=(3, 3, 3, 3))
    assert len(changed(model, swapped(model, tmp_path)[0])) == 1


def test_two_images_keep_sharing_their_weight(tmp_path):
    model = parse(
        """(float[1,3,5,5] l, float[1,3,5,5] r, float[1,1,1,1] k) => (float[1,2,3,3] y) {
        a = Conv(l, w)  b = Conv(r, w)  d = Sub(a, b)  y = Mul(d, k) }""",
        w=(2, 3, 3, 3),
    )
    result, report = swapped(model, tmp_path)
    assert list(weights(result)) == ["w"]
    assert report.warnings == ["Of the inputs, --swap-rb changes only l, r."]


def ints(*values):
    return np.array(values, np.int64)


FOLDED = {
    "own mean": ("s = Sub(x, m)  y = Conv(s, w)", {"m": (3, 1, 1)}),
    "own reversal": ("s = Gather<axis=1>(x, i)  y = Conv(s, w)", {"i": ints(2, 1, 0)}),
    "reversing slice": (
        "s = Slice(x, a, e, c, a)  y = Conv(s, w)",
        {"a": ints(-1), "e": ints(-9), "c": ints(1)},
    ),
    "two of three": (
        "s = Slice(x, a, e, c)  y = Conv(s, u)",
        {"a": ints(0), "e": ints(2), "c": ints(1), "u": (2, 2, 1, 1)},
    ),
    "split": (
        "r, g, b = Split<axis=1, num_outputs=3>(x)  e = Exp(r)  s = Concat<axis=1>(g, e, b)"
        "  y = Conv(s, w)",
        {},
    ),
    "skip": ("a = Conv(x, w)  s = Concat<axis=1>(a, x)  y = Conv(s, u)", {"u": (2, 5, 1, 1)}),
    "space to depth": ("s = SpaceToDepth<blocksize=2>(x)  y = Conv(s, u)", {"u": (2, 12, 1, 1)}),
    "pad and resize": (
        'p = Pad<mode="reflect">(x, q)  s = Resize(p, , z)  y = Conv(s, w)',
        {"q": ints(0, 0, 1, 1, 0, 0, 1, 1), "z": np.float32([1, 1, 2, 2])},
    ),
    "lrn": ("s = LRN<size=3, alpha=1.0>(x)  y = Conv(s, w)", {}),
    "deconvolution": ("y = ConvTranspose(x, u)", {"u": (3, 2, 2, 2)}),
    "grouped deconvolution": (
        "s = ConvTranspose<group=3>(x, u)  y = Conv(s, k)",
        {"u": (3, 2, 2, 2), "k": (2, 6, 1, 1)},
    ),
    "dense": (
        "f = Flatten(x)  d = Gemm<transB=1>(f, u)  y = Unsqueeze(d, c)",
        {"u": (4, 192), "c": ints(2, 3)},
    ),
    "grey": ("s = Mul(x, k)  y = ReduceSum(s, c)", {"k": (1, 3, 1, 1), "c": ints(1)}),
    "quantised weight": (
        "u = DequantizeLinear<axis=1>(q, s)  y = Conv(x, u)",
        {"q": np.arange(6, dtype=np.int8).reshape(2, 3, 1, 1), "s": (3,)},
    ),
}


@pytest.mark.parametrize("case", FOLDED)
def test_the_swap_follows_the_data(tmp_path, case):
    body, stored = FOLDED[case]
    model = parse(f"{IMAGE} {{ {body} }}", w=(2, 3, 1, 1), **stored)
    assert not swapped(model, tmp_path)[1].warnings


def test_a_channels_last_source(tmp_path):
    model = parse(
        """(float[N,3,5,3] x) => (float[N,2,3,5] y) {
        s = Sub(x, m)  t = Transpose<perm=[0,3,1,2]>(s)  y = Conv(t, w) }""",
        m=(3,),
        w=(2, 3, 1, 1),
    )
    assert changed(model, swapped(model, tmp_path, axis=3)[0]) == {"m", "w"}


@pytest.mark.parametrize(
    ("body", "obstacle"),
    [("a = Conv(x, w)  y = Add(a, x)", "Add"), ("y = MaxPool<kernel_shape=[2,2]>(x)", "output y")],
)
def test_what_cannot_be_folded_stays_explicit_and_is_reported(tmp_path, body, obstacle):
    model = parse(f"{IMAGE} {{ {body} }}", w=(3, 3, 1, 1))
    result, report = swapped(model, tmp_path)
    assert operators(result) == ["Gather", *operators(model)]
    assert "w" not in changed(model, result)
    assert obstacle in report.warnings[0]


def test_changed_weights_keep_their_role_and_changed_values_lose_their_name():
    model = irconv.load(parse(IMAGE + "{ r = Relu(x)  y = Conv(r, w) }", w=(2, 3, 1, 1)))
    irconv.passes.swap_rb(model)
    assert role(model.graph.initializers["w"]) == Role.PARAMETER
    assert [node.outputs[0].name for node in model.graph] == ["r_swapped", "y"]


def test_a_grey_model_is_refused(tmp_path):
    model = parse("(float[1,1,4,4] x) => (float[1,2,4,4] y) { y = Conv(x, w) }", w=(2, 1, 1, 1))
    with pytest.raises(irconv.InputError, match="--swap-rb needs an image input of 3 channels"):
        swapped(model, tmp_path)


def test_a_swap_that_does_nothing_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(irconv.passes, "swap_rb", lambda model, images: None)
    with pytest.raises(irconv.MismatchError):
        swapped(parse(IMAGE + "{ y = Conv(x, w) }", w=(2, 3, 1, 1)), tmp_path)


def test_a_convolution_tells_the_channels_of_a_dynamic_axis(tmp_path):
    text = "(float[n, c, h, w] x) => (float[n, 2, h, w] y) { y = Conv(x, k) }"
    model = parse(text, k=(2, 4, 1, 1))
    inputs = feeds(model, c=4)
    edited(model, tmp_path, lambda x: x[:, [2, 1, 0, 3]], inputs, swap_rb=True)
    with pytest.raises(irconv.InputError, match="needs an image input of 3 channels"):
        irconv.convert(parse(text, k=(2, 1, 1, 1)), output=tmp_path / "grey.onnx", swap_rb=True)
