import numpy as np
import pytest

from irconv.graph.dims import dims
from irconv.graph.metadata import Role, role
from irconv.graph.read import ints
from tests.support.graphs import after, op_types, parse

INDICES = {
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "two": np.int64([2]),
    "rest": np.int64([-1]),
}


def parameters(model):
    values = model.graph.initializers.values()
    return {value.name: dims(value) for value in values if role(value) == Role.PARAMETER}


def test_a_shape_computed_from_a_free_batch_becomes_a_constant():
    body = "s = Shape(x)  n = Gather(s, zero)  t = Concat<axis=0>(n, two, rest)  y = Reshape(x, t)"
    model = after(parse(f"(float[N,3,4] x) => (y) {{ {body} }}", **INDICES))
    assert op_types(model) == ["Reshape"]
    assert ints(model.graph[0].inputs[1]) == [0, 2, 6]
    assert dims(model.graph.outputs[0]) == ("N", 2, 6)


def test_merged_axes_are_split_again():
    body = "f = Flatten<axis=2>(x)  r = Relu(f)  s = Shape(x)  y = Reshape(r, s)"
    model = after(parse(f"(float[N,T,4] x) => (y) {{ {body} }}"))
    assert dims(model.graph[0].outputs[0]) == ("N*T", 4)
    assert dims(model.graph.outputs[0]) == ("N", "T", 4)


def test_a_moved_weight_keeps_its_name_and_role():
    model = after(parse("(float[2,3] x) => (y) { t = Transpose(w)  y = MatMul(x, t) }", w=(5, 3)))
    assert op_types(model) == ["MatMul"]
    assert parameters(model) == {"w": (3, 5)}


def test_a_weight_that_is_split_whole_is_folded():
    body = "a, b = Split<axis=1, num_outputs=2>(w)  h = MatMul(x, a)  y = MatMul(h, b)"
    model = after(parse(f"(float[2,3] x) => (y) {{ {body} }}", w=(3, 6)))
    assert parameters(model) == {"w": (3, 3), "w_1": (3, 3)}


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose(w)  h = MatMul(x, w)  y = MatMul(h, t)",
        "t = Slice(w, zero, two, one)  y = MatMul(x, t)",
        "t = Mul(w, w)  y = MatMul(x, t)",
    ],
    ids=["tied", "partly used", "arithmetic"],
)
def test_folding_never_changes_what_is_trained(body):
    model = after(parse(f"(float[2,3] x) => (y) {{ {body} }}", w=(3, 3), **INDICES))
    assert parameters(model) == {"w": (3, 3)}


def test_equal_weights_and_zero_biases_survive():
    same = {"w": (3, 3), "a": np.zeros(3, np.float32), "b": np.zeros(3, np.float32)}
    model = after(parse("(float[2,3] x) => (y) { h = Gemm(x, w, a)  y = Gemm(h, w, b) }", **same))
    assert parameters(model) == {"w": (3, 3), "a": (3,), "b": (3,)}


def test_a_branch_on_a_fixed_size_is_taken():
    text = """(float[N,1] x) => (y) {
        s = Shape<start=1>(x)  c = Equal(s, one)
        y = If(c) <then_branch = a () => (float[N] p) { p = Squeeze(x, one) },
                   else_branch = b () => (float[N] q) { q = Reshape(x, rest) }>
    }"""
    assert op_types(after(parse(text, **INDICES))) == ["Squeeze"]


def test_a_huge_constant_stays_a_computation():
    text = "(float[1] x) => (y) { z = ConstantOfShape(size)  y = Add(x, z) }"
    assert "ConstantOfShape" in op_types(after(parse(text, size=np.int64([2000, 1000]))))


def test_outputs_keep_their_names_and_order():
    body = "r = Relu(x)  b = Identity(r)  a = Identity(r)  c = Identity(x)  d = Neg(one)"
    model = after(parse(f"(float[2] x) => (b, a, c, d) {{ {body} }}", **INDICES))
    assert [value.name for value in model.graph.outputs] == ["b", "a", "c", "d"]


def test_joining_an_empty_slice_does_nothing():
    body = "none = Slice(x, two, two, one)  z = Concat<axis=-1>(x, none)  y = Relu(z)"
    assert op_types(after(parse(f"(float[N,2] x) => (y) {{ {body} }}", **INDICES))) == ["Relu"]
