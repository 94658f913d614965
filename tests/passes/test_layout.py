import numpy as np
import pytest

import irconv
from irconv import passes
from irconv.graph import metadata
from tests.support.graphs import op_types, parse
from tests.support.layout import assert_sweep_holds, swept

WEIGHTS = {
    "w": (4, 4, 1, 1),
    "channel": (4, 1, 1),
    "column": (4,),
    "fc": (3, 64),
    "square": (4, 4),
    "pads": np.int64([0, 1, 2, 0, 0, 0, 1, 3]),
    "one": np.int64([1]),
    "three": np.int64([3]),
    "hw": np.int64([2, 3]),
    "tokens": np.int64([0, 4, 16]),
    "cells": np.int64([0, 4, 1, 1]),
    "repeats": np.int64([1, 2, 3, 1]),
}


def model(body, source="float[N,4,4,4] x"):
    return parse(f"({source}) => (y) {{ {body} }}", **WEIGHTS)


@pytest.mark.parametrize(
    "body",
    [
        "a = Mul(c, channel)  y = Add(a, column)",
        "y = PRelu(c, channel)",
        "y = Concat<axis=1>(c, x, c)",
        "y = Softmax<axis=1>(c)",
        "y = Pad(c, pads)",
        "y = Slice(c, one, three, one)",
        "y = Tile(c, repeats)",
        "a, y = Split<axis=1, num_outputs=2>(c)",
        "y = ArgMax<axis=1, keepdims=0>(c)",
        "y = Gather<axis=1>(c, hw)",
        "f = Flatten(c)  d = Dropout(f)  y = Gemm<transB=1>(d, fc)",
        "r = Reshape(c, tokens)  y = Transpose<perm=[0,2,1]>(r)",
        "t = Transpose<perm=[0,2,3,1]>(c)  n = LayerNormalization(t, column) y = MatMul(n, square)",
        "m = ReduceMean<keepdims=0>(c, hw)  g = MatMul(m, square)  r = Reshape(g, cells) "
        "y = Mul(c, r)",
    ],
)
def test_no_transpose_is_left(body):
    assert "Transpose" not in op_types(assert_sweep_holds(model(f"c = Conv(x, w)  {body}")))


def test_an_operator_without_a_rule_costs_a_transpose():
    result = assert_sweep_holds(model("c = Conv(x, w)  y = Trilu(c)"))
    assert op_types(result) == ["Conv", "Transpose", "Trilu"]
    assert metadata.perm(result.graph.outputs[0]) is None


def test_a_channels_last_source_loses_its_transposes():
    wrapped = """a = Transpose<perm=[0,3,1,2]>(x)  b = Conv(a, w)  c = Transpose<perm=[0,2,3,1]>(b)
        d = Add(c, column)  e = Add(d, x)
        f = Transpose<perm=[0,3,1,2]>(e)  g = Conv(f, w)  y = Transpose<perm=[0,2,3,1]>(g)"""
    result = assert_sweep_holds(model(wrapped), "nchw", ())
    assert "Transpose" not in op_types(result)
    assert [metadata.perm(v) for v in (*result.graph.inputs, *result.graph.outputs)] == [
        (0, 3, 1, 2)
    ] * 2


def test_only_images_are_permuted():
    result = swept(
        model(
            "c = Conv(x, w)  s = Softmax(t)  y = MatMul(c, s)", "float[2,4,4,4] x, float[2,4,4,4] t"
        )
    )
    assert [metadata.perm(value) for value in result.graph.inputs] == [(0, 2, 3, 1), None]


def test_a_shared_weight_stays_shared():
    result = assert_sweep_holds(model("c = Conv(x, w)  a = Mul(c, channel)  y = Add(a, channel)"))
    assert result.graph[1].inputs[1] is result.graph[2].inputs[1]


def test_the_onnx_target_takes_a_layout_and_keeps_standard_operators(tmp_path):
    report = irconv.convert(model("y = Conv(x, w)"), output=tmp_path / "a.onnx", layout="nhwc")
    assert report.inputs[0].perm == report.outputs[0].perm == [0, 2, 3, 1]
    assert op_types(irconv.load(tmp_path / "a.onnx")) == ["Transpose", "Conv", "Transpose"]


def test_two_sweeps_undo_each_other():
    result = irconv.load(model("y = Conv(x, w)"))
    passes.set_layout(result, "nhwc")
    passes.set_layout(result, "nchw")
    assert op_types(result) == ["Conv"]
    assert [metadata.perm(v) for v in (*result.graph.inputs, *result.graph.outputs)] == [None] * 2
