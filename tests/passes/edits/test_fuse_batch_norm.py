import numpy as np
import onnx_ir as ir
import pytest

import irconv
from irconv.graph.metadata import Role, role
from tests.passes.edits.support import edited, operators, statistics, weights
from tests.support.graphs import parse

IMAGE = "(float[N,4,5,5] x) => (float[N,C,H,W] y)"
ROWS = "(float[3,4] x) => (float[A,B] y)"
NORM = "y = BatchNormalization(a, g, b, m, v)"

LAYERS = {
    "conv": (IMAGE, "Conv(x, w)", {"w": (6, 4, 3, 3)}),
    "conv with bias": (IMAGE, "Conv<pads=[1,1,1,1]>(x, w, k)", {"w": (6, 4, 3, 3), "k": (6,)}),
    "grouped": (IMAGE, "Conv<group=2>(x, w)", {"w": (6, 2, 3, 3)}),
    "transposed": (IMAGE, "ConvTranspose(x, w)", {"w": (4, 6, 3, 3)}),
    "grouped transposed": (
        IMAGE,
        "ConvTranspose<group=2>(x, w, k)",
        {"w": (4, 3, 2, 2), "k": (6,)},
    ),
    "gemm": (ROWS, "Gemm<alpha=0.5, beta=3.0>(x, w, k)", {"w": (4, 6), "k": (3, 1)}),
    "gemm without c": (ROWS, "Gemm<transA=1, transB=1, beta=0.0>(x, w)", {"w": (6, 3)}),
    "matmul": (ROWS, "MatMul(x, w)", {"w": (4, 6)}),
}


@pytest.mark.parametrize("case", LAYERS)
def test_batch_norm_goes_into_the_layer(tmp_path, case):
    ports, layer, stored = LAYERS[case]
    model = parse(f"{ports} {{ a = {layer}  {NORM} }}", **stored, **statistics(6))
    result, report = edited(model, tmp_path, fuse_bn=True)
    assert "BatchNormalization" not in operators(result)
    assert "w" in weights(result)
    assert not report.warnings


def test_a_chain_of_scales_and_shifts(tmp_path):
    model = parse(
        IMAGE
        + """{ c = Conv(x, w)  d = Mul(p, c)  e = Sub(q, d)  f = Div(e, s)
        t = Transpose<perm=[0,2,3,1]>(f)  u = Sub(t, k)  y = Add(u, k) }""",
        w=(5, 4, 1, 1), p=(5, 1, 1), q=(1, 5, 1, 1), s=np.float32(3), k=(5,),
    )  # fmt: skip
    assert operators(edited(model, tmp_path, fuse_bn=True)[0]) == ["Conv", "Transpose"]


def test_a_frozen_batch_norm_written_as_arithmetic(tmp_path):
    model = parse(
        IMAGE + "{ c = Conv(x, w)  r = Sqrt(variance)  s = Div(gamma, r)  y = Mul(c, s) }",
        w=(6, 4, 1, 1), gamma=(6, 1, 1), variance=np.full((6, 1, 1), 2, np.float32),
    )  # fmt: skip
    assert operators(edited(model, tmp_path, fuse_bn=True)[0]) == ["Conv"]


@pytest.mark.parametrize(
    "body",
    [
        "c = Conv(x, w)  y = Mul(c, k)",  # along the width, which is as long as the channels
        "c = Conv(x, w)  y = Div(p, c)",
        "c = Conv(x, w)  d = Mul(c, p)  y = Add(c, d)",
        "c = Conv(x, w)  r = Relu(c)  y = Mul(r, p)",
    ],
)
def test_what_is_no_scale_of_the_layer_stays(tmp_path, body):
    model = parse(f"{IMAGE} {{ {body} }}", w=(5, 4, 1, 1), k=(5,), p=(5, 1, 1))
    inputs = [np.ones((1, 4, 5, 5), np.float32)]
    assert operators(edited(model, tmp_path, inputs=inputs, fuse_bn=True)[0]) == operators(model)


def test_a_second_reader_keeps_the_batch_norm_and_is_reported(tmp_path):
    model = parse(
        f"(float[1,4,5,5] x) => (float[1,6,5,5] y, float[1,6,5,5] a) {{ a = Conv(x, w)  {NORM} }}",
        w=(6, 4, 1, 1),
        **statistics(6),
    )
    result, report = edited(model, tmp_path, fuse_bn=True)
    assert operators(result) == operators(model)
    assert "Batch norm stays" in report.warnings[0]


@pytest.mark.parametrize(("second", "count"), [("g, b, m, v", 2), ("og, ob, om, ov", 4)])
def test_shared_weights_part_only_if_they_must(tmp_path, second, count):
    model = parse(
        f"""{IMAGE} {{ a = Conv(x, w)  n = BatchNormalization(a, g, b, m, v)  r = Relu(n)
        c = Conv(r, w)  y = BatchNormalization(c, {second}) }}""",
        w=(4, 4, 1, 1), **statistics(4), **statistics(4, "o"),
    )  # fmt: skip
    result, _ = edited(model, tmp_path, fuse_bn=True)
    assert operators(result) == ["Conv", "Relu", "Conv"]
    assert len(weights(result)) == count


def test_fused_weights_are_lazy_parameters():
    source = parse(f"{IMAGE} {{ a = Conv(x, w)  {NORM} }}", w=(6, 4, 3, 3), **statistics(6))
    irconv.passes.fuse_batch_norm(model := irconv.load(source))
    [conv] = model.graph
    assert conv.outputs[0].name == "y"
    for weight in conv.inputs[1:]:
        assert isinstance(weight.const_value, ir.LazyTensor)
        assert role(weight) == Role.PARAMETER
