"""Graphs in bfloat16 and in mixed precision are written with their types, and checked."""

import onnx_ir as ir
import pytest

import irconv
from irconv import registry
from tests.support.graphs import parse, random

BFLOAT16 = ir.DataType.BFLOAT16


def convert(model, target, path):
    """The weights that were written, once the checks have passed."""
    report = irconv.convert(model, target, output=path)
    assert report.checks[-1].made
    return registry.backends()[target].read_weights(path)


def mixed():
    return parse(
        """(float[N,2,5,5] x) => (y) {
            h = Cast<to=16>(x)  k = Cast<to=16>(w)  t = Transpose<perm=[3,2,0,1]>(k)
            c = Conv(h, t)
            n = BatchNormalization(c, scale, shift, mean, var)
            m = Cast<to=16>(v)  a = Cast<to=16>(b)  p = MatMul(n, m)  s = Add(p, a)
            y = Cast<to=1>(s)
        }""",
        opset=22,
        w=(3, 3, 2, 3),
        v=(3, 4),
        b=(4,),
        scale=(3,),
        shift=(3,),
        mean=(3,),
        var=random(3, low=0.5),
    )


@pytest.mark.parametrize("target", ["torch", "keras"])
def test_bfloat16_weights_stay_so(target, tmp_path):
    weights = {name: random(1, 3, 3, seed=seed) for seed, name in enumerate("wr")}
    model = parse(
        "(bfloat16[4,2,3] x) => (y) { y = RNN<hidden_size=3>(x, w, r) }",
        opset=22,
        **{name: weight.astype(BFLOAT16.numpy()) for name, weight in weights.items()},
    )
    written = convert(model, target, tmp_path / "out").values()
    assert [tensor.dtype for tensor in written] == [BFLOAT16] * 2


@pytest.mark.parametrize(
    ("target", "code", "count"),
    [("torch", "nn.BatchNorm2d(3)", 1), ("keras", 'dtype="mixed_bfloat16"', 3)],
)
def test_mixed_precision_keeps_float32_weights(target, code, count, tmp_path):
    written = convert(mixed(), target, tmp_path / "out").values()
    assert {tensor.dtype for tensor in written} == {ir.DataType.FLOAT}
    assert (tmp_path / "out" / "model.py").read_text().count(code) == count


def test_tflite_computes_in_float32(tmp_path):
    assert irconv.convert(mixed(), output=tmp_path / "net.tflite").checks[-1].made
