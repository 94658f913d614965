"""Each form is written as the PyTorch call that a person would use, and gives the same numbers."""

import numpy as np
import pytest

import irconv
from tests.support.artifacts import assert_converts
from tests.support.graphs import feeds, parse, random

WEIGHTS = {
    "k": (4, 4, 3, 3),
    "depthwise": (4, 1, 3, 2),
    "c": (4,),
    "v": random(4, low=0.5, high=2),
    "slope": (4, 1, 1),
    "row": (6,),
    "grid": (2, 3, 3, 2),
    "double": np.float32([1, 1, 2, 2]),
    "halve": np.float32([1, 1, 0.5, 0.5]),
    "sizes": np.int64([2, 4, 7, 1]),
    "pads": np.int64([0, 0, 1, 2, 0, 0, 2, 0]),
    "crop": np.int64([0, 0, -6, 0, 0, 0, 3, -1]),
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "two": np.int64([2]),
    "minus_one": np.int64([-1]),
    "lowest": np.int64([-(2**63)]),
    "f0": np.float32(0),
    "f6": np.float32(6),
    "most_negative": np.finfo(np.float32).min,
}
CASES = [
    (
        "y = Conv<pads=[1,1,1,1], strides=[2,1]>(x, k, c)",
        "nn.Conv2d(4, 4, 3, stride=(2, 1), padding=1)",
    ),
    ("y = Conv<group=4>(x, depthwise)", "nn.Conv2d(4, 4, (3, 2), groups=4, bias=False)"),
    ("y = Conv<pads=[0,0,1,1]>(x, k)", "F.pad(x, (0, 1, 0, 1))"),
    ("y = ConvTranspose<strides=[2,2], pads=[1,1,0,0]>(x, k)", "output_padding=1"),
    (
        "y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)",
        "F.max_pool2d(x, 2, ceil_mode=True)",
    ),
    ("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", "count_include_pad=False"),
    (
        "y = BatchNormalization<epsilon=0.01, momentum=0.99>(x, c, c, c, v)",
        "eps=0.01, momentum=0.01",
    ),
    ("y = InstanceNormalization(x, v, c)", "nn.InstanceNorm2d(4, affine=True)"),
    ("y = GroupNormalization<num_groups=2>(x, v, c)", "nn.GroupNorm(2, 4)"),
    ("y = LayerNormalization(x, row)", "nn.LayerNorm(6, bias=False)"),
    ("y = PRelu(x, slope)", "nn.PReLU(4)"),
    ("y = PRelu(x, row)", "torch.where(x < 0"),
    ("y = Clip(x, f0, f6)", "F.relu6(x)"),
    ('y = Resize(x, "", double)', "F.interpolate(x, scale_factor=2)"),
    ('y = Resize<mode="linear">(x, "", halve)', 'scale_factor=0.5, mode="bilinear"'),
    (
        'y = Resize<mode="cubic", coordinate_transformation_mode="align_corners">'
        '(x, "", "", sizes)',
        "align_corners=True",
    ),
    (
        'y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">'
        '(x, "", "", sizes)',
        "def interpolate(",
    ),
    ('y = GridSample<padding_mode="border">(x, grid)', "F.grid_sample("),
    ('y = Pad<mode="reflect">(x, pads)', 'mode="reflect"'),
    ("y = Pad(x, crop)", "F.pad("),
    ("y = Slice(x, minus_one, lowest, one, minus_one)", "x.flip(1)"),
    ("r = Relu(x)  v0, y = TopK<largest=0>(r, two)", "stable=True"),
    ("m = Less(x, f0)  y = Where(m, most_negative, x)", "torch.where("),
    ("y = Identity(c)", ".clone()"),
]


@pytest.mark.parametrize(("body", "code"), CASES)
def test_form(tmp_path, body, code):
    assert_converts(parse(f"(float[2,4,5,6] x) => (y) {{ {body} }}", **WEIGHTS), "torch", tmp_path)
    assert code in (tmp_path / "torch" / "model.py").read_text()


@pytest.mark.parametrize(
    ("op_type", "gates", "options"),
    [("LSTM", 4, ""), ("GRU", 3, ", linear_before_reset=1"), ("RNN", 1, "")],
)
def test_recurrent_layers_are_native(tmp_path, op_type, gates, options):
    text = f"""(float[T,N,3] x, float[2,N,2] h) => (y, last) {{
        s, last = {op_type}<hidden_size=2, direction="bidirectional"{options}>(x, w, r, b, "", h)
        t = Transpose<perm=[0,2,1,3]>(s)
        y = Reshape(t, shape)
    }}"""
    weights = {"w": (2, 2 * gates, 3), "r": (2, 2 * gates, 2), "b": (2, 4 * gates)}
    model = parse(text, **weights, shape=np.int64([0, 0, -1]))
    assert_converts(model, "torch", tmp_path, feeds(model, T=5))
    source = (tmp_path / "torch" / "model.py").read_text()
    assert f"nn.{op_type}(3, 2, bidirectional=True)" in source
    assert "transpose" not in source


def test_shape_arithmetic_is_plain_integers(tmp_path):
    text = """(float[batch,length,4] x) => (y) {
        n = Shape<end=1>(x)  t = Shape<start=1, end=2>(x)
        h = Div(t, two)  s = Concat<axis=0>(h, n, two, minus_one)  y = Reshape(x, s)
    }"""
    model = parse(text, **WEIGHTS)
    assert_converts(model, "torch", tmp_path, feeds(model, batch=3, length=6))
    source = (tmp_path / "torch" / "model.py").read_text()
    assert "x.reshape(x.shape[1] // 2, x.shape[0], 2, -1)" in source


def test_a_negative_size_is_divided_towards_zero(tmp_path):
    text = "(float[n] x) => (y) { s = Shape(x)  d = Sub(one, s)  y = Div(d, two) }"
    model = parse(text, **WEIGHTS)
    assert_converts(model, "torch", tmp_path, feeds(model, n=4))


@pytest.mark.parametrize("trips", [0, 3])
def test_a_loop_swaps_its_state_at_once(tmp_path, trips):
    text = """(int64 n, float[2] a, float[2] b) => (p, q, sums) {
        p, q, sums = Loop(n, "", a, b) <body = step (int64 i, bool c, float[2] u, float[2] v)
            => (bool d, float[2] s, float[2] t, float[2] z) {
            d = Identity(c)  s = Identity(v)  t = Identity(u)  z = Sub(u, v)
        }>
    }"""
    assert_converts(parse(text), "torch", tmp_path, [np.array(trips), random(2), random(2, seed=1)])


def test_every_unsupported_node_is_in_one_message(tmp_path):
    text = """(float[2] x) => (a, b) {
        [words] a = Cast<to=8>(x)
        [wide] b = Cast<to=13>(x)
    }"""
    with pytest.raises(
        irconv.UnsupportedError, match=r"(?s)words: Cast.*string.*wide: Cast.*uint64"
    ):
        irconv.convert(parse(text), "torch", output=tmp_path / "out")


def test_a_dequantised_weight_is_a_parameter_that_is_rounded(tmp_path):
    text = "(float[2,3] x) => (y) { w = DequantizeLinear(q, scale)  y = MatMul(x, w) }"
    model = parse(text, q=np.int8([[1, -2], [3, 4], [-5, 6]]), scale=np.float32(0.1))
    assert_converts(model, "torch", tmp_path)
    code = (tmp_path / "torch" / "model.py").read_text()
    assert (
        "fake_quantize_per_tensor_affine(self.q, 0.1, 0, -128, 127)" in code and "Parameter" in code
    )
