import numpy as np
import pytest

import irconv
from irconv.runtime.sessions import open_session
from tests.passes.edits.support import edited
from tests.support.graphs import assert_close, parse, random, reference

IMAGE = "(float[N,4,5,6] x) => (float[A,B,C,D] y)"


def ints(*values):
    return np.array(values, np.int64)


CASES = {
    "softmax": ("y = Softmax<axis=1>(x)", {}),
    "default axis": ("y = LogSoftmax(x)", {}),
    "reductions": ("a = ReduceMean(x, i)  y = ReduceSum(a, j)", {"i": ints(-1), "j": ints(1)}),
    "squeeze": (
        "a = ReduceMax(x, i)  s = Squeeze(a, i)  y = Unsqueeze(s, j)",
        {"i": ints(2), "j": ints(0)},
    ),
    "uneven split": ("a, y = Split<axis=2, num_outputs=2>(x)", {}),
    "activations": (
        "a = Gelu(x)  b = HardSwish(a)  c = Mish(b)  d = Celu<alpha=2.0>(c)"
        '  y = Gelu<approximate="tanh">(d)',
        {},
    ),
    "layer norm": ("y = LayerNormalization<axis=2>(x, g, b)", {"g": (5, 6), "b": (5, 6)}),
    "group norm": ("y = GroupNormalization<num_groups=2>(x, g, b)", {"g": (4,), "b": (4,)}),
    "pad": ("y = Pad(x, p, , i)", {"p": ints(1, 2), "i": ints(-2)}),
    "resize": ('y = Resize<axes=[3,2], mode="linear">(x, , s)', {"s": np.float32([2, 3])}),
    "resize to sizes": ("y = Resize<axes=[2,3]>(x, , , s)", {"s": ints(7, 9)}),
    "triangle": ("a = Trilu<upper=0>(x, k)  y = Trilu(a)", {"k": np.array(2)}),
    "comparison": ("c = GreaterOrEqual(x, k)  y = Where(c, x, k)", {"k": ()}),
    "shape": (
        "s = Shape<end=1>(x)  t = Concat<axis=0>(s, r)  y = Expand(k, t)",
        {"r": ints(1, 2, 3), "k": ()},
    ),
    "reshape": ("y = Reshape<allowzero=1>(x, s)", {"s": ints(-1, 2, 10, 6)}),
    "pool": ("y = AveragePool<kernel_shape=[2,2], dilations=[1,1], ceil_mode=1>(x)", {}),
    "wrapped": ('y = Pad<mode="wrap">(x, p)', {"p": ints(0, 0, 1, 2, 0, 0, 2, 1)}),
    "antialias": (
        'y = Resize<antialias=1, mode="linear">(x, , s)',
        {"s": np.float32([1, 1, 0.6, 0.5])},
    ),
    "integer bounds": (
        "s = Shape(x)  l = Min(s, k)  t = Clip(l, j)  y = Expand(z, t)",
        {"k": ints(5), "j": np.array(3), "z": ()},
    ),
    "power": ("y = Pow(x, k)", {"k": np.array(2)}),
    "dense": (
        "a = MatMul(x, w)  s = Add(a, b)  g = Sigmoid(s)  y = Mul(s, g)",
        {"w": (6, 2), "b": (2,)},
    ),
}


@pytest.mark.parametrize("version", [11, 13, 18, 23])
@pytest.mark.parametrize("case", CASES)
def test_the_model_computes_the_same(tmp_path, case, version):
    body, stored = CASES[case]
    result, _ = edited(parse(f"{IMAGE} {{ {body} }}", **stored), tmp_path, opset=version)
    assert [(entry.domain, entry.version) for entry in result.opset_import] == [("", version)]
    assert result.ir_version == {11: 6, 13: 7, 18: 8, 23: 11}[version]


@pytest.mark.parametrize("version", [11, 17])
def test_a_dynamic_split_may_come_out_uneven(tmp_path, version):
    model = parse(
        "(float[2,N] x) => (float[2,A] a, float[2,B] b, float[2,C] c) "
        "{ a, b, c = Split<axis=-1, num_outputs=3>(x) }"
    )
    irconv.convert(model, output=tmp_path / "out.onnx", opset=version)
    for size in 6, 7:
        x = [random(2, size)]
        assert_close(open_session(tmp_path / "out.onnx")(x), reference(model, x))


def test_a_computed_size_of_zero_stays_zero(tmp_path):
    model = parse(
        """(float[N,M,2] x) => (float[M,N,2] y) {
        s = Shape(x)  t = Gather(s, order)  y = Reshape<allowzero=1>(x, t) }""",
        order=np.int64([1, 0, 2]),
    )
    irconv.convert(model, output=tmp_path / "out.onnx", opset=13)
    for rows, columns in (3, 0), (0, 3), (3, 4):
        x = random(rows, columns, 2)
        assert_close(open_session(tmp_path / "out.onnx")([x]), [x.reshape(columns, rows, 2)])


def test_all_that_cannot_be_written_is_listed(tmp_path):
    model = parse(
        """(int32[2,3] x, int64[1] axes) => (int32[A,B] y) {
        [bits] a = BitwiseNot(x)  [sum] b = BitwiseOr(a, x)
        [largest] y = ReduceMax(b, axes) }"""
    )
    with pytest.raises(irconv.UnsupportedError) as caught:
        irconv.convert(model, output=tmp_path / "out.onnx", opset=11)
    assert str(caught.value).splitlines()[1:4] == [
        "bits: BitwiseNot needs opset 18",
        "sum: BitwiseOr needs opset 18",
        "largest: ReduceMax takes no computed axes there",
    ]
    assert not list(tmp_path.iterdir())


def test_a_type_that_the_older_operator_lacks(tmp_path):
    model = parse("(int8[3] x) => (int8[3] y) { y = Add(x, x) }")
    with pytest.raises(irconv.UnsupportedError, match=r"takes no tensor\(int8\)"):
        irconv.convert(model, output=tmp_path / "out.onnx", opset=13)


@pytest.mark.parametrize("version", [0, 10, 99])
def test_an_opset_out_of_range(tmp_path, version):
    model = parse(IMAGE + "{ y = Relu(x) }")
    with pytest.raises(irconv.InputError, match="--opset must be between 11 and"):
        irconv.convert(model, output=tmp_path / "out.onnx", opset=version)
