"""Expressions on a plain builder, as a frontend writes them."""

import numpy as np
import pytest

from irconv.errors import UnsupportedError
from irconv.graph import formulas
from irconv.graph.build import Builder, new_model
from irconv.graph.expr import FLOAT, Ops
from irconv.graph.metadata import layer_name
from irconv.runtime.sessions import open_session


@pytest.fixture
def b():
    return Builder(new_model("expressions", "a test"))


def test_the_two_builders_take_each_others_results(b):
    op, x = Ops(b), b.input("x", ["batch", 3])
    with b.layer("mixed"):
        y = op.Neg(b.Relu(op(x) * 2 - 1)) + x
        b.output(y / y.shape[0].cast(FLOAT), "y")
    given = np.float32([[0, 1, 2], [3, 4, 5]])
    [result] = open_session(b.model)([given])
    np.testing.assert_array_equal(result, (given - np.maximum(given * 2 - 1, 0)) / 2)
    assert {layer_name(node) for node in b.graph} == {"mixed"}


def test_constants_are_folded_and_weights_are_not(b):
    op, ones = Ops(b), np.ones(2, np.float32)
    assert (op(b.constant(ones)) * 3).known.tolist() == [3, 3]
    for weight in b.parameter("weight", ones), b.buffer("mean", ones):
        assert (op(weight) * 3).value.producer().inputs[0] is weight


def test_a_formula_reads_a_weight_that_has_no_role_yet(b):
    weight = b.stored("weight", np.ones(2, np.float32), None)
    formulas.expm1(b, weight)
    assert {node.op_type for node in weight.consumers()} == {"Abs", "Exp", "Where"}


def test_an_unknown_rank_is_refused(b):
    with pytest.raises(UnsupportedError, match="rank of its input is unknown"):
        Ops(b)(b.input("x", None)).move_axis(0, 1)
