"""Ranks that depend on the inputs, or that inference cannot tell."""

import numpy as np
import onnx
import pytest

import irconv
from irconv.graph.dims import dims
from tests.support.graphs import after, assert_close, op_types, parse, random, reference

SQUEEZE_IF_ONE = """
    axis = Constant<value_ints=[2]>()  one = Constant<value_ints=[1]>()
    size = Shape<start=2>(x)  is_one = Equal(size, one)
    s = If(is_one) <
        then_branch = a () => (float[] t) { t = Squeeze(x, axis) },
        else_branch = b () => (float[] e) { e = Identity(x) }>
"""


def written(model, tmp_path):
    irconv.convert(model, output=tmp_path / "out.onnx")
    onnx.checker.check_model(result := onnx.load(tmp_path / "out.onnx"), full_check=True)
    return result


@pytest.mark.parametrize(
    ("reader", "weight", "length", "operators"),
    [("Gemm", (4, 3), 1, ["Squeeze", "Gemm"]), ("Conv", (3, 4, 2), 5, ["Conv"])],
)
def test_an_if_gives_way_to_the_only_branch_that_fits(reader, weight, length, operators):
    text = f"(float[n, 4, t] x) => (float[] y) {{ {SQUEEZE_IF_ONE}  y = {reader}(s, w) }}"
    result = after(parse(text, w=weight), inputs=[random(2, 4, length)])
    assert op_types(result) == operators
    assert dims(result.graph.inputs[0]) == ("n", 4, "t")


def test_the_failure_may_lie_behind_a_test_of_the_rank():
    text = f"""(float[n, 4, t] x) => (float[] y) {{ {SQUEEZE_IF_ONE}
        shape = Shape(s)  rank = Size(shape)  two = Constant<value_int=2>()
        is_matrix = Equal(rank, two)  is_other = Not(is_matrix)
        y = If(is_other) <
            then_branch = c () => (float[] p) {{ u = Unsqueeze(s, one)  p = Gemm(u, w) }},
            else_branch = d () => (float[] q) {{ q = Gemm(s, w) }}>
    }}"""
    model = parse(text, w=(4, 3))
    assert op_types(irconv.load(model)) == ["Squeeze", "Gemm"]


def test_a_squeeze_gets_the_only_axes_that_fit():
    text = "(float[n, 4, 1] x) => (float[] y) { s = Squeeze(x)  y = Gemm(s, w) }"
    result = after(parse(text, w=(4, 3)))
    assert dims(result.graph.outputs[0]) == ("n", 3)


def test_a_recurrent_layer_has_the_batch_of_its_state():
    text = """(float[t, n, 4] x, float[1, 1, 3] h) => (float[] y) {
        all, last = RNN<hidden_size=3>(x, w, r, , , h)  y = Squeeze(last)
    }"""
    inputs = [random(5, 1, 4), random(1, 1, 3)]
    result = after(parse(text, w=(1, 3, 4), r=(1, 3, 3)), inputs=inputs)
    assert dims(result.graph.outputs[0]) == (3,)


@pytest.mark.parametrize("nodes", [SQUEEZE_IF_ONE, "s = Squeeze(x)"], ids=["If", "Squeeze"])
def test_a_rank_that_does_vary_still_does_and_is_declared(tmp_path, nodes):
    model = parse(f"(float[n, 4, t] x) => (float[] y) {{ {nodes}  y = Tanh(s) }}")
    result = written(model, tmp_path)
    for x in random(2, 4, 1), random(2, 4, 3), random(1, 4, 1):
        assert_close(reference(result, [x]), reference(model, [x]))


def test_a_run_tells_a_rank_and_fixes_no_size(tmp_path):
    text = """(float[n, 4] x) => (float[] y) {
        rows = SplitToSequence(x)  joined = ConcatFromSequence<axis=0, new_axis=1>(rows)
        y = Tanh(joined)
    }"""
    result = written(model := parse(text), tmp_path)
    assert [size.dim_value for size in result.graph.output[0].type.tensor_type.shape.dim] == [0] * 3
    x = np.ones((7, 4), np.float32)
    assert_close(reference(result, [x]), reference(model, [x]))
